"""The end of a judged chat stream whose client speaks another protocol."""

from collections.abc import Sequence

from proxy.model import Json
from proxy.model.edits import Edit
from proxy.model.errors import ApiError
from proxy.model.events import CallDelta, CallDone, Event, Text, Thought
from proxy.model.verdict import Deliver
from proxy.wire.encoder import Encoder
from proxy.wire.translation.writer import Writer


class TranslatedStream:
    """It stands in for the chat `encoder`, and converts what that writes."""

    content_type = Encoder.content_type
    stand_in_id = ""

    def __init__(self, encoder: Encoder, writer: Writer) -> None:
        self._encoder, self._writer = encoder, writer
        self._seen: Json = None  # the source that a run of events shares

    def expect(self, our_edits: Sequence[Edit]) -> None:
        self._encoder.expect(our_edits)

    def pause(self) -> bytes:
        return self._writer.pause()

    def progress(self, tokens: int) -> bytes:
        return self._writer.progress(tokens)

    def write(self, event: Event) -> bytes:
        if isinstance(event, CallDelta | CallDone):
            return self._writer.pause()
        if isinstance(event, Text | Thought) and event.source is not None:
            if event.source is self._seen:  # only its words are new, so it need not be read again
                return self._writer.say("text" if type(event) is Text else "reasoning", event.text)
            self._seen = event.source
        return self._writer.feed(self._encoder.write(event))

    def close(self, conclusion: Deliver) -> bytes:
        return self._writer.feed(self._encoder.close(conclusion))

    def heartbeat(self) -> bytes:
        return self._writer.heartbeat()

    def fail(self, error: ApiError) -> bytes:
        return self._writer.fail_with(error)

    def relay_error(self, instead: ApiError) -> bytes:
        return self._writer.feed(self._encoder.relay_error(instead))
