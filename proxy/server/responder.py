"""The client's end of one request.

Until its stream is open, the client can be given a plain response or an error with a status.
After that, everything must be an event. A heartbeat may open the stream at any moment, so only
this class asks which of the two holds.
"""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Mapping

from aiohttp import web
from multidict import CIMultiDict

from proxy.model import rules
from proxy.model.errors import BUSY, ApiError, WindowFull, relayed
from proxy.model.reply import Answer
from proxy.model.settings import CHARS_PER_TOKEN, Settings
from proxy.model.verdict import Conclusion, Deliver, Fail, Settled
from proxy.server.forwarder import Whole
from proxy.server.inspection import Plan
from proxy.server.relay import OUTCOME, error_response, record_error
from proxy.telemetry.requests import BACKENDS_ERROR, current_request
from proxy.upstream.headers import REWRITTEN, end_to_end
from proxy.wire.decoder import error_in_body
from proxy.wire.encoder import ComposingEncoder, Encoder, with_all_its_text
from proxy.wire.translation import TRANSLATIONS
from proxy.wire.translation.chat_request import ChatRequest

log = logging.getLogger("toolmend")
_LONG_HOLD_BEATS, _BEATS_BETWEEN_LINES = 3, 6
_NO_RETRY = {"x-should-retry": "false"}  # an SDK's retries would multiply our re-asks


class Responder:
    """`plan` is that of the request as the client sent it."""

    def __init__(self, http: web.BaseRequest, plan: Plan, settings: Settings) -> None:
        self._http, self._plan, self._settings = http, plan, settings
        self._context, self._record = plan.context, current_request.get()
        self.encoder: Encoder = plan.protocol.encoder(plan.context.request.model)
        self._is_translated = False
        self._stream: web.StreamResponse | None = None
        self._loop = asyncio.get_running_loop()
        self._began = self._quiet_since = self._loop.time()
        self._timer: asyncio.TimerHandle | None = None
        self._beat: asyncio.Task[None] | None = None
        self._beats, self._beat_at = 0, 0.0
        self.has_bridged_a_silence = False
        self.tokens_shown = 0

    @property
    def has_sent_its_status(self) -> bool:
        return self._stream is not None

    def translate(self, request: ChatRequest) -> None:
        """From now on the reply comes in chat.

        A stream that is open goes on in the same encoder.
        """
        assert isinstance(self.encoder, ComposingEncoder)
        self.encoder = TRANSLATIONS[self._plan.protocol.name].reply(self.encoder, request)
        self._is_translated = True

    def start_heartbeats(self) -> None:
        self._timer = self._timer or self._loop.call_later(self._settings.heartbeat, self._tick)

    def stop_heartbeats(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._beat:
            self._beat.cancel()

    async def open(self, headers: CIMultiDict[str] | None = None) -> web.StreamResponse:
        if self._stream is None:
            self._stream = web.StreamResponse(
                headers=headers or {"Content-Type": self.encoder.content_type}
            )
            # Without this header, nginx would hold the text back.
            self._stream.headers.setdefault("X-Accel-Buffering", "no")
            self._record.stamp(self._stream.headers)
            await self._stream.prepare(self._http)
        return self._stream

    def write(self, data: bytes) -> Awaitable[None]:
        """The stream must be open. Every token passes here, so this spares it a coroutine."""
        self._quiet_since = self._loop.time()
        return self._http.writer.write(data)

    async def end(self, data: bytes) -> web.StreamResponse:
        self.stop_heartbeats()
        stream = await self.open()
        await stream.write_eof(data)
        return stream

    def last_events(self, conclusion: Conclusion, answer: Answer) -> bytes:
        """What ends the stream. Nothing may follow it, so the heartbeats stop."""
        self.stop_heartbeats()
        if isinstance(conclusion, Deliver):
            return self.encoder.close(conclusion)
        if isinstance(conclusion, Fail):
            return self.encoder.fail(record_error(conclusion.error))
        assert answer.error
        return self.encoder.relay_error(instead=record_error(relayed(answer.error)))

    async def fail(
        self, error: ApiError, headers: Mapping[str, str] | None = None
    ) -> web.StreamResponse:
        is_streamed = self._context.request.streamed
        way = error.in_a_stream if is_streamed and isinstance(error, WindowFull) else "by status"
        if way == "as a finished reply":
            return await self.end(self.encoder.ask_to_compact(record_error(error)))
        if self.has_sent_its_status or way == "as an event":
            return await self.end(self.encoder.fail(record_error(error)))
        return error_response(error, self._plan.protocol, headers)

    async def pass_on(self, sent: Whole) -> web.StreamResponse:
        """Give the client a response that holds no reply, as it came where that is possible."""
        status, headers = sent.upstream.status, end_to_end(sent.upstream.headers, REWRITTEN)
        self._record.error = BACKENDS_ERROR if status >= 400 or status == 200 else ""
        if self._stream is None and not self._is_translated:
            return web.Response(status=status, headers=headers, body=sent.body)
        return await self.fail(relayed(sent.error or error_in_body(status, sent.body)), headers)

    async def conclude(
        self, sent: Whole, answer: Answer, settled: Settled, retry_after: Mapping[str, str]
    ) -> web.StreamResponse:
        """End a turn whose first answer was no stream.

        `retry_after` is for a backend that is busy.
        """
        conclusion, status = settled.conclusion, sent.upstream.status
        if isinstance(conclusion, Deliver):
            # A backend that answered 200 without a stream would have done so without us too.
            if self.has_sent_its_status or (self._context.request.streamed and status != 200):
                return await self.end(self.last_events(with_all_its_text(conclusion), answer))
            response: web.StreamResponse = self._plain(sent, conclusion)
        elif isinstance(conclusion, Fail):
            is_busy = conclusion.error.status in BUSY
            response = await self.fail(conclusion.error, retry_after if is_busy else _NO_RETRY)
        else:
            response = await self.pass_on(sent)
            response.headers.update(_NO_RETRY)
        response.headers[OUTCOME] = settled.outcome
        return response

    def _plain(self, sent: Whole, conclusion: Deliver) -> web.Response:
        headers, body = end_to_end(sent.upstream.headers, REWRITTEN), sent.body
        is_a_reply = sent.upstream.status == 200
        if conclusion.report or sent.edits or self._is_translated or not is_a_reply:
            self.encoder.expect(sent.edits)
            body = self.encoder.whole(body if is_a_reply else None, conclusion)
        if self._is_translated:
            headers["Content-Type"] = "application/json"
        return web.Response(headers=headers, body=body)

    def _tick(self) -> None:
        """Send a heartbeat if one is due, and come back when the next may be.

        Opening the stream costs the client the backend's status, so that waits for `patience`.
        """
        every, now = self._settings.heartbeat, self._loop.time()
        if self.has_sent_its_status or self._record.phase != "waiting":
            due = max(self._quiet_since, self._beat_at) + every - now
        else:
            due = self._began + self._settings.patience - now
        if due < 0.01:
            due = every
            self._beat = self._beat or self._loop.create_task(self._heartbeat())
        self._timer = self._loop.call_later(min(due, every), self._tick)

    async def _heartbeat(self) -> None:
        phase, held = self._record.phase, self._record.sizes()[1] if self._record.sizes else 0
        is_our_wait = phase in ("checking", "re-asking") or bool(held)
        if is_our_wait or self._context.allows(rules.SILENCE):
            self.has_bridged_a_silence |= not is_our_wait
            self._log_a_long_hold(held if phase == "streaming" else 0)
            with contextlib.suppress(ConnectionError):
                await self.open()
                # An agent shows a block of text only once it is closed.
                pause = self.encoder.pause() if is_our_wait else b""
                await self._http.writer.write(
                    pause + self.encoder.heartbeat() + self._progress(held)
                )
        self._beat = None

    def _progress(self, held: int) -> bytes:
        context, more = self._context, held // CHARS_PER_TOKEN - self.tokens_shown
        if more <= 0 or not (context.client.shows_progress and context.allows(rules.HOLD_PROGRESS)):
            return b""
        self.tokens_shown += more
        return self.encoder.progress(more)

    def _log_a_long_hold(self, held: int) -> None:
        """Count this heartbeat. After several in a row, say now and then that a call is held."""
        self._beats = self._beats + 1 if self._beat_at > self._quiet_since else 1
        self._beat_at = self._loop.time()
        if held and self._beats % _BEATS_BETWEEN_LINES == _LONG_HOLD_BEATS:
            text = (
                "a call is still being written: %s characters are held, and no text came for %d s"
            )
            log.info(text, f"{held:,}", self._beat_at - self._quiet_since)
