"""On the way to the server: the tools on offer, and the mends."""
