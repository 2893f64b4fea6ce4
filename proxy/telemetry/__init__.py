"""What the proxy did: logged, counted and stored. None of it can fail a request."""
