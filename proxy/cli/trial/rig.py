"""The trial's own proxy, which stands before a recorder, which stands before the backend."""

import contextlib
import socket
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from pathlib import Path

from multidict import CIMultiDict
from yarl import URL

from proxy.cli import options
from proxy.cli.trial.recorder import CHAT, Recorder
from proxy.cli.trial.reply import TrialReply, read_reply
from proxy.cli.trial.result import TaskResult
from proxy.cli.trial.task import Task
from proxy.model.profile import Profile, Profiles
from proxy.model.settings import Settings
from proxy.server import process
from proxy.server.app import serving
from proxy.server.relay import OUTCOME
from proxy.upstream.backends import Backends
from proxy.upstream.discovery import Discovery

# A rejected request or a parser's failure is a result. Any other error says nothing of the model.
_RESULTS = (200, 400, 422, 500)


class BackendFailed(Exception):
    """The trial cannot go on."""


@dataclass(frozen=True)
class Subject:
    """What is on trial. `profile` is the user's for the model, from the file `profiles`."""

    model: str
    profile: Profile
    profiles: Path | None
    ca_file: Path | None
    max_tokens: int

    @property
    def backend_name(self) -> str:
        return self.profile.model or self.model

    @property
    def on_trial(self) -> Profile:
        """The user's profile, less whatever would keep repair from the tasks' tools."""
        return replace(self.profile, model=None, repair=True, observe=False, tools=None)


@dataclass(frozen=True)
class Rig:
    """`proxy` says where the trial's proxy is, and its key."""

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
async def rigged(subject: Subject, store: Path) -> AsyncIterator[Rig]:
    # No limit on how long a slow model may take.
    settings = Settings(ca_file=subject.ca_file, store=store, idle_timeout=0, drain_timeout=0.2)
    async with contextlib.AsyncExitStack() as stack:
        backends = Backends(settings)
        stack.push_async_callback(backends.close)
        await Discovery(backends, subject.profile).find(subject.backend_name)

        recorder = Recorder(backends, subject.profile)
        back, front = (process.listen(settings.host, 0) for _ in range(2))
        await stack.enter_async_context(recorder.serving(back))
        pinned = Profiles(replace(subject.on_trial, upstream=_url(back), api_key=recorder.key))
        file = options.load_profiles(subject.profiles, adapt=lambda _: pinned)
        await stack.enter_async_context(
            serving(replace(settings, api_keys=(recorder.key,)), file, front)
        )
        yield Rig(subject, backends, recorder, Profile(upstream=_url(front), api_key=recorder.key))


def _url(listener: socket.socket) -> URL:
    host, port = listener.getsockname()
    return URL.build(scheme="http", host=host, port=port)


def _reply(status: int, body: bytes) -> TrialReply:
    reply = read_reply(status, body)
    if status not in _RESULTS:
        raise BackendFailed(f"A request failed with {reply.error}")
    return reply
