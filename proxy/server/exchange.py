"""One request with tools, in its phases: forward, read, settle, record, respond."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Sequence
from dataclasses import replace

import aiohttp
from aiohttp import web
from msgspec import structs
from multidict import CIMultiDict

from proxy.model import rules
from proxy.model.edits import Edit
from proxy.model.errors import BUSY, ApiError, relayed
from proxy.model.reply import Answer
from proxy.model.settings import MAX_HELD_BYTES
from proxy.model.verdict import Deliver, Fail, Settled, Stall
from proxy.server import offload
from proxy.server.backend_state import Services
from proxy.server.client_stream import ClientStream
from proxy.server.forwarder import Forwarder, Sent
from proxy.server.inspection import Plan
from proxy.server.reader import as_blank, read_plain, read_stream
from proxy.server.relay import OUTCOME, error_response, pump, record_error, streams
from proxy.server.stream_reader import StreamReader
from proxy.server.when_to_translate import Unserved
from proxy.telemetry.requests import BACKENDS_ERROR, current_request
from proxy.turn.context import TurnContext
from proxy.turn.recover.reask import Asking
from proxy.turn.remedies import is_worth_trying, remedies_for
from proxy.turn.reply.stalls import is_an_empty_200
from proxy.turn.request.outbound import Sending
from proxy.turn.settle import is_backend_error, settle
from proxy.upstream.backends import FAILURES
from proxy.upstream.headers import REWRITTEN, end_to_end
from proxy.wire.decoder import error_in_body

log = logging.getLogger("toolmend")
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
        self._may_act = plan.is_judged and not self._profile.observe
        self._record = current_request.get()
        self._client: ClientStream | None = None
        self._upstream: aiohttp.ClientResponse | None = None

    async def run(self) -> web.StreamResponse:
        if self._may_act and self._context.request.streamed:
            self._client = ClientStream(self._http, self._plan, self._services.settings)
        try:
            return await self._respond()
        except ApiError as error:
            if isinstance(error, Unserved):
                where = self._profile, self._context.request.model, self._http.path
                self._services.backend_state.note_lack(*where, error.lack)
            if not (self._client and self._client.is_open):
                raise
            self._release()
            return await self._client.end(self._client.encoder.fail(record_error(error)))
        finally:
            if self._client:
                self._client.stop()
            self._release()

    async def _respond(self) -> web.StreamResponse:
        sent = await self._send("first")
        upstream, is_open = sent.upstream, self._client and self._client.is_open
        if sent.body is None and not is_open:
            headers = end_to_end(upstream.headers, REWRITTEN)
            if upstream.status != 200 or not self._plan.is_judged:
                return await self._relay(sent, headers)
            if self._profile.observe:
                return await self._observe(sent, headers)
        answer = await self._receive(sent)
        if self._may_act and _is_empty(self._context, sent, answer):
            sent = await self._send("after an empty reply")
            answer = await self._receive(sent)
            self._count(Stall(rules.EMPTY_200, is_saved=_is_a_reply(answer)))
        if self._client and self._client.has_bridged_a_silence:
            self._count(Stall(rules.SILENCE, is_saved=_is_a_reply(answer)))
        if self._client and self._client.tokens_shown:
            self._count(Stall(rules.HOLD_PROGRESS, is_saved=_is_a_reply(answer)))
        if self._client and sent.body is None and answer:
            return await self._end_the_stream(self._client, sent.upstream, answer)
        return await self._answer_a_body(sent, sent.body or b"", answer)

    async def _send(self, sending: Sending) -> Sent:
        self._release()
        sent = await self._forwarder.send(sending)
        self._upstream = sent.upstream
        return sent

    def _release(self) -> None:
        """A response that is not at its end loses its connection, and its generation ends."""
        if self._upstream:
            self._upstream.release()

    async def _receive(self, sent: Sent) -> Answer | None:
        """A stream's text goes out meanwhile. Any other body is left in `sent`."""
        upstream = sent.upstream
        if sent.body is None and streams(upstream):
            client = self._client or ClientStream(self._http, self._plan, self._services.settings)
            self._client = client
            await client.open(end_to_end(upstream.headers, REWRITTEN))
            return await StreamReader(self._plan, self._backends, sent, client).answer()
        if sent.body is None:
            body = await self._backends.read(upstream, self._profile)
            sent.body = self._protocol.decoder.trimmed(body, sent.edits)
        return await self._read(sent, sent.body) if self._plan.is_judged else None

    async def _answer_a_body(
        self, sent: Sent, body: bytes, answer: Answer | None
    ) -> web.StreamResponse:
        client, status = self._client, sent.upstream.status
        headers = end_to_end(sent.upstream.headers, REWRITTEN)
        as_sent = web.Response(status=status, headers=headers, body=body)
        if answer is None or is_backend_error(self._context, answer):
            if client and client.is_open:
                raise relayed((answer and answer.error) or error_in_body(status, body))
            if status == 200 and not answer and self._plan.is_judged:
                self._record.error = BACKENDS_ERROR
            return as_sent
        if client and status == 200 and not client.is_open:  # the backend does not stream
            client.stop()
            client = None
        settled = await self._settle(answer)
        if client and (client.is_open or isinstance(settled.conclusion, Deliver)):
            return await client.end(_last_bytes(client, _with_all_its_text(settled), answer))
        return self._plain(settled, as_sent, body, sent.edits)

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

    async def _end_the_stream(
        self, client: ClientStream, upstream: aiohttp.ClientResponse, answer: Answer
    ) -> web.StreamResponse:
        last = _last_bytes(client, await self._settle(answer), answer)
        client.stop()
        self._record.status = 200  # a client may leave as soon as it has the last event
        if not (upstream.closed or upstream.content.at_eof()):
            # The client need not wait for the backend to close, but we want the connection back.
            await client.write(last)
            last = b""
            with contextlib.suppress(*FAILURES):
                await asyncio.wait_for(upstream.content.readany(), 0.5)
        return await client.end(last)

    def _count(self, stall: Stall) -> None:
        self._services.telemetry.stalled(self._context.request.model, self._profile, stall)

    async def _settle(self, answer: Answer) -> Settled:
        record = self._record
        record.phase, record.response_id = "checking", record.response_id or answer.response_id
        steps = settle(self._context, answer := await self._forwarder.completed(answer))
        # A fault may have the whole request parsed, and a first call compiles its tool's schema.
        editor = self._plan.editor
        size = answer.size + (len(editor.body) + 8 * len(editor.raw_tools)) // offload.SKIM_DISCOUNT
        step = await offload.run(size, lambda: _advance(steps, None))
        while not isinstance(step, Settled):
            record.phase, began = "re-asking", record.seconds
            again = await self._reask(step)
            record.reask_seconds += record.seconds - began
            work = functools.partial(_advance, steps, again)
            step = await offload.run(size + (again.size if again else 0), work)
        self._note_the_stored_response(answer, step)
        context = self._context
        route = context.request.model, context.client.name, context.server_of(answer).name
        telemetry, settled = self._services.telemetry, step
        telemetry.record(route, context.allowed, self._profile, settled)
        if telemetry.wants_remedies and is_worth_trying(context, answer, settled):
            tried = await offload.run(size, lambda: remedies_for(context, answer, settled))
            telemetry.remedied(context.request.model, context.allowed, tried)
        return settled

    def _note_the_stored_response(self, answer: Answer, settled: Settled) -> None:
        """The client may build on the id that it was shown, which is not always the one to use."""
        shown = (self._client and self._client.encoder.stand_in_id) or answer.stored_as
        reasked = settled.conclusion.stored_as if isinstance(settled.conclusion, Deliver) else ""
        if shown and (stored := reasked or answer.stored_as) and stored != shown:
            self._services.backend_state.replace(self._profile, shown, stored)

    async def _reask(self, edits: Sequence[Edit]) -> Answer | None:
        answer: Answer | None
        try:
            sent = await self._forwarder.again(edits)
            if sent.body is None:
                async with sent.upstream:
                    answer = await StreamReader(self._plan, self._backends, sent).answer()
            else:
                answer = await self._read(sent, sent.body)
        except ApiError as error:
            log.warning("a re-ask failed: %s", error)
            return None
        if wait := sent.upstream.headers.get("Retry-After"):
            self._when_to_retry = {"Retry-After": wait}
        if answer is None or is_backend_error(self._context, answer):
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
                if _is_empty(self._context, replace(sent, body=bytes(copy)), answer):
                    self._count(Stall(rules.EMPTY_200))
                if answer and (answer.complete or upstream.content.at_eof()):
                    await self._settle(answer)

        def tap(data: bytes) -> None:
            is_late = self._record.seconds > self._services.settings.heartbeat
            if not copy and is_late and streams(upstream) and self._context.allows(rules.SILENCE):
                self._count(Stall(rules.SILENCE))
            if len(copy) <= MAX_HELD_BYTES:
                copy.extend(data)

        try:
            return await pump(self._http, upstream, headers, tap, sent.first)
        finally:
            # A client may leave as soon as it has the last event.
            await asyncio.shield(judge())


def _is_empty(context: TurnContext, sent: Sent, answer: Answer | None) -> bool:
    if sent.upstream.status != 200 or len(sent.body or b"") > offload.HEAVY:
        return False
    return is_an_empty_200(context, answer or as_blank(sent.body or b""))


def _is_a_reply(answer: Answer | None) -> bool:
    return answer is not None and not (answer.is_blank or answer.error)


def _with_all_its_text(settled: Settled) -> Settled:
    """For a plain reply that must go out as a stream, so that none of its text has."""
    if not isinstance(conclusion := settled.conclusion, Deliver):
        return settled
    whole = (structs.replace(d, text=d.reply.released + d.text) for d in conclusion.deliveries)
    return structs.replace(settled, conclusion=structs.replace(conclusion, deliveries=tuple(whole)))


def _last_bytes(client: ClientStream, settled: Settled, answer: Answer) -> bytes:
    conclusion, encoder = settled.conclusion, client.encoder
    if isinstance(conclusion, Deliver):
        return encoder.close(conclusion)
    if isinstance(conclusion, Fail):
        return encoder.fail(record_error(conclusion.error))
    current_request.get().error = BACKENDS_ERROR
    message = answer.error.message if answer.error else ""
    return encoder.relay_error(instead=ApiError(500, "upstream_error", message))


def _advance(steps: Asking[Settled], answer: Answer | None) -> Sequence[Edit] | Settled:
    try:
        return steps.send(answer)
    except StopIteration as stop:
        settled: Settled = stop.value
        return settled
