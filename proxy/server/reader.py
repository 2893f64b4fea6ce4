"""The one way that a reply flows: decoder, holder, encoder. Bytes in, bytes out, and no I/O."""

from collections.abc import Sequence

from proxy.model.edits import Edit
from proxy.model.reply import Answer, Reply
from proxy.turn.context import TurnContext
from proxy.turn.reply.holder import Holder
from proxy.wire import Protocol, rawjson
from proxy.wire.decoder import error_in_body
from proxy.wire.encoder import Encoder
from proxy.wire.translation import TranslatedStream, Writer


def encoder_for(
    protocol: Protocol, context: TurnContext, writer: Writer | None = None
) -> Encoder | TranslatedStream:
    encoder = protocol.encoder(context.request.model)
    return TranslatedStream(encoder, writer) if writer else encoder


class Rewriter:
    """One streamed response. `our_edits` are the edits that we made to its request."""

    def __init__(
        self,
        protocol: Protocol,
        context: TurnContext,
        our_edits: Sequence[Edit] = (),
        encoder: Encoder | TranslatedStream | None = None,
    ) -> None:
        self.decoder = protocol.decoder(our_edits)
        self.holder = Holder(context)
        self.encoder = encoder or encoder_for(protocol, context)
        self.encoder.expect(our_edits)

    def feed(self, data: bytes) -> bytes:
        """What may go to the client now."""
        events = self.holder.admit(self.decoder.feed(data))
        if len(events) == 1:  # a token
            return self.encoder.write(events[0])
        return b"".join(map(self.encoder.write, events))

    def end(self) -> bytes:
        """The backend has closed."""
        return b"".join(map(self.encoder.write, self.holder.admit(self.decoder.end())))


def read_plain(
    protocol: Protocol,
    context: TurnContext,
    status: int,
    body: bytes,
    our_edits: Sequence[Edit] = (),
) -> Answer | None:
    """None if the body is nothing that we could judge. Raises an ApiError if it is over a limit."""
    decoder = protocol.decoder(our_edits)
    try:
        events = decoder.whole(status, body)
    except rawjson.UNREADABLE:
        return None
    holder = Holder(context)
    holder.admit(events)
    if holder.failure:
        raise holder.failure
    return holder.answer(decoder.response_id)


def read_stream(
    protocol: Protocol, context: TurnContext, body: bytes, our_edits: Sequence[Edit] = ()
) -> Answer | None:
    """The same for a stream that is all there, and of which nothing goes out."""
    decoder, holder = protocol.decoder(our_edits), Holder(context)
    holder.admit([*decoder.feed(body), *decoder.end()])
    return None if holder.failure else holder.answer(decoder.response_id)


def as_blank(body: bytes) -> Answer:
    """A body under status 200 that holds no reply."""
    error = error_in_body(200, body) if body.strip() else None
    return Answer((Reply(),), error=error, is_blank=True)
