"""Meters the calls of the providers' own clients."""
