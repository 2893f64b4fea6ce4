"""Servers that live as long as one command. `demo`, `trial` and `run` all start theirs here."""

import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, replace

from aiohttp import web
from yarl import URL

from proxy.cli import display
from proxy.config.profile_file import ProfileFile
from proxy.model.settings import Settings
from proxy.server import process
from proxy.server.app import serving
from proxy.telemetry.metrics import Metrics
from proxy.upstream.discovery import Discovery, Listing, Unlisted

# The command is the only user of its servers, so when it ends nobody is waiting for a reply.
_DRAIN_SECONDS = 0.2
Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


@dataclass(frozen=True)
class EmbeddedProxy:
    url: URL
    metrics: Metrics


@contextlib.asynccontextmanager
async def proxy(
    settings: Settings, profiles: ProfileFile, port: int = 0
) -> AsyncIterator[EmbeddedProxy]:
    """Serve the real proxy on loopback until the block ends. Port 0 picks a free port."""
    listener = process.listen(Settings.host, port)
    settings = replace(settings, drain_timeout=_DRAIN_SECONDS)
    async with serving(settings, profiles, listener) as served:
        yield EmbeddedProxy(_url_of(listener), served.telemetry.metrics)


@contextlib.asynccontextmanager
async def backend(handler: Handler) -> AsyncIterator[URL]:
    """Serve `handler` on a free loopback port, as a stand-in for a backend, and give its URL."""
    listener = process.listen(Settings.host, 0)
    server = web.Server(handler, handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=_DRAIN_SECONDS / 2)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield _url_of(listener)
    finally:
        await runner.cleanup()


async def find_model(discovery: Discovery, model: str) -> Listing:
    """Check that the backend has `model` before a proxy is started for it.

    A model that is certainly missing raises DiscoveryError. A gateway may serve models that it
    does not list, so there the user only gets a warning.
    """
    try:
        return await discovery.find(model)
    except Unlisted as doubt:
        display.say(f"{doubt} Going on, since it may serve more.")
        return Listing(model)


def _url_of(listener: socket.socket) -> URL:
    host, port = listener.getsockname()
    return URL.build(scheme="http", host=host, port=port)
