"""The facts that the log holds: opaque ids and numbers, never a prompt, a key or a user's id."""
