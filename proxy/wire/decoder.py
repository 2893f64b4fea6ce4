"""From a response's bytes to events. A plain body yields the same events as a stream."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar

from proxy.model import Json
from proxy.model.edits import Edit
from proxy.model.errors import ApiError, BackendError, broken
from proxy.model.events import (
    Broke,
    CallDelta,
    End,
    Event,
    Failed,
    Junk,
    Other,
    Text,
    Thought,
)
from proxy.wire import rawjson
from proxy.wire.framing import SSE, Framer, sse_data
from proxy.wire.runs import Template, template_of

Piece = Text | Thought | CallDelta
_AFTER_A_MISS = 4096  # bytes
_BARE_ERROR = re.compile(rb'\s*\{\s*"error"')
_ERROR_FRAME = re.compile(rb"event: ?error\s|error:")


class Decoder(ABC):
    """`our_edits` are those to the request. What only they asked for is removed from each frame."""

    boundary: ClassVar = SSE
    counter: ClassVar[str] = ""  # a key whose value differs in every frame

    def __init__(self, our_edits: Sequence[Edit] = ()) -> None:
        self.our_edits = our_edits
        self._framer = Framer(self.boundary)
        self.pending = self._framer.pending
        self.response_id = ""
        self.fingerprint = ""  # what the response says of the server that made it
        self.stored_as = ""  # the id under which the server may keep it
        self.thought_fields: dict[str, Json] | None = None  # to put its reasoning into a history
        self.is_settled = False  # another toolmend has asked again for this reply, or given up
        self.is_garbled = False  # some bytes were not UTF-8
        self._failed = False
        # Removes token ids from frames before they are read. The frames then differ only in their
        # text, and can be read as a run.
        self._sift: Callable[[bytes], bytes] | None = None
        self._template: Template | None = None
        self._like: Piece = Text("")  # the event that the template was made from

    @staticmethod
    def trimmed(body: bytes, our_edits: Sequence[Edit]) -> bytes:
        """A plain body without large parts that only our edits asked for, and that nobody reads."""
        return body

    def whole(self, status: int, body: bytes) -> list[Event]:
        """Raises one of `rawjson.UNREADABLE` if the body is not this protocol's."""
        if status != 200:
            return [Failed(error_in_body(status, body)), End()]
        body = self._sift(body) if self._sift else body
        document = rawjson.loads(body)
        self._note(document, body)
        return [*self._body(document, body), End()]

    def feed(self, data: bytes) -> Sequence[Event]:
        # While a model generates, each read is one frame that differs from the last only in its
        # text. That case needs no parse.
        template, sift = self._template, self._sift
        if sift is None and template and len(data) < template.size_of_two and not self.pending:
            text = template.one(data)
            if text is not None:
                return (self._again((text,), data),)
        events: list[Event] = []
        try:
            frames = self._framer.feed(data)
            for event in self._events(sift(frames) if sift else frames):
                events.append(event)
        except ApiError as error:
            events.append(Broke(error))
        except rawjson.UNREADABLE as error:
            rawjson.log_unreadable("an event", error)
            events.append(Broke(broken("has an event that cannot be read")))
        return events

    def end(self) -> Sequence[Event]:
        """The backend has closed: a frame that lacks only its boundary still counts."""
        return self.feed(b"\n\n") if self.pending.strip() else ()

    def _events(self, frames: bytes) -> Iterator[Event]:
        start = no_run_before = 0
        while start < len(frames):
            template = self._template
            may_run = (
                template and start >= no_run_before and len(frames) - start >= template.size_of_two
            )
            if template and may_run and frames.startswith(template.prefix, start):
                if run := template.run(frames, start):
                    yield self._again(run[0], frames[start : run[1]])
                    start = run[1]
                    continue
                # Looking for a run costs a pass over `frames`, so after a miss the next frames are
                # read one by one.
                no_run_before = start + _AFTER_A_MISS
            end = self._framer.end_of(frames, start)
            frame, start = frames[start:end], end
            text = template.one(frame) if template else None
            yield from self._parse(frame) if text is None else (self._again((text,), frame),)

    def _again(self, pieces: Sequence[str], raw: bytes) -> Piece:
        like = self._like
        if isinstance(like, CallDelta):
            return CallDelta(pieces, like.index, like.choice)
        return type(like)("".join(pieces), raw, like.source, like.choice)

    def _parse(self, frame: bytes) -> Sequence[Event]:
        self._template = None
        data = self._payload(frame).strip()
        if data == b"[DONE]":
            return [End(frame)]
        if self._failed:
            return []
        if _ERROR_FRAME.match(frame):
            self._failed = True
            return [Failed(error_in_body(200, data or frame.removeprefix(b"error:")), frame)]
        # A gateway has copied an error body into its open stream, with no `data:` before it.
        if not data and _BARE_ERROR.match(frame):
            return self._parse(
                b"event: error\ndata: %b\n\n" % b" ".join(frame.split(b"\n")).strip()
            )
        if not data.startswith(b"{"):
            return [Junk(frame) if data else Other(frame)]
        source = rawjson.loads(data)
        if error := self._error_in(source):
            self._failed = True
            return [Failed(backend_error(error), frame)]
        self._note(source, data)
        events = list(self._frame(source, data, frame))
        if len(events) == 1 and isinstance(events[0], Piece) and not self.is_garbled:
            self._learn(events[0], source, frame)
        return events

    def _note(self, document: Json, data: bytes) -> None:
        """Keep what a body or a frame says about the response as a whole."""
        self.response_id = self.response_id or _id_in(document)
        self.fingerprint = self.fingerprint or str(document.get("system_fingerprint") or "")
        self.is_garbled = self.is_garbled or not rawjson.is_utf8(data)
        match document.get("toolmend"):
            case {"outcome": "reasked" | "refused"}:
                self.is_settled = True

    def _learn(self, piece: Piece, source: Json, frame: bytes) -> None:
        if isinstance(piece, CallDelta):
            is_plain = not (piece.id or piece.name or piece.sent_as_object)
        else:
            is_plain = bool(piece.raw)
        if is_plain and (key := self._key_of(piece, source)):
            self._template, self._like = template_of(frame, key, self.counter), piece

    def _payload(self, frame: bytes) -> bytes:
        return sse_data(frame)

    def _error_in(self, source: Json) -> Json:
        return source if source.get("object") == "error" else source.get("error")

    @abstractmethod
    def _body(self, document: Json, body: bytes) -> Iterable[Event]: ...

    @abstractmethod
    def _frame(self, source: Json, data: bytes, frame: bytes) -> Iterable[Event]:
        """The events in one frame. `source` is `data` parsed, and the method may change it."""

    @abstractmethod
    def _key_of(self, piece: Piece, source: Json) -> str:
        """The key under which `source` held the piece's string, or "" if that is not sure."""


def _id_in(document: Json) -> str:
    match document:
        case {"id": str(id)} | {"message": {"id": str(id)}} | {"response": {"id": str(id)}}:
            return id
    return ""


def error_in_body(status: int, body: bytes) -> BackendError:
    try:
        return backend_error(rawjson.loads(body), status)
    except rawjson.UNREADABLE:
        return BackendError(body.decode("utf-8", "replace"), status=status)


def backend_error(error: Json, status: int = 200) -> BackendError:
    """Servers wrap an error once, twice or not at all, and some send only its words."""
    while isinstance(error, dict) and error.get("error") and not error.get("message"):
        error = error["error"]
    if not isinstance(error, dict):
        return BackendError(str(error), status=status)
    kinds = tuple(str(error[key]) for key in ("type", "code") if error.get(key))
    words = str(error.get("message") or error.get("detail") or "")
    return BackendError(words, kinds, status, param=str(error.get("param") or ""))


def tokens_in(logprobs: Json) -> list[bytes]:
    return [bytes(e.get("bytes") or e["token"].encode("utf-8", "replace")) for e in logprobs or ()]
