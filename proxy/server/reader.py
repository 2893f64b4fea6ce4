"""The one reader of replies. It joins a protocol's decoder to the holder, and does no I/O."""

from collections.abc import Sequence

from msgspec.structs import replace

from proxy.model.edits import Edit
from proxy.model.events import Event, Finish, Usage
from proxy.model.reply import Answer
from proxy.model.settings import CHARS_PER_TOKEN
from proxy.turn.context import TurnContext
from proxy.turn.reply.holder import Holder
from proxy.wire import Protocol, rawjson


class Reader:
    """Reads one response to a request that had `our_edits`.

    A stream is given to `feed` as it comes, and then `end` is called. A response that is all there
    is given to `whole_body` or `whole_stream`. Whatever returns an answer raises an ApiError if the
    response was broken or over a limit.
    """

    def __init__(
        self, protocol: Protocol, context: TurnContext, our_edits: Sequence[Edit] = ()
    ) -> None:
        self.decoder, self.holder = protocol.decoder(our_edits), Holder(context)

    def feed(self, data: bytes) -> list[Event]:
        """The events that may go to the client now."""
        return self.holder.admit(self.decoder.feed(data))

    def end(self) -> list[Event]:
        return self.holder.admit(self.decoder.end())

    def whole_stream(self, body: bytes) -> Answer:
        self.feed(body)
        self.end()
        return self.answer()

    def whole_body(self, status: int, body: bytes) -> Answer | None:
        """None if the body is no reply in this protocol."""
        try:
            events = self.decoder.whole(status, body)
        except rawjson.UNREADABLE as error:
            if not body.lstrip().startswith(b'{"error"'):
                rawjson.log_unreadable("a response", error)
            return None
        self.holder.admit(events)
        return self.answer()

    def answer(self) -> Answer:
        if self.holder.failure:
            raise self.holder.failure
        decoder = self.decoder
        return replace(
            self.holder.answer(),
            response_id=decoder.response_id,
            fingerprint=decoder.fingerprint,
            stored_as=decoder.stored_as,
            thought_fields=decoder.thought_fields,
            is_settled=decoder.is_settled,
            garbled=decoder.is_garbled,
        )

    def answer_if_stopped(self) -> Answer:
        """The answer if we closed the stream here.

        Its usage would never come, so it is estimated.
        """
        answer = self.answer()
        replies = tuple(replace(reply, finish=Finish.LENGTH) for reply in answer.replies)
        usage = Usage(answer.usage.prompt, self.holder.received // CHARS_PER_TOKEN)
        return replace(answer, replies=replies, usage=usage, complete=True, was_stopped=True)
