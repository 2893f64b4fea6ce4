"""Error responses, in the shape of the route's protocol."""

import re

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.model.errors import ApiError
from proxy.model.profile import Profile
from proxy.model.settings import shown
from proxy.server.relay import pump
from proxy.wire import CHAT, MESSAGES, RESPONSES, protocol_at, rawjson
from proxy.wire.protocol import Protocol

OUTCOME = "x-toolmend-outcome"
_SHORT_BODY = 4096
_ABOUT_SOMETHING_ELSE = re.compile(rb"model|response with id|previous.response", re.IGNORECASE)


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
    protocol = protocol_at(http.path) if http.method == "POST" else None
    is_short = (upstream.content_length or 0) <= _SHORT_BODY and "Content-Encoding" not in headers
    if protocol not in (MESSAGES, RESPONSES) or upstream.status not in (404, 405) or not is_short:
        return await pump(http, upstream, headers)
    body = await upstream.content.read(_SHORT_BODY)
    if _ABOUT_SOMETHING_ELSE.search(body):
        return await pump(http, upstream, headers, first=body)
    # At a 404, Claude Code shows none of the message, and blames the model.
    text = (
        f"The backend at {shown(profile.upstream)} has no {http.path} (it answered "
        f"{upstream.status}), and toolmend does not translate between protocols. "
        "Upgrade the backend, or use a client that speaks Chat Completions."
    )
    raise ApiError(400, "protocol_unsupported", text)
