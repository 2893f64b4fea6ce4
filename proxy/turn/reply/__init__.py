"""A reply: hold it, gather its readings, choose one, check its calls, apply policy."""
