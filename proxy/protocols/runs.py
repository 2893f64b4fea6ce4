"""Reading events that differ only in one string, without parsing each of them.

Almost all of a stream is runs of such events, and this is what keeps us close to a bare relay.
An event that differs elsewhere too is never misread: its quotes leave no valid string.
"""

import re

import msgspec

_string = msgspec.json.Decoder(str).decode
_strings = msgspec.json.Decoder(list[str]).decode
_FIELDS = {
    key: re.compile(rb'"%b": ?("(?:[^"\\]++|\\.)*+")' % key.encode())
    for key in ("content", "reasoning", "reasoning_content", "arguments")
}


class Template:
    """An event's bytes before and after its one string."""

    def __init__(self, prefix: bytes, suffix: bytes) -> None:
        self.prefix, self.suffix = prefix, suffix
        self._inside = slice(len(prefix), -len(suffix))

    @classmethod
    def of(cls, frame: bytes, key: str) -> "Template | None":
        found = list(_FIELDS[key].finditer(frame))
        if len(found) != 1:
            return None
        return cls(frame[: found[0].start(1)], frame[found[0].end(1) :])

    def one(self, data: bytes) -> str | None:
        """The string, if `data` is exactly one such event."""
        if data.endswith(self.suffix) and data.startswith(self.prefix):
            try:
                return _string(data[self._inside])
            except ValueError:
                pass
        return None

    def run(self, events: bytes, start: int) -> tuple[list[str], int] | None:
        """The strings of the events from `start` that are followed by another, and their end."""
        joint = self.suffix + self.prefix
        end = events.rfind(joint, start)
        if end < 0:
            return None
        try:
            strings = _strings(
                b"[%b]" % events[start + len(self.prefix) : end].replace(joint, b",")
            )
        except ValueError:
            return None
        return strings, end + len(self.suffix)
