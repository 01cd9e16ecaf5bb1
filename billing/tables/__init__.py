"""Reads tables as people save them, CSV or .xlsx, a row at a time."""

from billing.tables.conventions import Conventions, DateOrder, DecimalMark
from billing.tables.header import heading_key
from billing.tables.table import Column, Table, open_table

__all__ = [
    "Column",
    "Conventions",
    "DateOrder",
    "DecimalMark",
    "Table",
    "heading_key",
    "open_table",
]
