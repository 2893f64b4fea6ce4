"""Reading a request's body, within the limit."""

import asyncio
import zlib
from dataclasses import dataclass

from aiohttp import StreamReader, web

from proxy.model.errors import ApiError
from proxy.model.settings import MIB
from proxy.server import offload

_SMALL_BODY = 256 << 10  # read whole, so that it can go on a kept-alive connection
_PLAIN = ("", "identity")
_ZLIB = ("gzip", "x-gzip", "deflate")


@dataclass(slots=True)
class RequestBody:
    sent: bytes
    plain: bytes


def is_readable(http: web.BaseRequest) -> bool:
    return _encoding(http) in _PLAIN + _ZLIB


async def read_body(http: web.BaseRequest, limit: int) -> RequestBody:
    if not is_readable(http):
        text = (
            "A profile's `tools` must be enforced, so send the body plain, or with gzip or deflate."
        )
        raise ApiError(415, "unsupported_encoding", text)
    _check_size(http.content_length or 0, limit)
    _accept(http)
    pieces, size = [], 0
    while not http.content.at_eof():
        pieces.append(await http.content.readany())
        size += len(pieces[-1])
        _check_size(size, limit)
    sent = await offload.run(size // offload.SKIM_DISCOUNT, lambda: b"".join(pieces))
    if _encoding(http) in _PLAIN:
        return RequestBody(sent, sent)
    plain = await asyncio.to_thread(_inflate, sent, limit + 1)
    _check_size(len(plain), limit)
    return RequestBody(sent, plain)


async def upload(http: web.BaseRequest) -> bytes | StreamReader | None:
    """The body of a request that is only relayed. A big one streams, at any size."""
    if not http.body_exists:
        return None
    _accept(http)
    is_small = (http.content_length or _SMALL_BODY) < _SMALL_BODY
    return await http.content.read() if is_small else http.content


def _encoding(http: web.BaseRequest) -> str:
    return http.headers.get("Content-Encoding", "").lower()


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        text = f"The request body is over {limit / MIB:g} MiB (--max-body)."
        raise ApiError(413, "request_too_large", text)


def _inflate(data: bytes, most: int) -> bytes:
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, most)
    except zlib.error:
        text = "The body does not match its Content-Encoding."
        raise ApiError(400, "invalid_encoding", text) from None


def _accept(http: web.BaseRequest) -> None:
    if http.headers.get("Expect", "").lower() == "100-continue" and http.transport:
        http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
