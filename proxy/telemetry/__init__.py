"""Logging, counting and storing what the proxy did. A store that fails never fails a request."""
