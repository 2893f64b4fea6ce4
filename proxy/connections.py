"""HTTP to a backend, one level below aiohttp's ClientSession.

A session adds cookies, redirects and retries of its own. A proxy wants none of them, and they cost
a tenth of a turn's CPU. This is the only file that leans on aiohttp's internals.
"""

import asyncio
import functools
import io
import ssl

import aiohttp
from aiohttp.client_proto import ResponseHandler
from multidict import CIMultiDict, istr
from yarl import URL

from proxy.settings import MIB, Settings

_NO_DEFAULTS = frozenset(map(istr, ("Accept", "Accept-Encoding", "Content-Type", "User-Agent")))
_DROPPED = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionError)


class _Protocol(ResponseHandler):
    used = False
    heard = False  # some byte of the present response has come
    _active_at = 0.0

    def data_received(self, data: bytes) -> None:
        self.heard = True
        ResponseHandler.data_received(self, data)

    def _reschedule_timeout(self) -> None:
        # aiohttp would make a new timer for every token. We let the old one run, and look then.
        self._active_at = self._loop.time()
        if self._read_timeout_handle is None:
            super()._reschedule_timeout()

    def _on_read_timeout(self) -> None:
        left = self._active_at + (self._read_timeout or 0) - self._loop.time()
        if left > 0:
            self._read_timeout_handle = self._loop.call_later(left, self._on_read_timeout)
        else:
            super()._on_read_timeout()


class Connections:
    def __init__(self, settings: Settings) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle = settings.idle_timeout or None
        self._timeout = aiohttp.ClientTimeout(connect=settings.connect_timeout or None)
        trust: ssl.SSLContext | bool = True
        if settings.ca_file:
            trust = ssl.create_default_context()
            trust.load_verify_locations(settings.ca_file)
        self._pooled = aiohttp.TCPConnector(limit=0, ssl=trust)
        self._fresh = aiohttp.TCPConnector(limit=0, ssl=trust, force_close=True)
        factory = functools.partial(_Protocol, loop=self._loop)
        self._pooled._factory = self._fresh._factory = factory  # type: ignore[assignment]

    async def request(
        self,
        method: str,
        url: URL,
        headers: CIMultiDict[str],
        body: bytes | aiohttp.StreamReader | None,
        decompress: bool,
    ) -> aiohttp.ClientResponse:
        """If a kept-alive connection closes before any byte of a response, try a new one."""
        # An upload cannot be sent twice, so it never goes on a connection that may be stale.
        connector = self._fresh if isinstance(body, aiohttp.StreamReader) else self._pooled
        while True:
            # In one piece, a big body would be copied twice while every other stream waits.
            data = io.BytesIO(body) if isinstance(body, bytes) and len(body) > MIB else body
            request = aiohttp.ClientRequest(
                method,
                url,
                headers=headers,
                data=data,
                skip_auto_headers=_NO_DEFAULTS,
                loop=self._loop,
            )
            try:
                connection = await connector.connect(request, [], self._timeout)
            except TimeoutError:
                raise aiohttp.ConnectionTimeoutError from None
            protocol = connection.protocol
            assert isinstance(protocol, _Protocol)
            reused, protocol.used, protocol.heard = protocol.used, True, False
            protocol.set_response_params(
                skip_payload=method == "HEAD",
                read_until_eof=True,
                auto_decompress=decompress,
                read_timeout=self._idle,
                read_bufsize=1 << 16,
            )
            response = None
            try:
                response = await request.send(connection)
                return await response.start(connection)
            except BaseException as error:
                if response:
                    response.close()
                connection.close()
                if not reused or protocol.heard or not isinstance(error, _DROPPED):
                    raise
            connector = self._fresh

    async def close(self) -> None:
        await self._pooled.close()
        await self._fresh.close()


def salvage(response: aiohttp.ClientResponse) -> bytes:
    """What arrived before a failure. aiohttp raises without handing it over."""
    return response.content._read_nowait(-1)
