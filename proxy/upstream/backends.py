"""What goes to a backend, and what its failures mean."""

import asyncio
import functools
import io
import socket
import ssl
from collections.abc import Awaitable
from contextvars import ContextVar
from typing import Any, cast

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from proxy.model.errors import ApiError, over_limit
from proxy.model.profile import Profile
from proxy.model.settings import MAX_HEADER_BYTES, MAX_HELD_BYTES, MIB, Settings, shown
from proxy.upstream.headers import with_credentials

FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
Payload = bytes | aiohttp.StreamReader | None
# The addresses to which the current request has opened a socket. It is empty if the request reused
# a connection.
_dialled: ContextVar[list[aiohttp.AddrInfoType]] = ContextVar("dialled")
_MAX_SECONDS_BETWEEN_LOOKS = 5


class Backends:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        trust: ssl.SSLContext | bool = True
        if settings.ca_file:
            trust = ssl.create_default_context()
            trust.load_verify_locations(settings.ca_file)
        self._idle_timeout = settings.idle_timeout or None
        connect = settings.connect_timeout or None
        self._pooled = _session(
            aiohttp.TCPConnector(limit=0, ssl=trust, socket_factory=_dial),
            aiohttp.ClientTimeout(connect=connect),
        )
        self._fresh = _session(
            aiohttp.TCPConnector(limit=0, ssl=trust, force_close=True),
            aiohttp.ClientTimeout(connect=connect, sock_read=self._idle_timeout),
        )

    async def send(
        self,
        profile: Profile,
        method: str,
        target: str,
        headers: CIMultiDict[str],
        body: Payload,
        *,
        decompress: bool,
    ) -> aiohttp.ClientResponse:
        """`target` is a path and query. Only the profile chooses the host."""
        url, headers = _url(profile.upstream, target), with_credentials(headers, profile)
        is_upload = isinstance(body, aiohttp.StreamReader)
        # aiohttp sets the length of a body that we hold. A wrong length from the client would make
        # the backend read the next request on the connection as part of this one. An upload keeps
        # its length, since it has a connection of its own.
        if "Content-Length" in headers and not is_upload:
            headers = CIMultiDict(headers)
            del headers["Content-Length"]

        def request(session: aiohttp.ClientSession) -> Awaitable[aiohttp.ClientResponse]:
            # In one piece, a big body would be copied twice while every other stream waits.
            data = io.BytesIO(body) if isinstance(body, bytes) and len(body) > MIB else body
            return session.request(
                method,
                url,
                headers=headers,
                data=data,
                allow_redirects=False,
                auto_decompress=decompress,
            )

        # An upload cannot be sent twice, so it never goes on a connection that may be stale.
        try:
            response = None if is_upload else await self._unless_stale(request(self._pooled))
            return response or await request(self._fresh)
        except FAILURES as error:
            raise self.explain(error, profile) from None

    async def _unless_stale(
        self, request: Awaitable[aiohttp.ClientResponse]
    ) -> aiohttp.ClientResponse | None:
        """None if the request went on a kept-alive connection that the backend had closed."""
        _dialled.set([])
        try:
            async with asyncio.timeout(self._idle_timeout):
                response = await request
        except FAILURES as error:
            if _dialled.get() or not _is_silent(error):
                raise
            return None
        if self._idle_timeout and not response.content.is_eof():
            SilenceWatch(response, self._idle_timeout)
        return response

    async def fetch(
        self, profile: Profile, path: str, headers: CIMultiDict[str], body: bytes | None = None
    ) -> tuple[int, bytes]:
        """Make a request of our own, and return its status and its body."""
        async with await self.ask(profile, path, headers, body) as response:
            return response.status, await self.read(response, profile)

    async def ask(
        self, profile: Profile, path: str, headers: CIMultiDict[str], body: bytes | None
    ) -> aiohttp.ClientResponse:
        """A request of our own: a GET, or a POST of JSON."""
        own = CIMultiDict(headers)
        own.update(
            {"User-Agent": "toolmend", **({"Content-Type": "application/json"} if body else {})}
        )
        return await self.send(profile, "POST" if body else "GET", path, own, body, decompress=True)

    async def read(self, response: aiohttp.ClientResponse, profile: Profile) -> bytes:
        pieces, size = [], 0
        try:
            while not response.content.at_eof():
                pieces.append(await response.content.readany())
                size += len(pieces[-1])
                if size > MAX_HELD_BYTES:
                    raise over_limit(f"it has more than {MAX_HELD_BYTES // MIB} MiB")
        except FAILURES as error:
            raise self.explain(error, profile) from None
        return b"".join(pieces)

    def explain(self, error: BaseException, profile: Profile) -> ApiError:
        """Our error for a failed connection. aiohttp's own text is not used, since it can hold the
        URL's password."""
        backend, settings = f"The backend at {shown(profile.upstream)}", self._settings
        if isinstance(error, aiohttp.ConnectionTimeoutError):
            text = f"did not accept a connection within {settings.connect_timeout:g} s"
            return ApiError(502, "upstream_unreachable", f"{backend} {text}.")
        if isinstance(error, TimeoutError):
            text = f"was silent for {settings.idle_timeout:g} s (--idle-timeout)"
            return ApiError(504, "upstream_timeout", f"{backend} {text}.")
        if isinstance(error, aiohttp.ClientSSLError):
            text = "failed TLS verification; for a private CA, use --ca-file"
            return ApiError(502, "upstream_tls", f"{backend} {text}.")
        if isinstance(error, aiohttp.ClientConnectorError):
            text = "cannot be reached. Is it running, and is --upstream right?"
            return ApiError(502, "upstream_unreachable", f"{backend} {text}")
        text = f"broke off its answer ({type(error).__name__})"
        return ApiError(502, "upstream_broken", f"{backend} {text}.")

    async def close(self) -> None:
        await self._pooled.close()
        await self._fresh.close()


def is_a_stream(response: aiohttp.ClientResponse) -> bool:
    kind = response.headers.get("Content-Type", "").lower()
    return response.status == 200 and ("event-stream" in kind or "ndjson" in kind)


def salvage(response: aiohttp.ClientResponse) -> bytes:
    """The bytes that arrived before a failure. aiohttp hides them until the failure is cleared."""
    failure = response.content.exception()
    if failure is None:
        return b""
    response.content.set_exception(cast(Any, None))
    data = response.content.read_nowait()
    response.content.set_exception(failure)
    return data


def _session(
    connector: aiohttp.TCPConnector, timeout: aiohttp.ClientTimeout
) -> aiohttp.ClientSession:
    """A session that adds no header or cookie of its own."""
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
        timeout=timeout,
        max_field_size=MAX_HEADER_BYTES,
    )


def _dial(address: aiohttp.AddrInfoType) -> socket.socket:
    """Open a socket, and note that. aiohttp's tracing could tell us too, but it slows every
    request."""
    _dialled.get().append(address)
    return socket.socket(*address[:3])


def _is_silent(error: BaseException) -> bool:
    """Whether the connection closed before any byte of a response, as a stale one does."""
    if isinstance(error, aiohttp.ServerDisconnectedError):
        # If a part of the response's head had come, `message` holds that part and is no string.
        return isinstance(error.message, str)
    if isinstance(error, aiohttp.ClientConnectorError):
        return False
    return isinstance(error, aiohttp.ClientOSError | ConnectionError)


@functools.lru_cache(maxsize=64)
def _url(root: URL, target: str) -> URL:
    path, _, query = target.partition("?")
    return URL.build(
        scheme=root.scheme,
        authority=root.raw_authority,
        path=f"{root.raw_path.rstrip('/')}/{path.removeprefix('/')}",
        query_string=query,
        encoded=True,
    )


class SilenceWatch:
    """After `seconds` without a byte, reading the response raises a TimeoutError.

    aiohttp's `sock_read` does the same, but sets a new timer for every token.
    """

    def __init__(self, response: aiohttp.ClientResponse, seconds: float) -> None:
        self._response, self._seconds = response, seconds
        self._loop = asyncio.get_running_loop()
        self._bytes, self._since = response.content.total_bytes, self._loop.time()
        self._timer = self._look_later()
        response.content.on_eof(self._stop)

    def _look(self) -> None:
        content, connection = self._response.content, self._response.connection
        if connection is None or connection.transport is None:
            return
        # While a slow client holds us up, it is we who do not listen.
        if content.total_bytes != self._bytes or not connection.transport.is_reading():
            self._bytes, self._since = content.total_bytes, self._loop.time()
        if self._loop.time() - self._since < self._seconds:
            self._timer = self._look_later()
        else:
            content.set_exception(TimeoutError())

    def _look_later(self) -> asyncio.TimerHandle:
        return self._loop.call_later(min(self._seconds / 4, _MAX_SECONDS_BETWEEN_LOOKS), self._look)

    def _stop(self) -> None:
        self._timer.cancel()
