"""Passing a response on as it comes."""

from collections.abc import Callable

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.telemetry.requests import current_request
from proxy.upstream.backends import FAILURES, salvage
from proxy.wire.translation import Writer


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
    record, is_a_stream = current_request.get(), streams(upstream)
    record.stamp(response.headers)
    await response.prepare(request)
    record.phase, record.status = "relaying", upstream.status
    if first:
        await response.write(writer.feed(first) if writer else first)
    while True:
        try:
            data = await upstream.content.readany()
        except FAILURES as error:
            record.error, record.reason = "upstream_broken", type(error).__name__
            rest = salvage(upstream)
            await response.write(writer.feed(rest) + writer.end() if writer else rest)
            # Closing without the last chunk tells the client that the body is incomplete.
            if request.transport:
                request.transport.close()
            return response
        if not data:
            await response.write(writer.end() if writer else b"")
            return response
        if is_a_stream and record.first_token_seconds is None:
            record.first_token_seconds = record.seconds
        if tap:
            tap(data)
        await response.write(writer.feed(data) if writer else data)
