"""Drives the real writers through seeded faults, and holds every answer to a simple model."""
