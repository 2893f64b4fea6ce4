"""How each model writes a call: the table of formats, and one module for each kind of body."""
