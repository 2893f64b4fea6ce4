"""The client side: connections to backends, and what their failures mean."""

import asyncio
import functools
import ssl
from collections.abc import Mapping

import aiohttp
from aiohttp.client_proto import ResponseHandler
from multidict import CIMultiDict
from yarl import URL

from proxy.errors import ApiError, over_limit
from proxy.profiles import Profile
from proxy.settings import MAX_HELD_BYTES, MIB, Settings, shown

FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError)
_HOP_BY_HOP = frozenset(
    ("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "host", "expect")
) | {"proxy-authenticate", "proxy-authorization", "proxy-connection"}
# For a body that we read and may rewrite.
REWRITTEN = _HOP_BY_HOP | {"content-length", "content-encoding", "accept-encoding", "etag"}
_DROPPED = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionError)


def end_to_end(headers: Mapping[str, str], drop: frozenset[str] = _HOP_BY_HOP) -> CIMultiDict[str]:
    if (named := headers.get("Connection", "keep-alive").lower()) != "keep-alive":
        drop = drop | {name.strip() for name in named.split(",")}
    return CIMultiDict([pair for pair in headers.items() if pair[0].lower() not in drop])


class _Stale(aiohttp.ClientConnectionError):
    """A kept-alive connection closed before any byte of the response came."""


class _Connection(ResponseHandler):
    """aiohttp does not tell whether a failed connection was reused, or had begun to answer."""

    _requests = 0
    _heard = False

    def set_response_params(self, **params: object) -> None:
        self._requests, self._heard = self._requests + 1, False
        super().set_response_params(**params)  # type: ignore[arg-type]

    def data_received(self, data: bytes) -> None:
        self._heard = True
        ResponseHandler.data_received(self, data)

    def set_exception(self, exc: BaseException, *cause: BaseException) -> None:
        stale = self._requests > 1 and not self._heard and isinstance(exc, _DROPPED)
        super().set_exception(_Stale() if stale else exc, *cause)


class Upstreams:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pooled, self._fresh = self._session(False), self._session(True)

    def _session(self, force_close: bool) -> aiohttp.ClientSession:
        settings = self._settings
        trust: ssl.SSLContext | bool = True
        if settings.ca_file:
            trust = ssl.create_default_context()
            trust.load_verify_locations(settings.ca_file)
        connector = aiohttp.TCPConnector(limit=0, force_close=force_close, ssl=trust)
        loop = asyncio.get_running_loop()
        connector._factory = functools.partial(_Connection, loop=loop)  # type: ignore[assignment]
        return aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            timeout=aiohttp.ClientTimeout(
                connect=settings.connect_timeout or None, sock_read=settings.idle_timeout or None
            ),
            read_bufsize=1 << 16,
        )

    async def send(
        self,
        profile: Profile,
        method: str,
        target: str,
        headers: CIMultiDict[str],
        body: bytes | aiohttp.StreamReader | None,
        *,
        decompress: bool,
    ) -> aiohttp.ClientResponse:
        """`target` is a path and query. Only the profile chooses the host."""
        url = _url(profile.upstream, target)
        if profile.api_key or profile.upstream.user:
            headers.popall("Authorization", None)
            if headers.popall("x-api-key", None) and profile.api_key:
                headers["x-api-key"] = profile.api_key
        if profile.api_key and not profile.upstream.user:
            headers["Authorization"] = f"Bearer {profile.api_key}"
        # An upload cannot be sent twice, so it never goes on a connection that may be stale.
        session = self._fresh if isinstance(body, aiohttp.StreamReader) else self._pooled
        while True:
            try:
                return await session.request(
                    method,
                    url,
                    headers=headers,
                    data=body,
                    allow_redirects=False,
                    auto_decompress=decompress,
                )
            except _Stale:
                session = self._fresh
            except FAILURES as error:
                raise self.explain(error, profile) from None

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
        """Built from the error's kind: its own text can hold the URL's query or password."""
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
