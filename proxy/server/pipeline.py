"""The one way that a reply flows: decoder, holder, encoder. Bytes in, bytes out, and no I/O."""

from collections.abc import Sequence

from proxy.model.edits import Edit
from proxy.model.reply import Answer
from proxy.turn.context import TurnContext
from proxy.turn.reply.holder import Holder
from proxy.wire import rawjson
from proxy.wire.protocol import Protocol
from proxy.wire.translation import TranslatedStream, Writer


class Rewriter:
    """One streamed response. `ours` are the edits that we made to its request."""

    def __init__(
        self,
        protocol: Protocol,
        context: TurnContext,
        ours: Sequence[Edit] = (),
        writer: Writer | None = None,
    ) -> None:
        self.decoder = protocol.decoder(ours)
        self.holder = Holder(context)
        encoder = protocol.encoder(context.request.model, ours)
        self.encoder = TranslatedStream(encoder, writer) if writer else encoder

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
    protocol: Protocol, context: TurnContext, status: int, body: bytes, ours: Sequence[Edit] = ()
) -> Answer | None:
    """None if the body is nothing that we could judge. Raises an ApiError if it is over a limit."""
    try:
        events = protocol.decoder(ours).whole(status, body)
    except rawjson.UNREADABLE:
        return None
    holder = Holder(context)
    holder.admit(events)
    if holder.failure:
        raise holder.failure
    return holder.answer()


def read_stream(
    protocol: Protocol, context: TurnContext, body: bytes, ours: Sequence[Edit] = ()
) -> Answer | None:
    """The same for a stream that is all there, and of which nothing goes out."""
    decoder, holder = protocol.decoder(ours), Holder(context)
    holder.admit([*decoder.feed(body), *decoder.end()])
    return None if holder.failure else holder.answer()
