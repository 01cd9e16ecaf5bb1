"""The use cases: admit and settle runs, price usage, bill plans."""
