"""Reading a run of events that differ only in one string, without parsing each of them.

Almost all of a stream is such runs, and this is what keeps the proxy close to a bare relay.
"""

import re

import msgspec

_strings = msgspec.json.Decoder(list[str]).decode
_FIELDS = {
    key: re.compile(rb'"%b": ?"((?:[^"\\]++|\\.)*+)"' % key.encode())
    for key in ("content", "reasoning", "reasoning_content", "arguments")
}


class Template:
    """An event's bytes before and after the text of its field `key`."""

    def __init__(self, key: str, prefix: bytes, suffix: bytes) -> None:
        self.key, self.prefix, self.suffix = key, prefix, suffix
        self._joint = suffix + prefix

    @classmethod
    def of(cls, frame: bytes, key: str) -> "Template | None":
        found = list(_FIELDS[key].finditer(frame))
        if len(found) != 1:
            return None
        return cls(key, frame[: found[0].start(1)], frame[found[0].end(1) :])

    def run(self, events: bytes, start: int) -> tuple[list[str], int] | None:
        """The strings of the events from `start` to the last one like them, and where that ends.

        None if any event on the way differs: its quotes would not leave a list of strings.
        """
        last = events.rfind(self.prefix, start)
        end = events.find(self.suffix, last + len(self.prefix))
        if end < 0:
            return None
        body = events[start + len(self.prefix) : end]
        try:
            strings = _strings(b'["%b"]' % body.replace(self._joint, b'","'))
        except ValueError:
            return None
        return strings, end + len(self.suffix)
