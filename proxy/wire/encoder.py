"""From the events that may go out, and then the turn's ending, to the client's bytes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

from proxy.model import Json
from proxy.model.edits import Edit
from proxy.model.errors import ApiError
from proxy.model.events import End, Event, Failed, Junk, Other, Text, Thought
from proxy.model.verdict import Deliver, Delivery
from proxy.wire import rawjson


class Encoder(ABC):
    """`our_edits` are our edits to the request. The client sees nothing that only they brought."""

    content_type: ClassVar[str] = "text/event-stream"

    def __init__(self, model: str, our_edits: Sequence[Edit] = ()) -> None:
        self.model, self.our_edits = model, our_edits
        self._backends_error = b""
        self._terminator = b""
        self.stand_in_id = ""  # of a stream that we began before the backend did

    def expect(self, our_edits: Sequence[Edit]) -> None:
        """A response to a request with these edits follows. One before it held no reply."""
        self.our_edits, self._backends_error, self._terminator = our_edits, b"", b""

    @classmethod
    def error(cls, error: ApiError) -> dict[str, Json]:
        kind = "invalid_request_error" if error.status < 500 else "api_error"
        fields = {"message": error.message, "type": kind, "param": None, "code": error.code}
        return {"error": fields}

    def whole(self, body: bytes | None, conclusion: Deliver) -> bytes:
        """A plain response. There is no `body` if the backend gave only an error."""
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

    def relay_error(self, instead: ApiError) -> bytes:
        """The backend's error event. `instead` stands for an error that came as a status."""
        return (
            self._backends_error + self._terminator if self._backends_error else self.fail(instead)
        )

    def _without_our_extras(self, body: bytes) -> bytes:
        return body

    def progress(self, tokens: int) -> bytes:
        """After a pause: so many more tokens are held. Only Messages has a way to say that."""
        return b""

    def pause(self) -> bytes:
        """No text follows for a while."""
        return b""

    @abstractmethod
    def close(self, conclusion: Deliver) -> bytes: ...

    @abstractmethod
    def heartbeat(self) -> bytes:
        """A real event: some clients' idle timers do not count comments."""

    @abstractmethod
    def fail(self, error: ApiError) -> bytes: ...

    @abstractmethod
    def _blank(self) -> dict[str, Json]:
        """A plain response with nothing in it."""

    @abstractmethod
    def _rewritten(self, document: Json, conclusion: Deliver) -> dict[str, Json]: ...

    @abstractmethod
    def _text(self, event: Text) -> bytes:
        """Without `raw`, the text differs from that in `source`, and may be empty."""

    @abstractmethod
    def _thought(self, event: Thought) -> bytes: ...

    @abstractmethod
    def _other(self, event: Other) -> bytes: ...


def delivered_text(text: str, delivery: Delivery) -> str:
    """A plain reply's text, with the delivery's in place of what was held."""
    return text[: len(text) - len(delivery.reply.held)] + delivery.text


def spread(texts: Iterable[str], delivery: Delivery) -> tuple[list[str], str]:
    """The delivered text over a reply's text parts, and what none of them could take.

    Each part keeps its text for as long as that agrees; the first that differs takes the rest.
    """
    texts = list(texts)
    rest, new = delivered_text("".join(texts), delivery), []
    for number, text in enumerate(texts, 1):
        new.append(text if rest.startswith(text) and number < len(texts) else rest)
        rest = rest[len(new[-1]) :]
    return new, rest
