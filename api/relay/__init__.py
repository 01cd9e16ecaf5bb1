"""Carries a prompt from the app to a user's machine, and the answer back. It stores neither."""
