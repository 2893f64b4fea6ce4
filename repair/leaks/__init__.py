"""Where in a reply a call stands, and so whether it was meant."""
