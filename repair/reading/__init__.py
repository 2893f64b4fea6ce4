"""The tolerant reader: linear in its input, and never a guess between two readings."""
