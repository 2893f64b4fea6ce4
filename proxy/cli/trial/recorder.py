"""A stand-in for the backend, so that the proxy can be given an answer that was already made."""

import contextlib
import secrets
import socket
from collections.abc import AsyncIterator

from aiohttp import web
from multidict import CIMultiDict

from proxy.model.errors import ApiError
from proxy.model.profile import Profile
from proxy.upstream.backends import Backends

CHAT = "/v1/chat/completions"
_Recorded = tuple[int, bytes, str]  # a status, a body and its type


class Recorder:
    """Replays its recording once, to the very same request, and relays all else.

    It signs requests with the user's key, so it serves only those who have its own `key`.
    `generations` and `shared_a_generation` tell what it has served since the last recording.
    """

    def __init__(self, backends: Backends, profile: Profile) -> None:
        self._backends, self._profile = backends, profile
        self._recording: dict[bytes, _Recorded] = {}
        self.key = secrets.token_urlsafe()
        self.generations, self.shared_a_generation = 0, False

    async def record(self, request: bytes) -> tuple[int, bytes]:
        answer = await self._fetch(CHAT, request)
        self._recording = {request: answer}
        self.generations, self.shared_a_generation = 0, False
        return answer[:2]

    @contextlib.asynccontextmanager
    async def serving(self, listener: socket.socket) -> AsyncIterator[None]:
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.SockSite(runner, listener).start()
            yield
        finally:
            await runner.cleanup()

    async def _handle(self, http: web.BaseRequest) -> web.Response:
        if http.headers.get("Authorization") != f"Bearer {self.key}":
            return web.Response(status=401)
        request = await http.read()
        try:
            recorded = self._recording.pop(request, None)
            status, body, kind = recorded or await self._fetch(http.path_qs, request)
        except ApiError as error:
            return web.json_response({"error": {"message": str(error)}}, status=error.status)
        if http.path == CHAT and status in (200, 500):  # a server's parser fails with a 500
            self.generations += 1
            self.shared_a_generation |= recorded is not None
        return web.Response(status=status, body=body, content_type=kind)

    async def _fetch(self, target: str, request: bytes) -> _Recorded:
        backends, profile = self._backends, self._profile
        async with await backends.ask(profile, target, CIMultiDict(), request or None) as response:
            return response.status, await backends.read(response, profile), response.content_type
