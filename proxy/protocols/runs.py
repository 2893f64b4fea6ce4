"""Reading events that differ only in one string, without parsing each of them.

Almost all of a stream is runs of such events, and this is what keeps us close to a bare relay.
An event that differs elsewhere too is never misread: its quotes leave no valid string.
"""

import re

import msgspec

_string = msgspec.json.Decoder(str).decode
_strings = msgspec.json.Decoder(list[str]).decode
_TAIL = 5  # enough bytes to hold the blank line, so they occur only at an event's end
_FIELDS = {
    key: re.compile(rb'"%b": ?("(?:[^"\\]++|\\.)*+")' % key.encode())
    for key in ("content", "reasoning", "reasoning_content", "arguments")
}


class Template:
    """An event's bytes before and after its one string."""

    def __init__(self, prefix: bytes, suffix: bytes) -> None:
        self.prefix, self.suffix = prefix, suffix
        self._inside = slice(len(prefix), -len(suffix))
        self.size_of_two = 2 * (len(prefix) + len(suffix))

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
        """The strings of the events from `start` to the last of this kind, and their end."""
        prefix, suffix, tail = self.prefix, self.suffix, self.suffix[-_TAIL:]
        last = events.rfind(prefix, start)
        end = events.find(tail, last) + len(tail)
        end = end if events.endswith(suffix, last, end) else last
        # Splitting at suffix + prefix would do, but Python prepares a long pattern for each find.
        inside = slice(len(prefix), len(tail) - len(suffix) or None)
        texts = [frame[inside] for frame in events[start:end].split(tail)[:-1]]
        try:
            strings = _strings(b"[%b]" % b",".join(texts))
        except ValueError:
            return None
        rebuilt = b"".join((prefix, (suffix + prefix).join(texts), suffix))
        alike = len(strings) == len(texts) > 0 and events.startswith(rebuilt, start)
        return (strings, start + len(rebuilt)) if alike else None
