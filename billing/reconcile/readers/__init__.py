"""Reads providers' bills, in whichever format each file turns out to be."""

from billing.reconcile.readers.files import open_bills
from billing.reconcile.readers.options import AmountUnit, ReadOptions

__all__ = ["AmountUnit", "ReadOptions", "open_bills"]
