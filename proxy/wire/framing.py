"""Cutting a byte stream into whole frames, however it arrives, and writing frames."""

import re
from typing import NamedTuple

from proxy.model import Json
from proxy.model.errors import over_limit
from proxy.model.settings import MAX_EVENT_BYTES, MIB
from proxy.wire.rawjson import dumps


class Boundary(NamedTuple):
    """What ends a frame: every spelling, and the one that nearly all servers use."""

    pattern: re.Pattern[bytes]
    usual: bytes


SSE = Boundary(re.compile(rb"\n\n|\r\n\r\n|\n\r\n|\r\r"), b"\n\n")
LINES = Boundary(re.compile(rb"\n"), b"\n")
_USUAL_FRAME_BYTES = 4096
_DATA = re.compile(rb"(?:^(?:\xef\xbb\xbf)?|[\r\n])data: ?([^\r\n]*)")
_NOT_IN_A_NAME = re.compile(r"[^\w.\-]")


class Framer:
    def __init__(self, boundary: Boundary) -> None:
        self._boundary, self._usual = boundary
        self.pending = bytearray()

    def feed(self, data: bytes) -> bytes:
        """The frames that `data` completes, still joined. The rest waits."""
        pending = self.pending
        if not pending and data.endswith(self._usual) and len(data) <= MAX_EVENT_BYTES:
            return data
        start = max(len(pending) - 3, 0)
        pending += data
        last = pending.rfind(self._usual, start)
        end = last + len(self._usual) if last >= 0 else 0
        for boundary in self._boundary.finditer(pending, max(start, end)):
            end = boundary.end()
        if len(pending) - end > MAX_EVENT_BYTES:
            raise over_limit(f"one event has more than {MAX_EVENT_BYTES // MIB} MiB")
        frames = bytes(pending[:end])
        del pending[:end]
        return frames

    def end_of(self, frames: bytes, start: int) -> int:
        usual = frames.find(self._usual, start, start + _USUAL_FRAME_BYTES)
        if usual >= 0 and frames.find(b"\r", start, usual) < 0:
            return usual + len(self._usual)
        boundary = self._boundary.search(frames, start)
        return boundary.end() if boundary else len(frames)


def sse_data(frame: bytes) -> bytes:
    match frame.splitlines():
        case [data, b""] if data.startswith(b"data: "):
            return data[6:]
        case [name, data, b""] if name.startswith(b"event:") and data.startswith(b"data: "):
            return data[6:]
    return b"\n".join(_DATA.findall(frame))


def sse(event: Json, name: str = "") -> bytes:
    head = b"event: %b\n" % _NOT_IN_A_NAME.sub("_", name).encode() if name else b""
    return b"%bdata: %b\n" % (head, line(event))


def line(event: Json) -> bytes:
    """One line of JSON, also for a client that reads lines as `str.splitlines` does."""
    data = dumps(event)
    if not data.isascii():
        for character in "\x85\u2028\u2029":
            data = data.replace(character.encode(), b"\\u%04x" % ord(character))
    return data + b"\n"
