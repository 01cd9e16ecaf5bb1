"""Long jobs on rented compute: routed, held against a plan, recovered and settled."""
