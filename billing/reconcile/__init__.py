"""Compares the ledger with providers' bills, and explains the gap."""
