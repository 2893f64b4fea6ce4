"""One turn: judge the reply, re-ask, give up. It knows no wire format and does no I/O."""
