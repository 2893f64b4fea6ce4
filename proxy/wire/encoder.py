"""Writing the client's response: the events that may go out at once, and then the turn's
conclusion."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, Literal

from msgspec.structs import replace

from proxy.model import Json
from proxy.model.edits import Edit
from proxy.model.errors import ApiError
from proxy.model.events import End, Event, Failed, Junk, Other, Text, Thought
from proxy.model.verdict import Deliver, Delivery
from proxy.wire import rawjson


class Encoder(ABC):
    """Writes one response for the client."""

    content_type: ClassVar[str] = "text/event-stream"

    def __init__(self, model: str) -> None:
        self.model = model
        self.our_edits: Sequence[Edit] = ()
        self.stand_in_id = ""  # of a stream that we began before the backend did
        self._backends_error = self._terminator = b""

    def expect(self, our_edits: Sequence[Edit]) -> None:
        """Prepare for the response to a request with these edits, and forget any earlier one.

        The client must see nothing that only our edits asked for, such as token ids.
        """
        self.our_edits, self._backends_error, self._terminator = our_edits, b"", b""

    def error(self, error: ApiError) -> dict[str, Json]:
        kind = "invalid_request_error" if error.status < 500 else "api_error"
        fields = {"message": error.message, "type": kind, "param": None, "code": error.code}
        return {"error": fields}

    def relay_error(self, instead: ApiError) -> bytes:
        """The backend's own error event. If the error came in another way, `instead` is written."""
        if self._backends_error:
            return self._backends_error + self._terminator
        return self.fail(instead)

    def ask_to_compact(self, error: ApiError) -> bytes:
        """End a stream whose prompt did not fit. Only Responses has a better way than an error."""
        return self.fail(error)

    def pause(self) -> bytes:
        """Close the open block of text, since no more follows for a while."""
        return b""

    def progress(self, tokens: int) -> bytes:
        """Tell the client that so many more tokens are held. Only Messages has a way to."""
        return b""

    @abstractmethod
    def write(self, event: Event) -> bytes:
        """The bytes for an event that the holder has let through."""

    @abstractmethod
    def close(self, conclusion: Deliver) -> bytes:
        """The end of a stream: the text that was held, the calls, and the last events."""

    @abstractmethod
    def whole(self, body: bytes | None, conclusion: Deliver) -> bytes:
        """A plain response. There is no `body` if the backend gave only an error."""

    @abstractmethod
    def heartbeat(self) -> bytes:
        """A real event: some clients' idle timers do not count comments."""

    @abstractmethod
    def fail(self, error: ApiError) -> bytes: ...


class ProtocolEncoder(Encoder):
    """The encoder of one protocol. What has not changed keeps the backend's own bytes."""

    def whole(self, body: bytes | None, conclusion: Deliver) -> bytes:
        body = rawjson.dumps(self._blank()) if body is None else self._without_our_extras(body)
        if conclusion.report is None:
            return body
        document = self._rewritten(rawjson.loads_to_rewrite(body), conclusion)
        return rawjson.dumps(document | {"toolmend": conclusion.report})

    def write(self, event: Event) -> bytes:
        if isinstance(event, Text):
            return self._text(event)
        if isinstance(event, Thought):
            return b"" if event.source is None else self._thought(event)
        if isinstance(event, Other):
            return event.raw if event.source is None else self._other(event)
        if isinstance(event, Junk):
            return event.raw
        if isinstance(event, Failed):
            self._backends_error = event.raw
        elif isinstance(event, End):
            self._terminator = event.raw
        else:
            return self.pause()
        return b""

    def _without_our_extras(self, body: bytes) -> bytes:
        return body

    @abstractmethod
    def _blank(self) -> dict[str, Json]:
        """A plain response with nothing in it."""

    @abstractmethod
    def _rewritten(self, document: Json, conclusion: Deliver) -> dict[str, Json]: ...

    @abstractmethod
    def _text(self, event: Text) -> bytes:
        """If the event has no `raw`, its text differs from that in its `source`, and may be
        empty."""

    @abstractmethod
    def _thought(self, event: Thought) -> bytes: ...

    @abstractmethod
    def _other(self, event: Other) -> bytes: ...


class ComposingEncoder(ProtocolEncoder):
    """An encoder that can also write a reply that came in another protocol.

    Such a reply has no frames to pass on, so it is given as plain words, and as the fields that
    stand at the start and at the end of a response.
    """

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._head: dict[str, Json] = {}

    def begin_with(self, fields: dict[str, Json]) -> None:
        self._head = fields

    @abstractmethod
    def say(self, kind: Literal["text", "reasoning"], words: str) -> bytes: ...

    @abstractmethod
    def end_with(self, fields: dict[str, Json]) -> None:
        """Take the usage, and whatever else `close` cannot work out from the conclusion."""

    @abstractmethod
    def composed(self, reasoning: str, conclusion: Deliver) -> dict[str, Json]:
        """A plain response that has this reasoning, and then the delivery's text and calls."""


def with_all_its_text(conclusion: Deliver) -> Deliver:
    """For a reply of which nothing has gone out yet: each delivery gets the released text too."""
    whole = (
        replace(each, text=each.reply.released + each.text, reply=replace(each.reply, released=""))
        for each in conclusion.deliveries
    )
    return replace(conclusion, deliveries=tuple(whole))


def delivered_text(text: str, delivery: Delivery) -> str:
    """A plain reply's text, with the delivery's in place of what was held."""
    return text[: len(text) - len(delivery.reply.held)] + delivery.text


def spread(texts: Iterable[str], delivery: Delivery) -> tuple[list[str], str]:
    """Divide the delivered text among a reply's text parts. Returns their texts, and any rest.

    Each part keeps its text for as long as the delivered text agrees. The first part that differs
    takes all that is left. There is a rest only if the reply had no text part.
    """
    texts = list(texts)
    rest, new = delivered_text("".join(texts), delivery), []
    for number, text in enumerate(texts, 1):
        new.append(text if rest.startswith(text) and number < len(texts) else rest)
        rest = rest[len(new[-1]) :]
    return new, rest
