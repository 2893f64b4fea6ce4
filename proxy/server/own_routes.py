"""Our own routes, under one prefix so that the backend's stay reachable."""

import asyncio
import heapq
import sqlite3
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from aiohttp import web
from yarl import URL

from proxy.config.environment import default_store
from proxy.config.profile_file import ProfileFile
from proxy.model.errors import ApiError
from proxy.model.profile import Profiles
from proxy.model.settings import Settings, shown
from proxy.server.access import Access
from proxy.telemetry import queries
from proxy.telemetry.advice import advice_for
from proxy.telemetry.recorder import Telemetry
from repair.internal import Json

PREFIX = "/_toolmend/"
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # Only our own files run, and no script can turn a string into markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_RECENT = 50


def is_ours(path: str) -> bool:
    return f"{path}/".startswith(PREFIX)


async def handle(
    http: web.BaseRequest,
    access: Access,
    telemetry: Telemetry,
    settings: Settings,
    profiles: ProfileFile,
) -> web.Response:
    route, query = http.path.removeprefix(PREFIX), http.query
    if http.method not in ("GET", "HEAD"):
        raise ApiError(405, "method_not_allowed", f"Routes under {PREFIX} take only GET.")
    if route == "health":
        return web.json_response({"status": "ok"})
    if route == "metrics":
        access.check_key(http)
        telemetry.count_plain_turns()
        telemetry.metrics.tasks.set(len(asyncio.all_tasks()))
        body = await asyncio.to_thread(telemetry.metrics.render)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4"})
    access.check_operator(http)
    if route == PREFIX.rstrip("/"):
        location = URL("_toolmend/").with_query(query)
        return web.Response(status=308, headers={"Location": str(location)})
    if route not in ("stats", "captures", "requests"):
        return _page_file(route or "index.html")
    await telemetry.flush()
    try:
        if route == "stats":
            data = _state(settings, profiles) | {"store_problem": await telemetry.store_problem()}
            data["open"] = _open_requests(telemetry)
            data |= await asyncio.to_thread(_stats, query, settings, profiles.current)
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
    return {"requests": queries.requests(settings.store, _RECENT, since, model, query.get("id"))}


def _open_requests(telemetry: Telemetry) -> list[dict[str, Json]]:
    """This process's, the oldest first."""
    served = (each for each in telemetry.open_requests if not is_ours(each.path))
    oldest = heapq.nsmallest(_RECENT, served, key=lambda record: record.began)
    return [record.while_open() for record in oldest]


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
    """How this proxy runs now, which the store cannot tell."""
    profiles = file.current
    entries = {"defaults": profiles.defaults, **profiles.by_pattern}
    return {
        "storing": settings.store is not None,
        "capturing": settings.capture,
        "repairing": not settings.relay_only and any(each.repair for each in profiles.everyone),
        "workers": settings.workers,
        "needs_key": settings.needs_a_key,
        "observing": [name for name, each in entries.items() if each.mode == "observing"],
        "profiles_file": str(file.path.absolute()) if file.path else None,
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
    """The dashboard's files. A request only picks one of them, and never makes a path."""
    folder = files("proxy.telemetry").joinpath("page")
    return {f.name: f.read_bytes() for f in folder.iterdir() if f.name.rpartition(".")[2] in _TYPES}
