"""The events and their storage."""
