"""Cutting a byte stream into whole events, however it arrives."""

import re

from proxy.errors import over_limit
from proxy.rawjson import dumps
from proxy.settings import MAX_EVENT_BYTES, MIB
from repair.values import Json

SSE = re.compile(rb"\n\n|\r\n\r\n|\n\r\n|\r\r")
LINES = re.compile(rb"\n")
_DATA = re.compile(rb"(?:^(?:\xef\xbb\xbf)?|[\r\n])data: ?([^\r\n]*)")


class Framer:
    def __init__(self, boundary: re.Pattern[bytes]) -> None:
        self._boundary = boundary
        self.pending = bytearray()

    def feed(self, data: bytes) -> bytes:
        """The events that `data` completes, still joined. The rest waits."""
        pending = self.pending
        if not pending and data.endswith(b"\n\n") and len(data) <= MAX_EVENT_BYTES:
            return data
        start = max(len(pending) - 3, 0)
        pending += data
        end = pending.rfind(b"\n\n", start) + 2
        end = end if end > 1 else 0
        for boundary in self._boundary.finditer(pending, max(start, end)):
            end = boundary.end()
        if len(pending) - end > MAX_EVENT_BYTES:
            raise over_limit(f"one event has more than {MAX_EVENT_BYTES // MIB} MiB")
        events = bytes(pending[:end])
        del pending[:end]
        return events

    def end_of(self, events: bytes, start: int) -> int:
        boundary = self._boundary.search(events, start)
        return boundary.end() if boundary else len(events)


def sse_data(frame: bytes) -> bytes:
    if frame.startswith(b"data: ") and frame.find(b"\n") == len(frame) - 2:
        return frame[6:-2]
    return b"\n".join(_DATA.findall(frame))


def sse(event: Json, name: str = "") -> bytes:
    head = b"event: %b\n" % re.sub(r"[^\w.\-]", "_", name).encode() if name else b""
    return b"%bdata: %b\n\n" % (head, dumps(event))
