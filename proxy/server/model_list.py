"""One list of models, from several backends."""

import asyncio
import logging

from aiohttp import web
from multidict import CIMultiDict

from proxy.model.errors import ApiError
from proxy.model.profile import Profile, Profiles
from proxy.model.settings import shown
from proxy.upstream.backends import Backends
from proxy.upstream.listings import entries_in
from proxy.wire import rawjson
from repair.internal import Json

log = logging.getLogger("toolmend")
_LISTING_SECONDS = 5


async def list_models(
    target: str, headers: CIMultiDict[str], backends: Backends, profiles: Profiles
) -> web.Response:
    """One backend that is down does not fail the list.

    The client's request, with its key, is for the default backend. The others get one of our own.
    """
    asked, own_headers = profiles.one_for_each_backend, CIMultiDict({"User-Agent": "toolmend"})
    results = await asyncio.gather(
        _models(target, headers, backends, asked[0]),
        *(_models("/v1/models", own_headers, backends, each) for each in asked[1:]),
    )
    errors = [result for result in results if isinstance(result, ApiError)]
    if len(errors) == len(results):
        raise errors[0]
    for error in errors:
        log.warning("left out of the model list: %s", error)
    merged: dict[str, Json] = {}
    for profile, result in zip(asked, results, strict=True):
        for model in result if isinstance(result, list) else ():
            is_routed_here = profiles.for_model(model["id"]).upstream == profile.upstream
            if is_routed_here or model["id"] not in merged:
                merged[model["id"]] = model
    for alias, model in profiles.aliases.items():
        merged.setdefault(alias, {"object": "model", **merged.get(model, {}), "id": alias})
    body = rawjson.dumps({"object": "list", "data": list(merged.values())})
    return web.Response(body=body, content_type="application/json")


async def _models(
    target: str, headers: CIMultiDict[str], backends: Backends, profile: Profile
) -> list[Json] | ApiError:
    try:
        async with asyncio.timeout(_LISTING_SECONDS):
            response = await backends.send(profile, "GET", target, headers, None, decompress=True)
            async with response:
                entries = entries_in(await backends.read(response, profile))
    except ApiError as error:
        return error
    except TimeoutError:
        entries = None
    if entries is None:
        text = f"The backend at {shown(profile.upstream)} gave no list of models."
        return ApiError(502, "upstream_broken", text)
    return entries
