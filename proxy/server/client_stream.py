"""The client's end of a stream: its writes, and heartbeats between them."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable

from aiohttp import web
from multidict import CIMultiDict

from proxy.model import rules
from proxy.model.settings import CHARS_PER_TOKEN, Settings
from proxy.server.inspection import Plan
from proxy.server.reader import encoder_for
from proxy.telemetry.requests import current_request

log = logging.getLogger("toolmend")
_LONG_HOLD_BEATS, _BEATS_BETWEEN_LINES = 3, 6


class ClientStream:
    """Until it `is_open`, an error can still go out with its own status."""

    def __init__(self, http: web.BaseRequest, plan: Plan, settings: Settings) -> None:
        self.encoder = encoder_for(plan.protocol, plan.context, plan.writer)
        self.response = web.StreamResponse()
        self.is_in_use = False  # another thread has the encoder
        self.has_bridged_a_silence = False
        self._http, self._settings, self._record = http, settings, current_request.get()
        self._bridges_silence = plan.context.allows(rules.SILENCE)
        context = plan.context
        self._shows_progress = context.client.shows_progress and context.allows(rules.HOLD_PROGRESS)
        self.tokens_shown = 0
        self._loop = asyncio.get_running_loop()
        self._began = self._quiet_since = self._loop.time()
        self._beats, self._beat_at = 0, 0.0
        self._timer = self._loop.call_later(settings.heartbeat, self._tick)
        self._beat: asyncio.Task[None] | None = None

    @property
    def is_open(self) -> bool:
        return self.response.prepared

    async def open(self, headers: CIMultiDict[str] | None = None) -> None:
        if not self.is_open:
            self.response.headers.extend(headers or {"Content-Type": self.encoder.content_type})
            # Or nginx would hold the text back.
            self.response.headers.setdefault("X-Accel-Buffering", "no")
            self._record.stamp(self.response.headers)
            await self.response.prepare(self._http)

    def write(self, data: bytes) -> Awaitable[None]:
        """It must be open. This is the path of every token, so it is no coroutine."""
        self._quiet_since = self._loop.time()
        return self._http.writer.write(data)

    async def end(self, data: bytes) -> web.StreamResponse:
        self.stop()
        await self.open()
        await self.response.write_eof(data)
        return self.response

    def stop(self) -> None:
        self._timer.cancel()
        if self._beat:
            self._beat.cancel()

    def _tick(self) -> None:
        every, now = self._settings.heartbeat, self._loop.time()
        if self.is_open or self._record.phase != "waiting":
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
        if not self.is_in_use and (is_our_wait or self._bridges_silence):
            self.has_bridged_a_silence |= not is_our_wait
            self._count_a_beat(held if phase == "streaming" else 0)
            with contextlib.suppress(ConnectionError):
                await self.open()
                # An agent shows a block of text only once it is closed.
                pause = self.encoder.pause() if is_our_wait else b""
                await self._http.writer.write(
                    pause + self.encoder.heartbeat() + self._progress(held)
                )
        self._beat = None

    def _progress(self, held: int) -> bytes:
        more = held // CHARS_PER_TOKEN - self.tokens_shown
        if not self._shows_progress or more <= 0:
            return b""
        self.tokens_shown += more
        return self.encoder.progress(more)

    def _count_a_beat(self, held: int) -> None:
        self._beats = self._beats + 1 if self._beat_at > self._quiet_since else 1
        self._beat_at = self._loop.time()
        if held and self._beats % _BEATS_BETWEEN_LINES == _LONG_HOLD_BEATS:
            text = (
                "a call is still being written: %s characters are held, and no text came for %d s"
            )
            log.info(text, f"{held:,}", self._beat_at - self._quiet_since)
