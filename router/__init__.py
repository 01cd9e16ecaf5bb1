"""Pure decisions: snapshots in, a choice and its explanation out."""
