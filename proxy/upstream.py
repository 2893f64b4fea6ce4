"""What goes to a backend, and what its failures mean."""

import functools

import aiohttp
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from proxy.connections import Connections
from proxy.errors import ApiError, over_limit
from proxy.profiles import Profile
from proxy.settings import MAX_HELD_BYTES, MIB, Settings, shown

FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
_HOP_BY_HOP = frozenset(
    ("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "host", "expect")
) | {"proxy-authenticate", "proxy-authorization", "proxy-connection"}
# For a body that we read and may rewrite.
REWRITTEN = _HOP_BY_HOP | {"content-length", "content-encoding", "accept-encoding", "etag"}


def end_to_end(
    headers: CIMultiDictProxy[str], drop: frozenset[str] = _HOP_BY_HOP
) -> CIMultiDict[str]:
    kept = headers.copy()
    for name in drop:
        if name in kept:
            del kept[name]
    for value in headers.getall("Connection", ()):
        for name in value.split(","):
            kept.popall(name.strip(), None)
    return kept


class Upstreams:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._connections = settings, Connections(settings)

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
        try:
            return await self._connections.request(method, url, headers, body, decompress)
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
        await self._connections.close()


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
