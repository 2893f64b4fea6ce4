"""How each model writes a call: the table of formats, and a grammar to a file."""
