"""The tables of known clients and servers."""
