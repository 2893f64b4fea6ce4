"""The routes that we answer ourselves: those under /_toolmend/, and a merged list of models."""

import asyncio
import heapq
import logging
import os
import sqlite3
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files

from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from proxy.config.environment import default_store
from proxy.config.profile_file import ProfileFile
from proxy.model import Json
from proxy.model.errors import ApiError
from proxy.model.profile import Profile, Profiles
from proxy.model.settings import Settings, shown
from proxy.server.access import Access
from proxy.telemetry import figures, queries
from proxy.telemetry.advice import advice_for
from proxy.telemetry.recorder import Telemetry
from proxy.telemetry.requests import OWN_PREFIX
from proxy.upstream.backends import Backends
from proxy.upstream.discovery import entries_in
from proxy.wire import rawjson

_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # The page may load only our own files, and its scripts may not turn a string into markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_RECENT = 50
log = logging.getLogger("toolmend")
_LISTING_SECONDS = 5


def is_ours(path: str) -> bool:
    return f"{path}/".startswith(OWN_PREFIX)


async def handle(
    http: web.BaseRequest,
    access: Access,
    telemetry: Telemetry,
    settings: Settings,
    profiles: ProfileFile,
) -> web.Response:
    route, query = http.path.removeprefix(OWN_PREFIX), http.query
    if http.method not in ("GET", "HEAD"):
        raise ApiError(405, "method_not_allowed", f"Routes under {OWN_PREFIX} take only GET.")
    if route == "health":
        return web.json_response({"status": "ok"})
    if route == "metrics":
        access.check_key(http)
        telemetry.count_plain_turns()
        telemetry.metrics.tasks.set(len(asyncio.all_tasks()))
        body = await asyncio.to_thread(telemetry.metrics.render)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4"})
    access.check_operator(http)
    if route == OWN_PREFIX.rstrip("/"):
        location = URL("_toolmend/").with_query(query)
        return web.Response(status=308, headers={"Location": str(location)})
    if route not in ("stats", "captures", "requests"):
        return _page_file(route or "index.html")
    await telemetry.flush()
    try:
        if route == "stats":
            data = _state(settings, profiles) | {"store_problem": await telemetry.store_problem()}
            data |= _open_requests(telemetry)
            data |= await asyncio.to_thread(_stats, query, settings, profiles.current)
        elif route == "requests" and "id" in query:
            data = await _found_by_id(query["id"], telemetry, settings)
        else:
            read = _captures if route == "captures" else _requests
            data = await asyncio.to_thread(read, query, settings)
    except (sqlite3.Error, OSError) as error:
        text = f"The store {settings.store} cannot be read: {error}."
        raise ApiError(503, "store_unreadable", text) from None
    return web.json_response(data, headers=_HEADERS)


def _stats(query: Mapping[str, str], settings: Settings, profiles: Profiles) -> dict[str, Json]:
    since = _seconds(query.get("since", "24h"))
    summary = queries.summary(settings.store, since, model=query.get("model", "*"))
    models = [row | {"mode": profiles.for_model(row["model"]).mode} for row in summary["models"]]
    advice = advice_for(summary, profiles)
    return summary | _requests(query, settings) | {"models": models, "advice": advice}


def _requests(query: Mapping[str, str], settings: Settings) -> dict[str, Json]:
    since, model = _seconds(query.get("since", "24h")), query.get("model", "*")
    return _latest(queries.requests(settings.store, _RECENT + 1, since, model))


async def _found_by_id(id: str, telemetry: Telemetry, settings: Settings) -> dict[str, Json]:
    """Look for an id among the open requests, those in this process's memory, and the store."""
    still_open = [each.while_open() for each in telemetry.open_requests if each.id == id]
    remembered = [
        each.story() | {"time": each.time} for each in telemetry.remembered if each.id == id
    ]
    stored = await asyncio.to_thread(queries.requests, settings.store, _RECENT + 1, 0, only=id)
    rows = sorted([*remembered, *stored], key=lambda row: -row["time"])
    return _latest(rows) | {"open": still_open[:_RECENT]}


def _latest(rows: Sequence[dict[str, Json]]) -> dict[str, Json]:
    """Return the first `_RECENT` requests. Of two rows about the same request, the first stays."""
    unique: dict[tuple[str, float], dict[str, Json]] = {}
    for row in rows:
        detail = row["last_resort"] and figures.last_resort_detail(row["last_resort"])
        unique.setdefault((row["request_id"], row["time"]), row | {"last_resort_detail": detail})
    return {"requests": list(unique.values())[:_RECENT], "more_requests": len(unique) > _RECENT}


def _open_requests(telemetry: Telemetry) -> dict[str, Json]:
    """List the requests that this process is serving, the oldest first."""
    served = [each for each in telemetry.open_requests if not each.is_from_the_dashboard]
    oldest = heapq.nsmallest(_RECENT, served, key=lambda record: record.began)
    return {"open": [record.while_open() for record in oldest], "open_count": len(served)}


def _captures(query: Mapping[str, str], settings: Settings) -> dict[str, Json]:
    since = _seconds(query["since"]) if "since" in query else None
    model, rule = query.get("model", "*"), query.get("rule")
    found = queries.captures(
        settings.store, _RECENT, since=since, model=model, rule=rule, request=query.get("request")
    )
    return {"captures": found}


def _seconds(span: str) -> int:
    try:
        return queries.seconds(span)
    except ValueError as error:
        raise ApiError(400, "invalid_query", f"since: {error}.") from None


def _state(settings: Settings, file: ProfileFile) -> dict[str, Json]:
    """Describe how this proxy is running now. The store knows only what happened earlier."""
    profiles = file.current
    # A ceiling can overrule `observe`, so each entry's mode is looked up as a request's would be.
    patterns = [*profiles.by_pattern, *(profiles.ceiling.by_pattern if profiles.ceiling else ())]
    modes = {"defaults": profiles.for_model("").mode}
    modes |= {pattern: profiles.for_model(pattern).mode for pattern in patterns}
    return {
        "storing": settings.store is not None,
        "capturing": settings.capture,
        "repairing": not settings.relay_only and any(each.repair for each in profiles.everyone),
        "workers": settings.workers,
        "needs_key": settings.needs_a_key,
        "observing": [name for name, mode in modes.items() if mode == "observing"],
        "repairing_in": [name for name, mode in modes.items() if mode == "repairing"],
        "profiles_file": str(file.path.absolute()) if file.path else None,
        "profiles_missing": file.path is not None and not os.path.exists(file.path),
        "profiles_error": file.error,
        "store": str(settings.store.absolute()) if settings.store else None,
        "store_is_default": settings.store == default_store(),
        "retention_days": settings.retention_days,
        "backends": [shown(each.upstream) for each in profiles.one_for_each_backend],
    }


def _page_file(name: str) -> web.Response:
    if name not in _page():
        raise ApiError(
            404, "not_found", "The routes here are health, metrics, stats, requests and captures."
        )
    kind = _TYPES[name.rpartition(".")[2]]
    return web.Response(body=_page()[name], content_type=kind, charset="utf-8", headers=_HEADERS)


@cache
def _page() -> dict[str, bytes]:
    """Read the dashboard's files. A request picks one by name, so it can reach no other file."""
    folder = files("proxy.telemetry").joinpath("page")
    return {f.name: f.read_bytes() for f in folder.iterdir() if f.name.rpartition(".")[2] in _TYPES}


async def list_models(
    target: str, headers: CIMultiDict[str], backends: Backends, profiles: Profiles
) -> web.Response:
    """Merge the lists of models from all backends. A backend that is down is left out.

    The client's headers, which hold its key, go only to the default backend. The other backends get
    a request of our own.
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
