"""One request on one route, in its phases: send, read, settle, record, respond."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence

import aiohttp
from aiohttp import web

from proxy.model import rules
from proxy.model.edits import Edit
from proxy.model.errors import ApiError, BackendError
from proxy.model.events import Event
from proxy.model.reply import Answer, Reply
from proxy.model.settings import MAX_HELD_BYTES
from proxy.model.verdict import Deliver, Settled, Stall
from proxy.server import offload
from proxy.server.backend_state import ModelRecord, Services
from proxy.server.cut_prompts import CutWatch
from proxy.server.forwarder import Forwarder, Sent, Streaming, Whole
from proxy.server.inspection import Plan
from proxy.server.reader import Reader
from proxy.server.relay import OUTCOME, pump
from proxy.server.responder import Responder
from proxy.telemetry.requests import current_request
from proxy.turn.known.servers import is_parser_error
from proxy.turn.recover.reask import Asking
from proxy.turn.remedies import is_worth_trying, remedies_for
from proxy.turn.reply.delivery import unjudged
from proxy.turn.reply.stalls import is_an_empty_200
from proxy.turn.request import window
from proxy.turn.request.outbound import Sending
from proxy.turn.settle import is_backend_error, is_worth_stopping, settle
from proxy.upstream.backends import FAILURES, is_a_stream, salvage
from proxy.upstream.headers import REWRITTEN, end_to_end
from proxy.wire.decoder import error_in_body

log = logging.getLogger("toolmend")
# The SDKs send a request again after these statuses, twice. They do so after a 500 too, but that
# is seldom passing, and each try has then taken most of a minute.
_RETRIED_STATUSES = (408, 409, 429, 502, 503, 504)
_RETRY_PAUSES = (0.5, 1)  # in seconds, unless the backend asks for another
_LONGEST_PAUSE = 60


class Exchange:
    def __init__(
        self,
        http: web.BaseRequest,
        plan: Plan,
        services: Services,
        known: ModelRecord,
        responder: Responder,
    ) -> None:
        self._http, self._plan, self._services, self._responder = http, plan, services, responder
        self._context, self._profile = plan.context, plan.context.profile
        self._forwarder, self._record = (
            Forwarder(http, plan, services, known),
            current_request.get(),
        )
        self._cuts = CutWatch(http, plan, services.backends, known)
        self._retry_after: dict[str, str] = {}  # as the backend answered our last re-ask
        self._turns: list[tuple[Answer, Settled]] = []  # those that have been settled

    async def run(self) -> web.StreamResponse:
        try:
            await self._cuts.before_sending()
            return await (self._relay() if self._plan.is_only_relayed else self._respond())
        finally:
            self._forwarder.release()
            for answer, settled in self._turns:
                self._try_remedies_later(answer, settled)

    async def _respond(self) -> web.StreamResponse:
        """For a reply that is judged, or translated, or both."""
        if self._context.request.streamed:
            self._responder.start_heartbeats()
        sent, answer = await self._first_answer()
        match sent:
            case Streaming() if answer:
                return await self._end_the_stream(sent.upstream, answer)
            case Whole() if answer and not self._is_an_error(answer):
                settled = await self._settle(answer)
                return await self._responder.conclude(sent, answer, settled, self._retry_after)
        assert isinstance(sent, Whole)
        return await self._responder.pass_on(sent)

    async def _relay(self) -> web.StreamResponse:
        """For a reply that goes out as it comes. Under `observe`, a copy of it is judged after."""
        sent = await self._send("first")
        if isinstance(sent, Whole):
            response = await self._responder.pass_on(sent)
            if self._plan.is_judged and is_parser_error(sent.error):
                response.headers[OUTCOME] = "observed"
                await self._observe(sent)
            return response
        headers = end_to_end(sent.upstream.headers, REWRITTEN)
        if not self._plan.is_judged or sent.upstream.status != 200:
            return await pump(self._http, sent.upstream, headers, sent.first)
        headers[OUTCOME], copy = "observed", bytearray()

        def tap(data: bytes) -> None:
            copy.extend(data if len(copy) <= MAX_HELD_BYTES else b"")

        try:
            return await pump(self._http, sent.upstream, headers, sent.first, tap)
        finally:
            # A client may leave as soon as it has the last event, which cancels this task.
            if len(copy) <= MAX_HELD_BYTES:
                await asyncio.shield(self._observe(Whole(sent.upstream, sent.edits, bytes(copy))))

    async def _observe(self, sent: Whole) -> None:
        """Count what would have been done to a response that has gone out."""
        if (self._record.first_token_seconds or 0) > self._services.settings.heartbeat:
            self._count(Stall(rules.SILENCE))
        with contextlib.suppress(ApiError):
            answer = await self._read_whole(sent)
            if self._is_empty(sent, answer):
                self._count(Stall(rules.EMPTY_200))
            if answer and (answer.complete or sent.upstream.content.at_eof()):
                await self._cuts.after(answer)
                await self._settle(answer)

    async def _first_answer(self) -> tuple[Sent, Answer | None]:
        """Send the client's request and read the response. A stream's text goes out meanwhile."""
        sent = await self._send("first")
        answer, stalls = await self._read_for_the_client(sent), []
        if self._plan.is_judged and self._is_empty(sent, answer):
            sent = await self._send("after an empty reply")
            answer, stalls = await self._read_for_the_client(sent), [rules.EMPTY_200]
        stalls += [rules.SILENCE] if self._responder.has_bridged_a_silence else []
        stalls += [rules.HOLD_PROGRESS] if self._responder.tokens_shown else []
        for rule in stalls:
            self._count(
                Stall(rule, is_saved=bool(answer and not (answer.is_blank or answer.error)))
            )
        if answer:
            await self._cuts.after(answer)
        return sent, answer

    async def _send(self, sending: Sending) -> Sent:
        """Raises an ApiError if the backend says that the window is full, and an agent must be
        told."""
        sent = await self._forwarder.send(sending)
        for pause in _RETRY_PAUSES:
            if isinstance(sent, Streaming) or sent.error is None:
                break
            if overflow := await self._reworded(sent.error):
                raise overflow
            # A client that has had our status gets an error as an event, which no SDK retries.
            if not (self._responder.has_sent_its_status and _would_be_retried(sent)):
                break
            await asyncio.sleep(asked_pause(sent.upstream.headers) or pause)
            sent = await self._forwarder.send(sending)
        return sent

    def _reworded(self, error: BackendError) -> Awaitable[ApiError | None]:
        size = len(self._context.body) // 16
        return offload.run(size, lambda: window.reworded(self._context, error))

    async def _read_for_the_client(self, sent: Sent) -> Answer | None:
        if isinstance(sent, Whole):
            return await self._read_whole(sent)
        responder = self._responder
        responder.start_heartbeats()
        responder.encoder.expect(sent.edits)
        await responder.open(end_to_end(sent.upstream.headers, REWRITTEN))
        answer = await self._read_stream(sent, responder.encoder.write)
        if answer.error and (overflow := await self._reworded(answer.error)):
            raise overflow
        return answer

    async def _read_whole(self, sent: Whole) -> Answer | None:
        reader = Reader(self._plan.protocol, self._context, sent.edits)
        if is_a_stream(sent.upstream):
            return await offload.run(len(sent.body), lambda: reader.whole_stream(sent.body))
        status = sent.upstream.status
        return await offload.run(len(sent.body), lambda: reader.whole_body(status, sent.body))

    async def _read_stream(self, sent: Streaming, encode: Callable[[Event], bytes]) -> Answer:
        """Read to the stream's end, or to where it stalls.

        What `encode` gives goes to the client.
        """
        reader = Reader(self._plan.protocol, self._context, sent.edits)
        holder, pending, record = reader.holder, reader.decoder.pending, self._record
        read, write = sent.upstream.content.readany, self._responder.write
        record.sizes, data = lambda: (holder.received, holder.held), sent.first
        while not holder.done:
            try:
                data = data or await read()
            except FAILURES as error:
                if not ((data := salvage(sent.upstream)) or holder.has_finished):
                    raise self._services.backends.explain(error, self._profile) from None
            if not data:
                break
            if len(pending) > offload.HEAVY:
                events = await offload.run(len(pending), functools.partial(reader.feed, data))
            else:
                events = reader.feed(data)
            # Nearly every read is one token, for which a join would be wasted.
            if out := encode(events[0]) if len(events) == 1 else b"".join(map(encode, events)):
                await write(out)
            if record.phase == "waiting" and holder.received:
                record.response_id = reader.decoder.response_id
                record.phase, record.first_token_seconds = "streaming", record.seconds
            if holder.may_be_stalled and (stopped := await self._if_stalled(reader)):
                sent.upstream.close()  # which makes the server end the generation
                return stopped
            data = b""
        if out := b"".join(map(encode, reader.end())):
            await write(out)
        record.response_id = record.response_id or reader.decoder.response_id
        return await offload.run(holder.size, reader.answer)

    async def _if_stalled(self, reader: Reader) -> Answer | None:
        """The answer so far, if it is a runaway or a flood that is worth stopping."""
        holder, context = reader.holder, self._context
        holder.postpone_stall_check()
        if holder.done or holder.has_finished or not self._plan.is_judged:
            return None
        answer = await offload.run(holder.size, reader.answer_if_stopped)
        size = holder.received + len(context.body) // offload.SKIM_DISCOUNT
        return (
            answer if await offload.run(size, lambda: is_worth_stopping(context, answer)) else None
        )

    async def _end_the_stream(
        self, upstream: aiohttp.ClientResponse, answer: Answer
    ) -> web.StreamResponse:
        last = self._responder.last_events((await self._settle(answer)).conclusion, answer)
        self._record.status = 200  # a client may leave as soon as it has the last event
        if not (upstream.closed or upstream.content.at_eof()):
            # The client need not wait for the backend to close, but we want the connection back.
            await self._responder.write(last)
            last = b""
            with contextlib.suppress(*FAILURES):
                await asyncio.wait_for(upstream.content.readany(), 0.5)
        return await self._responder.end(last)

    async def _settle(self, answer: Answer) -> Settled:
        """Judge the answer, send the re-asks that it calls for, and record the turn."""
        record = self._record
        record.phase, record.response_id = "checking", record.response_id or answer.response_id
        if not self._plan.is_judged:
            return Settled(unjudged(answer), "clean")
        answer = await self._forwarder.completed(answer)
        steps, size = settle(self._context, answer), self._size_of_the_work(answer)
        step = await offload.run(size, lambda: _advance(steps, None))
        while not isinstance(step, Settled):
            record.phase, began = "re-asking", record.seconds
            try:
                again = await self._reask(step)
            except asyncio.CancelledError:  # the client has left, and the turn still counts
                self._note(answer, _without_more_answers(steps))
                raise
            finally:
                record.reask_seconds += record.seconds - began
            work = functools.partial(_advance, steps, again)
            step = await offload.run(size + (again.size if again else 0), work)
        self._note(answer, step)
        return step

    async def _reask(self, edits: Sequence[Edit]) -> Answer | None:
        try:
            sent = await self._forwarder.send_again(edits)
            if isinstance(sent, Whole):
                answer = await self._read_whole(sent)
            else:
                answer = await self._read_stream(sent, lambda _: b"")
        except ApiError as error:
            log.warning("a re-ask failed: %s", error)
            return None
        if wait := sent.upstream.headers.get("Retry-After"):
            self._retry_after = {"Retry-After": wait}
        if answer is None or is_backend_error(self._context, answer):
            log.warning(
                "a re-ask failed: the backend answered with status %d", sent.upstream.status
            )
        return answer and await self._forwarder.completed(answer)

    def _note(self, answer: Answer, settled: Settled) -> None:
        context, conclusion = self._context, settled.conclusion
        route = context.request.model, context.client.name, context.server_of(answer).name
        self._services.telemetry.record(route, context.allowed, self._profile, settled)
        self._turns.append((answer, settled))
        # The client may build on the id that it was shown, while the calls are in another response.
        shown = self._responder.encoder.stand_in_id or answer.stored_as
        stored = (isinstance(conclusion, Deliver) and conclusion.stored_as) or answer.stored_as
        if shown and stored and stored != shown:
            self._services.backend_state.replace(self._profile, shown, stored)

    def _try_remedies_later(self, answer: Answer, settled: Settled) -> None:
        """Find out which settings would have helped, in a task that the client does not wait
        for."""
        context, telemetry, tasks = (
            self._context,
            self._services.telemetry,
            self._services.afterwork,
        )
        if not (telemetry.wants_remedies and is_worth_trying(context, answer, settled)):
            return

        async def try_them() -> None:
            size = self._size_of_the_work(answer)
            tried = await offload.run(size, lambda: remedies_for(context, answer, settled))
            telemetry.remedied(context.request.model, context.allowed, tried)

        tasks.add(task := asyncio.create_task(try_them()))
        task.add_done_callback(tasks.discard)

    def _size_of_the_work(self, answer: Answer) -> int:
        """A fault may have the whole request parsed, and a first call compiles its tool's
        schema."""
        editor = self._plan.editor
        return answer.size + (len(editor.body) + 8 * len(editor.raw_tools)) // offload.SKIM_DISCOUNT

    def _is_an_error(self, answer: Answer) -> bool:
        """Whether the answer is an error that no re-ask of ours is for."""
        if self._plan.is_judged:
            return is_backend_error(self._context, answer)
        return answer.error is not None

    def _is_empty(self, sent: Sent, answer: Answer | None) -> bool:
        if sent.upstream.status != 200:
            return False
        if answer is None and isinstance(sent, Whole) and len(sent.body) <= offload.HEAVY:
            error = error_in_body(200, sent.body) if sent.body.strip() else None
            answer = Answer((Reply(),), error=error, is_blank=True)
        return answer is not None and is_an_empty_200(self._context, answer)

    def _count(self, stall: Stall) -> None:
        if self._context.allows(stall.rule):
            self._services.telemetry.stalled(self._context.request.model, self._profile, stall)


def _would_be_retried(sent: Whole) -> bool:
    status, advice = sent.upstream.status, sent.upstream.headers.get("x-should-retry")
    return status in _RETRIED_STATUSES and advice != "false"


def asked_pause(headers: Mapping[str, str]) -> int:
    """The seconds in a response's Retry-After, or 0 if it has none."""
    seconds = headers.get("Retry-After", "")
    return min(int(seconds), _LONGEST_PAUSE) if seconds.isdecimal() and len(seconds) < 9 else 0


def _advance(steps: Asking[Settled], answer: Answer | None) -> Sequence[Edit] | Settled:
    """Give the turn its latest answer. It returns the edits for a re-ask, or its end."""
    try:
        return steps.send(answer)
    except StopIteration as stop:
        settled: Settled = stop.value
        return settled


def _without_more_answers(steps: Asking[Settled]) -> Settled:
    while not isinstance(step := _advance(steps, None), Settled):
        pass
    return step
