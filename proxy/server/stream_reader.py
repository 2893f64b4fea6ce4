"""Reading a backend's stream to its end, or to where it stalls."""

import functools

from proxy.model.reply import Answer
from proxy.server import offload
from proxy.server.client_stream import ClientStream
from proxy.server.forwarder import Sent
from proxy.server.inspection import Plan
from proxy.server.reader import Rewriter
from proxy.telemetry.requests import current_request
from proxy.turn.settle import is_worth_stopping
from proxy.upstream.backends import FAILURES, Backends, salvage


class StreamReader:
    """Text goes to the `client` as it comes. A re-ask has none."""

    def __init__(
        self, plan: Plan, backends: Backends, sent: Sent, client: ClientStream | None = None
    ) -> None:
        self._context, self._backends, self._sent, self._client = (
            plan.context,
            backends,
            sent,
            client,
        )
        encoder = client.encoder if client else None
        self._rewriter = Rewriter(plan.protocol, plan.context, sent.edits, encoder)
        self._holder, self._record = self._rewriter.holder, current_request.get()

    async def answer(self) -> Answer:
        holder, rewriter, record = self._holder, self._rewriter, self._record
        write = self._client.write if self._client else _discard
        pending, read = rewriter.decoder.pending, self._sent.upstream.content.readany
        record.sizes = lambda: (holder.received, holder.held)
        if self._sent.first and (out := rewriter.feed(self._sent.first)):
            await write(out)
        while not holder.done:
            try:
                data = await read()
            except FAILURES as error:
                data = self._salvaged(error)
            if not data:
                break
            is_heavy = len(pending) > offload.HEAVY
            if out := await self._fed_on_a_thread(data) if is_heavy else rewriter.feed(data):
                await write(out)
            if record.phase == "waiting" and holder.received:
                record.response_id = rewriter.decoder.response_id
                record.phase, record.first_token_seconds = "streaming", record.seconds
            if holder.may_be_stalled and (stopped := await self._stopped()):
                return stopped
        if out := rewriter.end():
            await write(out)
        record.response_id = record.response_id or rewriter.decoder.response_id
        if holder.failure:
            raise holder.failure
        return await offload.run(holder.size, holder.answer)

    def _salvaged(self, error: BaseException) -> bytes:
        data = salvage(self._sent.upstream)
        if not (data or self._holder.has_finished):
            raise self._backends.explain(error, self._context.profile) from None
        return data

    async def _fed_on_a_thread(self, data: bytes) -> bytes:
        client, size = self._client, len(self._rewriter.decoder.pending)
        if client:
            client.is_in_use = True
        out = await offload.run(size, functools.partial(self._rewriter.feed, data))
        if client:
            client.is_in_use = False
        return out

    async def _stopped(self) -> Answer | None:
        holder, context = self._holder, self._context
        holder.postpone_stall_check()
        if holder.done or holder.has_finished:
            return None
        answer = await offload.run(holder.size, holder.if_stopped)
        size = holder.received + len(context.body) // offload.SKIM_DISCOUNT
        if not await offload.run(size, lambda: is_worth_stopping(context, answer)):
            return None
        self._sent.upstream.close()  # which makes the server end the generation
        return answer


async def _discard(_: bytes) -> None:
    pass
