"""Passing a response on as it comes."""

import logging
from collections.abc import Callable

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.telemetry.requests import current_request
from proxy.upstream.backends import FAILURES, salvage
from proxy.wire.translation import Writer

log = logging.getLogger("toolmend")


def streams(upstream: aiohttp.ClientResponse) -> bool:
    kind = upstream.headers.get("Content-Type", "").lower()
    return upstream.status == 200 and ("event-stream" in kind or "ndjson" in kind)


async def pump(
    request: web.BaseRequest,
    upstream: aiohttp.ClientResponse,
    headers: CIMultiDict[str],
    tap: Callable[[bytes], None] | None = None,
    first: bytes = b"",
    writer: Writer | None = None,
) -> web.StreamResponse:
    """Each write waits for the client, so a slow reader slows the backend and fills no buffer.

    `first` is what has been read of the body already. A `writer` translates it.
    """
    response = web.StreamResponse(status=upstream.status, reason=upstream.reason, headers=headers)
    await response.prepare(request)
    current_request.get().phase = "relaying"
    if first:
        await response.write(writer.feed(first) if writer else first)
    while True:
        try:
            data = await upstream.content.readany()
        except FAILURES as error:
            log.warning("the backend broke off a relayed response (%s)", type(error).__name__)
            rest = salvage(upstream)
            await response.write(writer.feed(rest) + writer.end() if writer else rest)
            # Closing without the last chunk tells the client that the body is incomplete.
            if request.transport:
                request.transport.close()
            return response
        if not data:
            await response.write(writer.end() if writer else b"")
            return response
        if tap:
            tap(data)
        await response.write(writer.feed(data) if writer else data)
