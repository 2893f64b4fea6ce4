"""Error responses, in the shape of the route's protocol."""

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.model.errors import ApiError, RelayedError
from proxy.model.profile import Profile
from proxy.server.relay import pump
from proxy.server.routes import Unserved, lacks_the_route
from proxy.telemetry.requests import BACKENDS_ERROR, current_request
from proxy.wire import CHAT, MESSAGES, RESPONSES, protocol_at, rawjson
from proxy.wire.decoder import error_in_body
from proxy.wire.protocol import Protocol

OUTCOME = "x-toolmend-outcome"
COUNT_TOKENS = "/messages/count_tokens"
_SHORT_BODY = 4096


def as_the_requests(error: ApiError) -> ApiError:
    """Note that the request in hand ends in this error, which then names that request."""
    record = current_request.get()
    if isinstance(error, RelayedError):
        record.error = BACKENDS_ERROR
        return error
    # Other messages may hold coaching, a name from the request, or a backend's words.
    record.error, record.reason = error.code, str(error) if error.status in (502, 504) else ""
    return ApiError(error.status, error.code, f"{error.message} (request {record.id})")


def error_response(error: ApiError, protocol: Protocol | None) -> web.Response:
    error = as_the_requests(error)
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
