"""Users' machines: pairing, what they offer, and the runs that are routed to them."""
