"""The server side: which requests are ours, which are inspected, and which only relayed."""

import asyncio
import contextlib
import logging
import socket
import traceback
import zlib
from collections.abc import AsyncIterator

from aiohttp import web

from proxy import offload, rawjson
from proxy.access import Access
from proxy.errors import ApiError
from proxy.exchange import OUTCOME, Exchange
from proxy.memory import release_when_quiet
from proxy.profile_file import ProfileFile
from proxy.profiles import Profile
from proxy.protocols import protocol_at
from proxy.protocols.base import Request
from proxy.relay import list_models, pump
from proxy.settings import MIB, Settings
from proxy.telemetry import routes
from proxy.telemetry.recorder import Telemetry
from proxy.turn import forward
from proxy.turn.tools import Offers
from proxy.turn.turn import Turn
from proxy.upstream import Upstreams, end_to_end

log = logging.getLogger("toolmend")
_SMALL_BODY = 256 << 10  # read whole, so that it can go on a kept-alive connection
_ENCODINGS = ("", "identity", "gzip", "x-gzip", "deflate")
# Other routes whose body names a model, and so may belong to another backend.
_MODEL_ROUTES = (
    *("/completions", "/embeddings", "/rerank", "/count_tokens", "/tokenize"),
    *("/api/generate", "/api/embed", "/api/show"),
)


class Proxy:
    def __init__(self, settings: Settings, profiles: ProfileFile) -> None:
        self.settings, self.profiles = settings, profiles
        self.access, self.offers = Access(settings), Offers()
        self.upstreams, self.telemetry = Upstreams(settings), Telemetry(settings)

    async def handle(self, http: web.BaseRequest) -> web.StreamResponse:
        protocol = protocol_at(http.path) if http.method == "POST" else None
        try:
            self.access.check_host(http)
            if f"{http.path}/".startswith(routes.PREFIX):
                return await routes.handle(http, self.access, self.telemetry, self.settings)
            self.access.check_key(http)
            return await self._route(http, protocol)
        except ApiError as error:
            if error.status >= 500:
                log.warning("%s", error)
            return _error_response(error, protocol or Request)
        except ConnectionError:  # the client left
            return web.Response(status=499)
        except Exception as error:
            # The message may quote traffic, so only the kind and the place are logged.
            trace = "".join(traceback.format_tb(error.__traceback__))
            log.error("a request failed with %s\n%s", type(error).__name__, trace)
            if http.writer.output_size and http.transport:
                http.transport.close()
            failure = ApiError(500, "internal_error", "The proxy failed. Its log says where.")
            return _error_response(failure, protocol or Request)

    async def _route(
        self, http: web.BaseRequest, protocol: type[Request] | None
    ) -> web.StreamResponse:
        profiles = self.profiles.current
        if protocol is None or self.settings.relay_only:
            by_model = profiles.routes_by_model
            if by_model and http.method == "GET" and http.path.rstrip("/") == "/v1/models":
                return await list_models(http, self.upstreams, profiles)
            if by_model and http.method == "GET" and http.path.startswith("/v1/models/"):
                return await self._relay(http, profiles.for_model(http.path.split("/", 3)[3]))
            if not (by_model and (protocol or http.path.endswith(_MODEL_ROUTES))):
                return await self._relay(http, profiles.defaults)
            protocol = None
        sent, body = await self._body(http)
        size = len(body) // offload.SKIM_DISCOUNT
        plan = await offload.run(size, lambda: self._inspect(protocol, body))
        if isinstance(plan, Turn):
            exchange = Exchange(http, plan, self.upstreams, self.telemetry, self.settings.heartbeat)
            return await exchange.run()
        return await self._relay(
            http, plan[0], sent if plan[1] is body else plan[1], plan[1] is not body
        )

    def _inspect(self, protocol: type[Request] | None, body: bytes) -> Turn | tuple[Profile, bytes]:
        """A turn to run, or a profile and a body to relay. The backend judges odd requests."""
        profiles = self.profiles.current
        try:
            request = protocol(body) if protocol else None
        except rawjson.UNREADABLE:
            request = None
        if request is None:
            return profiles.for_model(_model_in(body)), body
        profile = profiles.for_model(request.model)
        if not profile.repair:
            return profile, body
        offer = self.offers.of(request, profile.tools)
        if request.poisoned and not profile.observe:
            with contextlib.suppress(*rawjson.UNREADABLE):
                body, mended = forward.mend_history(body, request, offer, profile.posture)
                self.telemetry.mended_history(request.model, mended)
        if offer is None:
            return profile, body
        peeks = profile.peek == "always" and request.has_logprobs and not profile.observe
        if (offer.allowed is not None or peeks) and not profile.observe:
            body = forward.edited(body, offer.allowed, peeks)
        return Turn(request, offer, profile, body, peeks)

    async def _relay(
        self,
        http: web.BaseRequest,
        profile: Profile,
        body: bytes | None = None,
        edited: bool = False,
    ) -> web.StreamResponse:
        headers = end_to_end(http.headers)
        if edited:
            headers.popall("Content-Encoding", None)
            headers.popall("Content-Length", None)
        if body is None and http.body_exists:
            _accept_body(http)
            if (http.content_length or _SMALL_BODY) < _SMALL_BODY:
                body = await http.content.read()
        upload = http.content if body is None and http.body_exists else body
        target = http.rel_url.raw_path_qs
        send = self.upstreams.send(profile, http.method, target, headers, upload, decompress=False)
        async with await send as upstream:
            return await pump(http, upstream, end_to_end(upstream.headers))

    async def _body(self, http: web.BaseRequest) -> tuple[bytes, bytes]:
        """The request's body as it was sent, and decompressed."""
        limit = self.settings.max_body
        encoding = http.headers.get("Content-Encoding", "").lower()
        if encoding not in _ENCODINGS:
            raise ApiError(
                415, "unsupported_encoding", "Send the body plain, or with gzip or deflate."
            )
        pieces, size = [], 0
        if (http.content_length or 0) <= limit:
            _accept_body(http)
            while size <= limit and not http.content.at_eof():
                pieces.append(await http.content.readany())
                size += len(pieces[-1])
        sent = body = await offload.run(size // offload.SKIM_DISCOUNT, lambda: b"".join(pieces))
        if encoding in _ENCODINGS[2:] and size <= limit:
            body = await asyncio.to_thread(_inflate, sent, limit + 1)
        if max(http.content_length or 0, len(body)) > limit:
            text = f"The request body is over {limit / MIB:g} MiB (--max-body)."
            raise ApiError(413, "request_too_large", text)
        return sent, body


def _inflate(data: bytes, most: int) -> bytes:
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, most)
    except zlib.error:
        raise ApiError(
            400, "invalid_encoding", "The body does not match its Content-Encoding."
        ) from None


def _accept_body(http: web.BaseRequest) -> None:
    if http.headers.get("Expect", "").lower() == "100-continue" and http.transport:
        http.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


def _model_in(body: bytes) -> str:
    try:
        return str(rawjson.loads(rawjson.members(body)["model"]))
    except rawjson.UNREADABLE:
        return ""


def _error_response(error: ApiError, protocol: type[Request]) -> web.Response:
    headers = {
        401: {"WWW-Authenticate": 'Basic realm="toolmend"'},
        422: {OUTCOME: "refused"},
    }.get(error.status)
    body = rawjson.dumps(protocol.error(error))
    return web.Response(
        status=error.status, body=body, headers=headers, content_type="application/json"
    )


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
        read_bufsize=1 << 18,
    )
    # aiohttp waits this long twice: for a handler to finish, and again after closing its request.
    runner = web.ServerRunner(server, shutdown_timeout=settings.drain_timeout / 2)
    chores = profiles.follow(), proxy.telemetry.run(), release_when_quiet(server)
    tasks = [asyncio.create_task(chore) for chore in chores]
    try:
        await runner.setup()
        await web.SockSite(runner, listener, backlog=4096).start()
        yield proxy
    finally:
        await runner.cleanup()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await proxy.upstreams.close()
        await proxy.telemetry.close()
