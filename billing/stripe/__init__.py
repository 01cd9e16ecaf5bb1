"""Sells plans through the operator's own Stripe account. No check before a run waits on it."""
