"""One turn: edit the request, hold and judge the reply, ask again, and give up.

It does no I/O. It works on events and edits, so no protocol's bytes are read or written here.
"""
