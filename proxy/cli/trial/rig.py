"""Asking a task without repair and with it, from one generation.

Requests go from the trial to its own proxy, from there to a recorder, and from there to the
backend. The recorder first asks the backend directly. It then gives the proxy that same answer.
"""

import contextlib
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from pathlib import Path

from aiohttp import web
from multidict import CIMultiDict

from proxy.cli import embedded
from proxy.cli.trial.task import Task, TaskResult, TrialReply, read_reply
from proxy.config.profile_file import ProfileFile
from proxy.model.errors import ApiError
from proxy.model.profile import Profile, Profiles
from proxy.model.settings import Settings
from proxy.server.relay import OUTCOME
from proxy.upstream.backends import Backends
from proxy.upstream.discovery import Discovery

CHAT = "/v1/chat/completions"
_Recorded = tuple[int, bytes, str]  # a status, a body and its type


class Recorder:
    """The proxy's backend. It replays its recording once, and relays every other request.

    The recording is replayed only to a request with the very same bytes. Relayed requests get the
    user's key for the backend, so the recorder serves only callers who send its own random `key`.
    `generations` counts the answers served since the last recording, and `shared_a_generation`
    says whether the recording was one of them.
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

    async def handle(self, http: web.BaseRequest) -> web.Response:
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


# A rejected request or a failure of the server's parser is a result. Any other status says nothing
# about the model, and ends the trial.
_RESULTS = (200, 400, 422, 500)


class BackendFailed(Exception):
    """The trial cannot go on."""


@dataclass(frozen=True)
class Subject:
    """What is on trial. `profile` is the one that the user's file gives for `model`."""

    model: str
    profile: Profile
    ca_file: Path | None
    max_tokens: int

    @property
    def backend_name(self) -> str:
        return self.profile.model or self.model

    @property
    def on_trial(self) -> Profile:
        """The user's profile with repair turned on, and no allowlist to hide a task's tools."""
        return replace(self.profile, model=None, repair=True, observe=False, tools=None)


@dataclass(frozen=True)
class Rig:
    """The running servers of a trial. `proxy` holds the URL and the key of the trial's proxy."""

    subject: Subject
    backends: Backends
    recorder: Recorder
    proxy: Profile

    async def ask(self, task: Task) -> TaskResult:
        request = task.request(self.subject.backend_name, self.subject.max_tokens)
        direct = _reply(*await self.recorder.record(request))
        headers = CIMultiDict({"Content-Type": "application/json"})
        send = self.backends.send(self.proxy, "POST", CHAT, headers, request, decompress=True)
        async with await send as response:
            proxied = _reply(response.status, await self.backends.read(response, self.proxy))
        return TaskResult(
            task,
            direct,
            proxied,
            outcome=response.headers.get(OUTCOME),
            extra_generations=max(self.recorder.generations - 1, 0),
            same_generation=self.recorder.shared_a_generation,
        )


@contextlib.asynccontextmanager
async def rigged(subject: Subject, file: ProfileFile, store: Path) -> AsyncIterator[Rig]:
    """Start the recorder and the proxy. From here on, `file` sends every model to the recorder."""
    # An idle timeout of 0 means none, since a model on a CPU may take very long.
    settings = Settings(ca_file=subject.ca_file, store=store, idle_timeout=0)
    async with contextlib.AsyncExitStack() as stack:
        backends = Backends(settings)
        stack.push_async_callback(backends.close)
        await embedded.find_model(Discovery(backends, subject.profile), subject.backend_name)

        recorder = Recorder(backends, subject.profile)
        recorder_url = await stack.enter_async_context(embedded.backend(recorder.handle))
        pinned = Profiles(replace(subject.on_trial, upstream=recorder_url, api_key=recorder.key))
        file.adapt(lambda _: pinned)
        guarded = replace(settings, api_keys=(recorder.key,))
        proxy = await stack.enter_async_context(embedded.proxy(guarded, file))
        yield Rig(subject, backends, recorder, Profile(upstream=proxy.url, api_key=recorder.key))


def _reply(status: int, body: bytes) -> TrialReply:
    reply = read_reply(status, body)
    if status not in _RESULTS:
        raise BackendFailed(f"A request failed with {reply.error}")
    return reply
