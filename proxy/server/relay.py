"""Responses that hold no judged reply: the backend's own, passed on as they come, and errors."""

from collections.abc import Callable

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.model.errors import ApiError, RelayedError
from proxy.model.profile import Profile
from proxy.server.when_to_translate import Unserved, lacks_the_route
from proxy.telemetry.requests import BACKENDS_ERROR, current_request
from proxy.upstream.backends import FAILURES, salvage
from proxy.wire import CHAT, MESSAGES, RESPONSES, Protocol, protocol_at, rawjson
from proxy.wire.decoder import error_in_body
from proxy.wire.translation import Writer

OUTCOME = "x-toolmend-outcome"
COUNT_TOKENS = "/messages/count_tokens"
_SHORT_BODY = 4096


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


def record_error(error: ApiError) -> ApiError:
    """Note that the request in hand ends in this error, which then names that request."""
    record = current_request.get()
    if isinstance(error, RelayedError):
        record.error = BACKENDS_ERROR
        return error
    # Other messages may hold coaching, a name from the request, or a backend's words.
    record.error, record.reason = error.code, str(error) if error.status in (502, 504) else ""
    return ApiError(error.status, error.code, f"{error.message} (request {record.id})")


def error_response(error: ApiError, protocol: Protocol | None) -> web.Response:
    error = record_error(error)
    headers = {"WWW-Authenticate": 'Basic realm="toolmend"'} if error.status == 401 else None
    body = rawjson.dumps((protocol or CHAT).encoder.error(error))
    return web.Response(
        status=error.status, body=body, headers=headers, content_type="application/json"
    )


async def passed_on(
    http: web.BaseRequest,
    upstream: aiohttp.ClientResponse,
    headers: CIMultiDict[str],
    profile: Profile,
) -> web.StreamResponse:
    """The backend's response as it is, unless it shows that the backend lacks the protocol."""
    protocol = (
        protocol_at(http.path.removesuffix("/count_tokens")) if http.method == "POST" else None
    )
    is_short = (upstream.content_length or 0) <= _SHORT_BODY and "Content-Encoding" not in headers
    if protocol not in (MESSAGES, RESPONSES) or upstream.status not in (404, 405) or not is_short:
        return await pump(http, upstream, headers)
    body = await upstream.content.read(_SHORT_BODY)
    if protocol and lacks_the_route(protocol.name, error_in_body(upstream.status, body)):
        raise Unserved(profile, http.path, "the route")
    return await pump(http, upstream, headers, first=body)
