"""The server's entry. It checks access, and picks our own routes, the router, or a plain relay."""

import asyncio
import contextlib
import ctypes
import gc
import logging
import socket
import traceback
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.config.profile_file import ProfileFile
from proxy.model.errors import ApiError
from proxy.model.profile import Profile, Profiles
from proxy.model.settings import MAX_HEADER_BYTES, Settings
from proxy.server import offload, own_routes
from proxy.server.access import Access
from proxy.server.backend_state import BackendState, Services
from proxy.server.body import RequestBody, is_readable, read_body, upload
from proxy.server.inspection import Inspector, Relay, routed
from proxy.server.own_routes import list_models
from proxy.server.relay import error_response, pump
from proxy.server.router import Router
from proxy.server.when_to_translate import Unserved, lacks_the_route
from proxy.telemetry.recorder import Telemetry
from proxy.telemetry.requests import (
    BACKENDS_ERROR,
    CLIENT_LEFT,
    ID_HEADER,
    RequestRecord,
    current_request,
    request_id,
)
from proxy.upstream import backends
from proxy.upstream.headers import REWRITTEN, end_to_end
from proxy.wire import Protocol, protocol_at, rawjson
from proxy.wire.decoder import error_in_body
from proxy.wire.editor import model_in
from proxy.wire.translation import estimated_tokens

log = logging.getLogger("toolmend")
_MODELS = "/v1/models"
_COUNT_TOKENS = "/messages/count_tokens"
_SHORT_BODY = 4096
# Other routes whose body names a model, and so may belong to another backend.
_MODEL_ROUTES = (
    *("/completions", "/embeddings", "/rerank", "/count_tokens", "/tokenize"),
    *("/api/generate", "/api/embed", "/api/show"),
)
_QUIET_SECONDS = 10
_FEW_CONNECTIONS = 100  # with more, a collection would be a pause that their streams can feel


class Proxy:
    def __init__(self, settings: Settings, profiles: ProfileFile) -> None:
        self.settings, self.profiles = settings, profiles
        self.backends, self.telemetry = backends.Backends(settings), Telemetry(settings)
        self.backend_state = BackendState(self.backends)
        self.services = Services(self.backends, self.backend_state, self.telemetry, settings)
        self._access, self._inspector = Access(settings), Inspector()

    async def handle(self, http: web.BaseRequest) -> web.StreamResponse:
        record = RequestRecord(request_id(http.headers.get(ID_HEADER)), http.method, http.path)
        current_request.set(record)
        self.telemetry.open_requests.add(record)
        try:
            response = await self._answer(http, record)
            if not response.prepared:
                record.stamp(response.headers)
            record.status = response.status
            return response
        finally:
            self._finish(record)

    def _finish(self, record: RequestRecord) -> None:
        self.telemetry.open_requests.discard(record)
        record.status = record.status or CLIENT_LEFT
        if record.status >= 400 and record.status != CLIENT_LEFT:
            record.error = record.error or BACKENDS_ERROR
        if record.error or not own_routes.is_ours(record.path):
            self.telemetry.finished(record)

    async def _answer(self, http: web.BaseRequest, record: RequestRecord) -> web.StreamResponse:
        protocol = protocol_at(http.path) if http.method == "POST" else None
        try:
            self._access.check_host(http)
            if own_routes.is_ours(http.path):
                return await own_routes.handle(
                    http, self._access, self.telemetry, self.settings, self.profiles
                )
            record.key_name = self._access.check_key(http)
            http = self._access.without_the_admin_key(http)
            return await self._route(http, protocol, self.profiles.current)
        except ApiError as error:
            return error_response(error, protocol)
        except ConnectionError:
            return web.Response(status=CLIENT_LEFT)
        except Exception as error:
            # The message may quote traffic, so only the kind and the place are logged.
            trace = "".join(traceback.format_tb(error.__traceback__))
            log.error("a request failed with %s\n%s", type(error).__name__, trace)
            if http.writer.output_size and http.transport:
                http.transport.close()
            failure = ApiError(500, "internal_error", "The proxy failed. Its log says where.")
            return error_response(failure, protocol)

    async def _route(
        self, http: web.BaseRequest, protocol: Protocol | None, profiles: Profiles
    ) -> web.StreamResponse:
        inspects = protocol and not self.settings.relay_only
        if not is_readable(http) and not (inspects and profiles.has_an_allowlist):
            return await self._relay(
                http, profiles.defaults, end_to_end(http.headers), await upload(http)
            )
        if protocol and inspects:
            return await self._inspect(http, protocol, profiles)
        if http.method == "GET" and f"{http.path}/".startswith(f"{_MODELS}/"):
            return await self._models(http, profiles)
        if http.path.endswith(_COUNT_TOKENS) and not self.settings.relay_only:
            return await self._count_tokens(http, profiles)
        names_a_model = protocol or http.path.endswith(_MODEL_ROUTES)
        if names_a_model and (profiles.routes_by_model or profiles.renames_models):
            body = await read_body(http, self.settings.max_body)
            return await self._relay_read(http, await _routed(body, profiles), body)
        headers = end_to_end(http.headers)
        return await self._relay(http, profiles.defaults, headers, await upload(http))

    async def _inspect(
        self, http: web.BaseRequest, protocol: Protocol, profiles: Profiles
    ) -> web.StreamResponse:
        body = await read_body(http, self.settings.max_body)
        plan = await offload.run(
            len(body.plain) // offload.SKIM_DISCOUNT,
            lambda: self._inspector.inspect(protocol, body.plain, http.headers, profiles),
        )
        record = current_request.get()
        if isinstance(plan, Relay):
            record.model, record.outcome = plan.model, "" if plan.profile.repair else "relayed"
            return await self._relay_read(http, plan, body)
        profile, model = plan.context.profile, plan.editor.request.model
        record.model, record.client = plan.context.request.model, plan.context.client.name
        server = await self.backend_state.server(profile, model, http.headers)
        return await Router(http, plan.with_server(server), self._inspector, self.services).serve()

    async def _count_tokens(self, http: web.BaseRequest, profiles: Profiles) -> web.StreamResponse:
        """The backend's count, or our estimate if it has none."""
        body = await read_body(http, self.settings.max_body)
        relay = await _routed(body, profiles)
        try:
            return await self._relay_read(http, relay, body)
        except Unserved:
            count = await offload.run(len(body.plain) // 16, lambda: _estimate(body.plain))
            return web.json_response({"input_tokens": count})

    async def _models(self, http: web.BaseRequest, profiles: Profiles) -> web.StreamResponse:
        model = http.path.removeprefix(_MODELS).strip("/")
        merges = bool(profiles.routes_by_model or profiles.aliases) and not model
        headers = end_to_end(http.headers, REWRITTEN) if merges else end_to_end(http.headers)
        if merges:
            return await list_models(http.rel_url.raw_path_qs, headers, self.backends, profiles)
        profile = profiles.for_model(model) if model else profiles.defaults
        return await self._relay(http, profile, headers, None)

    async def _relay_read(
        self, http: web.BaseRequest, relay: Relay, body: RequestBody
    ) -> web.StreamResponse:
        """Relay a request whose body has been read, and perhaps changed."""
        headers = end_to_end(http.headers)
        if relay.body is body.plain:
            return await self._relay(http, relay.profile, headers, body.sent)
        headers.popall("Content-Encoding", None)
        return await self._relay(http, relay.profile, headers, relay.body)

    async def _relay(
        self,
        http: web.BaseRequest,
        profile: Profile,
        headers: CIMultiDict[str],
        body: backends.Payload,
    ) -> web.StreamResponse:
        target = http.rel_url.raw_path_qs
        send = self.backends.send(profile, http.method, target, headers, body, decompress=False)
        async with await send as upstream:
            return await _passed_on(http, upstream, profile)


async def _passed_on(
    http: web.BaseRequest, upstream: aiohttp.ClientResponse, profile: Profile
) -> web.StreamResponse:
    """The backend's response as it is, unless it shows that the backend lacks the protocol."""
    headers, path = end_to_end(upstream.headers), http.path.removesuffix("/count_tokens")
    protocol = protocol_at(path) if http.method == "POST" else None
    is_short = (upstream.content_length or 0) <= _SHORT_BODY and "Content-Encoding" not in headers
    if not (protocol and upstream.status in (404, 405) and is_short):
        return await pump(http, upstream, headers)
    body = await upstream.content.read(_SHORT_BODY)
    if lacks_the_route(protocol.name, error_in_body(upstream.status, body)):
        raise Unserved(profile, http.path, "the route")
    return await pump(http, upstream, headers, first=body)


async def _routed(body: RequestBody, profiles: Profiles) -> Relay:
    return await offload.run(
        len(body.plain) // offload.SKIM_DISCOUNT,
        lambda: routed(body.plain, profiles.for_model(model_in(body.plain))),
    )


def _estimate(body: bytes) -> int:
    try:
        return estimated_tokens(rawjson.loads(body))
    except rawjson.INVALID:
        raise ApiError(400, "invalid_request", "The request is not JSON.") from None


@contextlib.asynccontextmanager
async def serving(
    settings: Settings, profiles: ProfileFile, listener: socket.socket
) -> AsyncIterator[Proxy]:
    """Serve until the block ends, then let open requests finish and write out the telemetry."""
    proxy = Proxy(settings, profiles)
    server = web.Server(
        proxy.handle,
        handler_cancellation=True,  # a client that leaves cancels the generation
        auto_decompress=False,
        access_log=None,
        max_field_size=MAX_HEADER_BYTES,
        max_line_size=MAX_HEADER_BYTES,
        read_bufsize=1 << 18,
    )
    # aiohttp waits this long twice: for a handler to finish, and again after closing its request.
    runner = web.ServerRunner(server, shutdown_timeout=settings.drain_timeout / 2)
    chores = profiles.follow(), proxy.telemetry.run(), release_when_quiet(server)
    tasks = [asyncio.create_task(chore) for chore in chores]
    if not settings.relay_only:
        for profile in profiles.current.one_for_each_backend:
            proxy.backend_state.ask(profile, {})
    try:
        await runner.setup()
        await web.SockSite(runner, listener, backlog=4096).start()
        yield proxy
    finally:
        await runner.cleanup()
        await asyncio.gather(*proxy.services.afterwork, return_exceptions=True)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await proxy.backend_state.close()
        await proxy.backends.close()
        await proxy.telemetry.close()


async def release_when_quiet(server: web.Server) -> None:
    """Give memory back to the system once a burst of traffic is over."""
    seen = released = 0
    while True:
        await asyncio.sleep(_QUIET_SECONDS)
        before, seen = seen, server.requests_count
        if released != seen == before and len(server.connections) < _FEW_CONNECTIONS:
            released = seen
            gc.collect()
            # glibc keeps freed pages unless it is asked. Other C libraries lack the function.
            with contextlib.suppress(AttributeError, OSError, TypeError):
                ctypes.CDLL(None).malloc_trim(0)
