"""Responses that hold no judged reply: the backend's own, passed on as they come, and errors."""

from collections.abc import Callable, Mapping

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.model.errors import ApiError, RelayedError
from proxy.telemetry.requests import BACKENDS_ERROR, current_request
from proxy.upstream.backends import FAILURES, is_a_stream, salvage
from proxy.wire import CHAT, Protocol, rawjson

OUTCOME = "x-toolmend-outcome"


async def pump(
    request: web.BaseRequest,
    upstream: aiohttp.ClientResponse,
    headers: CIMultiDict[str],
    first: bytes = b"",
    tap: Callable[[bytes], None] | None = None,
) -> web.StreamResponse:
    """Pass a response on as it comes. `first` has been read of it already, and `tap` sees it all.

    Each write waits for the client, so a slow client slows the backend and fills no buffer.
    """
    response = web.StreamResponse(status=upstream.status, reason=upstream.reason, headers=headers)
    record, received = current_request.get(), 0
    record.stamp(response.headers)
    await response.prepare(request)
    record.phase, record.status, record.sizes = "relaying", upstream.status, lambda: (received, 0)
    try:
        data = first or await upstream.content.readany()
        record.first_token_seconds = record.seconds if data and is_a_stream(upstream) else None
        while data:
            received += len(data)
            if tap:
                tap(data)
            await response.write(data)
            data = await upstream.content.readany()
    except FAILURES as error:
        if upstream.content.exception() is None:  # it was the client's connection that failed
            raise
        record.error, record.reason = "upstream_broken", type(error).__name__
        await response.write(salvage(upstream))
        # Closing without the last chunk tells the client that the body is incomplete.
        if request.transport:
            request.transport.close()
    return response


def record_error(error: ApiError) -> ApiError:
    """Note that the current request ends in this error. One of ours gets the request's id."""
    record = current_request.get()
    if isinstance(error, RelayedError):
        record.error = BACKENDS_ERROR
        return error
    # Only the messages of a 502 or a 504 are logged. Others may hold coaching, a name from the
    # request, or the backend's words.
    record.error, record.reason = error.code, str(error) if error.status in (502, 504) else ""
    return ApiError(error.status, error.code, f"{error.message} (request {record.id})")


def error_response(
    error: ApiError, protocol: Protocol | None, headers: Mapping[str, str] | None = None
) -> web.Response:
    body = rawjson.dumps((protocol or CHAT).encoder("").error(record_error(error)))
    response = web.Response(status=error.status, body=body, headers=headers)
    response.headers["Content-Type"] = "application/json"
    if error.status == 401 and not isinstance(error, RelayedError):
        response.headers["WWW-Authenticate"] = 'Basic realm="toolmend"'
    return response
