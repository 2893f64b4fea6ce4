"""Passing a response on as it comes, and merging the model lists of several backends."""

import asyncio
import logging
from collections.abc import Callable

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy import rawjson
from proxy.connections import salvage
from proxy.errors import ApiError
from proxy.profiles import Profile, Profiles
from proxy.upstream import FAILURES, REWRITTEN, Upstreams, end_to_end
from repair.values import Json

log = logging.getLogger("toolmend")
_LISTING_SECONDS = 5


async def pump(
    request: web.BaseRequest,
    upstream: aiohttp.ClientResponse,
    headers: CIMultiDict[str],
    tap: Callable[[bytes], None] | None = None,
) -> web.StreamResponse:
    """Each write waits for the client, so a slow reader slows the backend and fills no buffer."""
    response = web.StreamResponse(status=upstream.status, reason=upstream.reason, headers=headers)
    await response.prepare(request)
    while True:
        try:
            data = await upstream.content.readany()
        except FAILURES as error:
            log.warning("the backend broke off a relayed response (%s)", type(error).__name__)
            await response.write(salvage(upstream))
            # Closing without the last chunk tells the client that the body is incomplete.
            if request.transport:
                request.transport.close()
            return response
        if not data:
            return response
        if tap:
            tap(data)
        await response.write(data)


async def list_models(
    request: web.BaseRequest, upstreams: Upstreams, profiles: Profiles
) -> web.Response:
    """Every backend's models. One backend that is down does not fail the list."""
    backends: dict[object, Profile] = {}
    for profile in (profiles.defaults, *profiles.by_pattern.values()):
        backends.setdefault(profile.upstream, profile)

    async def models(profile: Profile) -> list[Json] | ApiError:
        headers = end_to_end(request.headers, REWRITTEN)
        target = request.rel_url.raw_path_qs
        try:
            async with asyncio.timeout(_LISTING_SECONDS):
                upstream = await upstreams.send(
                    profile, "GET", target, headers, None, decompress=True
                )
                async with upstream:
                    listed = rawjson.loads(await upstreams.read(upstream, profile))["data"]
            return [model for model in listed if isinstance(model["id"], str)]
        except ApiError as error:
            return error
        except (TimeoutError, *rawjson.UNREADABLE) as error:
            return upstreams.explain(aiohttp.ClientPayloadError(str(type(error))), profile)

    results = dict(
        zip(backends, await asyncio.gather(*map(models, backends.values())), strict=True)
    )
    errors = [result for result in results.values() if isinstance(result, ApiError)]
    if len(errors) == len(results):
        raise errors[0]
    for error in errors:
        log.warning("left out of the model list: %s", error)
    merged: dict[str, Json] = {}
    for backend, result in results.items():
        for model in result if isinstance(result, list) else ():
            if model["id"] not in merged or profiles.for_model(model["id"]).upstream == backend:
                merged[model["id"]] = model
    body = rawjson.dumps({"object": "list", "data": list(merged.values())})
    return web.Response(body=body, content_type="application/json")
