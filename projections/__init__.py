"""Folds of the log. Nothing here holds a fact that the log cannot rebuild."""
