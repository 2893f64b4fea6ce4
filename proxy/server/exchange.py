"""One request with tools, in its phases: forward, read, settle, record, respond."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Sequence

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.model.edits import Edit
from proxy.model.errors import BUSY, ApiError
from proxy.model.reply import Answer
from proxy.model.settings import MAX_HELD_BYTES
from proxy.model.verdict import Deliver, Fail, Settled
from proxy.server import offload
from proxy.server.client_stream import ClientStream
from proxy.server.errors import OUTCOME, error_response
from proxy.server.forwarder import Forwarder, Sent, Services
from proxy.server.inspection import Plan
from proxy.server.pipeline import Rewriter, read_plain, read_stream
from proxy.server.relay import pump, streams
from proxy.turn.recover.give_up import is_left_to_a_message
from proxy.turn.recover.reask import Asking
from proxy.turn.settle import is_the_backends_own, settle
from proxy.upstream.backends import FAILURES, salvage
from proxy.upstream.headers import REWRITTEN, end_to_end

log = logging.getLogger("toolmend")
_ADVICE = (
    "a call of %r was refused, and the client got the coaching as text, which ends an agent's run. "
    "If it checks a call's arguments, add `on_failure: call` to the model's profile"
)
_NO_RETRY = {"x-should-retry": "false"}  # an SDK's retries would multiply our re-asks


class Exchange:
    def __init__(self, http: web.BaseRequest, plan: Plan, services: Services) -> None:
        self._http, self._plan, self._services = http, plan, services
        self._protocol, self._context, self._profile = (
            plan.protocol,
            plan.context,
            plan.context.profile,
        )
        self._forwarder, self._backends = Forwarder(http, plan, services), services.backends
        self._when_to_retry: dict[str, str] = {}  # as the backend answered our last re-ask

    async def run(self) -> web.StreamResponse:
        sent = await self._forwarder.first()
        upstream, headers = sent.upstream, end_to_end(sent.upstream.headers, REWRITTEN)
        if sent.body is None:
            async with upstream:
                if upstream.status != 200 or not self._plan.is_judged:
                    return await self._relay(sent, headers)
                if self._profile.observe:
                    return await self._observe(sent, headers)
                if streams(upstream):
                    return await self._stream(sent, headers)
                body = await self._backends.read(upstream, self._profile)
                sent.body = self._protocol.decoder.trimmed(body, sent.edits)
        as_sent = web.Response(status=upstream.status, headers=headers, body=sent.body)
        answer = await self._read(sent, sent.body) if self._plan.is_judged else None
        if answer is None or is_the_backends_own(self._context, answer):
            return as_sent
        if upstream.status != 200 and self._context.request.streamed and not self._profile.observe:
            return await self._stream_in_place_of(as_sent, answer)
        return self._plain(await self._settle(answer), as_sent, sent.body, sent.edits)

    async def _relay(self, sent: Sent, headers: CIMultiDict[str]) -> web.StreamResponse:
        upstream, writer = sent.upstream, self._plan.writer
        if writer is None or streams(upstream):
            return await pump(self._http, upstream, headers, first=sent.first, writer=writer)
        body = await self._backends.read(upstream, self._profile)
        return web.Response(status=upstream.status, headers=headers, body=body)

    async def _read(self, sent: Sent, body: bytes) -> Answer | None:
        protocol, context, status = self._protocol, self._context, sent.upstream.status
        if streams(sent.upstream):
            return await offload.run(
                len(body), lambda: read_stream(protocol, context, body, sent.edits)
            )
        return await offload.run(
            len(body), lambda: read_plain(protocol, context, status, body, sent.edits)
        )

    def _plain(
        self, settled: Settled, response: web.Response, body: bytes, edits: Sequence[Edit]
    ) -> web.Response:
        """`response` holds the backend's own `body`."""
        conclusion = settled.conclusion
        if self._profile.observe:
            response.headers[OUTCOME] = "observed"
            return response
        if isinstance(conclusion, Fail):
            response = error_response(conclusion.error, self._protocol)
        if not isinstance(conclusion, Deliver):
            is_busy = isinstance(conclusion, Fail) and conclusion.error.status in BUSY
            response.headers.update(self._when_to_retry if is_busy else _NO_RETRY)
        elif conclusion.report or edits or response.status != 200:
            encoder = self._protocol.encoder(self._context.request.model, edits)
            response.body = encoder.whole(body if response.status == 200 else None, conclusion)
            response.set_status(200)
        response.headers[OUTCOME] = settled.outcome
        return response

    async def _stream(self, sent: Sent, headers: CIMultiDict[str]) -> web.StreamResponse:
        upstream = sent.upstream
        rewriter = Rewriter(self._protocol, self._context, sent.edits, self._plan.writer)
        client = self._client_stream(headers, rewriter)
        try:
            await client.response.prepare(self._http)
            if sent.first:
                await client.write(rewriter.feed(sent.first))
            answer = await self._pass_text(upstream, rewriter, client)
            client.phase = "settling"
            last = _last_bytes(rewriter, await self._settle(answer), answer)
        except ApiError as error:
            log.warning("a stream ended in an error: %s", error.code)
            last = rewriter.encoder.fail(error)
            upstream.close()
        finally:
            client.stop()
        if not (upstream.closed or upstream.content.at_eof()):
            # The client need not wait for the backend to close, but we want the connection back.
            await client.write(last)
            last = b""
            with contextlib.suppress(*FAILURES):
                await asyncio.wait_for(upstream.content.readany(), 0.5)
        await client.response.write_eof(last)
        return client.response

    async def _stream_in_place_of(self, error: web.Response, answer: Answer) -> web.StreamResponse:
        """The client wants a stream, and the backend's answer was its parser's `error`."""
        rewriter = Rewriter(self._protocol, self._context, writer=self._plan.writer)
        headers = CIMultiDict({"Content-Type": rewriter.encoder.content_type})
        client = self._client_stream(headers, rewriter)
        client.phase = "settling"
        try:
            settled = await self._settle(answer)
        finally:
            client.stop()
        if not (client.response.prepared or isinstance(settled.conclusion, Deliver)):
            return self._plain(settled, error, b"", ())
        await client.response.prepare(self._http)
        await client.response.write_eof(_last_bytes(rewriter, settled, answer))
        return client.response

    def _client_stream(self, headers: CIMultiDict[str], rewriter: Rewriter) -> ClientStream:
        headers.setdefault("X-Accel-Buffering", "no")  # or nginx would hold the text back
        return ClientStream(self._http, headers, rewriter, self._services.heartbeat)

    async def _pass_text(
        self, upstream: aiohttp.ClientResponse, rewriter: Rewriter, client: ClientStream
    ) -> Answer:
        holder, pending, read = rewriter.holder, rewriter.decoder.pending, upstream.content.readany
        while not holder.done:
            try:
                data = await read()
            except FAILURES as error:
                data = salvage(upstream)
                if not (data or holder.has_finished):
                    raise self._backends.explain(error, self._profile) from None
            if not data:
                break
            if len(pending) > offload.HEAVY:
                client.phase = "rewriting"
                out = await offload.run(len(pending), functools.partial(rewriter.feed, data))
                client.phase = "reading"
            else:
                out = rewriter.feed(data)
            if out:
                await client.write(out)
        if out := rewriter.end():
            await client.write(out)
        if holder.failure:
            raise holder.failure
        return await offload.run(holder.size, holder.answer)

    async def _settle(self, answer: Answer) -> Settled:
        steps = settle(self._context, await self._forwarder.completed(answer))
        # A fault may have the whole request parsed, and a first call compiles its tool's schema.
        editor = self._plan.editor
        size = answer.size + (len(editor.body) + 8 * len(editor.raw_tools)) // offload.SKIM_DISCOUNT
        step = await offload.run(size, lambda: _advance(steps, None))
        while not isinstance(step, Settled):
            again = await self._reask(step)
            work = functools.partial(_advance, steps, again)
            step = await offload.run(size + (again.size if again else 0), work)
        if isinstance(step.conclusion, Deliver) and step.conclusion.stored_as and answer.stored_as:
            self._services.backend_state.replace(
                self._profile, answer.stored_as, step.conclusion.stored_as
            )
        context = self._context
        route = context.request.model, context.client.name, context.server_of(answer).name
        self._services.telemetry.record(route, context.allowed, self._profile, step)
        if step.last_resort == "message":
            self._advise_once()
        return step

    def _advise_once(self) -> None:
        state, profile, model = (
            self._services.backend_state,
            self._profile,
            self._context.request.model,
        )
        if is_left_to_a_message(self._context) and not state.has_warned(profile, model, "run ends"):
            state.note_warning(profile, model, "run ends")
            log.warning(_ADVICE, model)

    async def _reask(self, edits: Sequence[Edit]) -> Answer | None:
        try:
            sent = await self._forwarder.again(edits)
            answer = await self._read(sent, sent.body or b"")
        except ApiError as error:
            log.warning("a re-ask failed: %s", error)
            return None
        if wait := sent.upstream.headers.get("Retry-After"):
            self._when_to_retry = {"Retry-After": wait}
        if answer is None or is_the_backends_own(self._context, answer):
            log.warning(
                "a re-ask failed: the backend answered with status %d", sent.upstream.status
            )
        return answer and await self._forwarder.completed(answer)

    async def _observe(self, sent: Sent, headers: CIMultiDict[str]) -> web.StreamResponse:
        """Relay the response, and only count what would have been done to it."""
        upstream, copy = sent.upstream, bytearray(sent.first)
        headers[OUTCOME] = "observed"

        async def judge() -> None:
            with contextlib.suppress(ApiError):
                is_whole = len(copy) <= MAX_HELD_BYTES
                answer = await self._read(sent, bytes(copy)) if is_whole else None
                if answer and (answer.complete or upstream.content.at_eof()):
                    await self._settle(answer)

        def tap(data: bytes) -> None:
            if len(copy) <= MAX_HELD_BYTES:
                copy.extend(data)

        try:
            return await pump(self._http, upstream, headers, tap, sent.first)
        finally:
            # A client may leave as soon as it has the last event.
            await asyncio.shield(judge())


def _last_bytes(rewriter: Rewriter, settled: Settled, answer: Answer) -> bytes:
    conclusion, encoder = settled.conclusion, rewriter.encoder
    if isinstance(conclusion, Deliver):
        return encoder.close(conclusion)
    if isinstance(conclusion, Fail):
        log.warning("a stream ended in an error: %s", conclusion.error.code)
        return encoder.fail(conclusion.error)
    message = answer.error.message if answer.error else ""
    return encoder.relay_error(instead=ApiError(500, "upstream_error", message))


def _advance(steps: Asking[Settled], answer: Answer | None) -> Sequence[Edit] | Settled:
    try:
        return steps.send(answer)
    except StopIteration as stop:
        settled: Settled = stop.value
        return settled
