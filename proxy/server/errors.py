"""Error responses, in the shape of the route's protocol."""

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.model.errors import ApiError
from proxy.model.profile import Profile
from proxy.server.relay import pump
from proxy.server.routes import Unserved, lacks_the_route
from proxy.wire import CHAT, MESSAGES, RESPONSES, protocol_at, rawjson
from proxy.wire.decoder import error_in_body
from proxy.wire.protocol import Protocol

OUTCOME = "x-toolmend-outcome"
COUNT_TOKENS = "/messages/count_tokens"
_SHORT_BODY = 4096


def error_response(error: ApiError, protocol: Protocol | None) -> web.Response:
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
