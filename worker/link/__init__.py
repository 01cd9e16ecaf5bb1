"""A machine's link to a runtab server, over outbound connections only."""
