"""Keeps each report until runtab has it."""
