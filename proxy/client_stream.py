"""The client's end of a stream: its writes, and heartbeats between them."""

import asyncio
import contextlib
from collections.abc import Awaitable

from aiohttp import web
from multidict import CIMultiDict

from proxy.protocols.stream import Stream


class ClientStream:
    """Until `response` is prepared, an error can still go out with its own status."""

    def __init__(
        self, request: web.BaseRequest, headers: CIMultiDict[str], stream: Stream, every: float
    ) -> None:
        self.response = web.StreamResponse(headers=headers)
        self.waiting = False  # for a re-ask
        self.busy = False  # another thread is using `stream`
        self._request, self._stream, self._every = request, stream, every
        self._loop = asyncio.get_running_loop()
        self._quiet_since = self._loop.time()
        self._timer = self._loop.call_later(every, self._tick)
        self._beat: asyncio.Task[None] | None = None

    def write(self, data: bytes) -> Awaitable[None]:
        """The response must be prepared. This is the path of every token, so it is no coroutine."""
        self._quiet_since = self._loop.time()
        return self._request.writer.write(data)

    def stop(self) -> None:
        self._timer.cancel()
        if self._beat:
            self._beat.cancel()

    def _tick(self) -> None:
        due = self._quiet_since + self._every - self._loop.time()
        if due < 0.01:
            due = self._every
            self._beat = self._beat or self._loop.create_task(self._heartbeat())
        self._timer = self._loop.call_later(due, self._tick)

    async def _heartbeat(self) -> None:
        if not self.busy and (self.waiting or self._stream.holding):
            with contextlib.suppress(ConnectionError):
                await self.response.prepare(self._request)
                await self.write(self._stream.heartbeat())
        self._beat = None
