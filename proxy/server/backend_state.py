"""What the proxy knows of its backends: which server each is, and what each has taught it."""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from cachetools import LRUCache
from msgspec.structs import replace
from multidict import CIMultiDict
from yarl import URL

from proxy.model import Json
from proxy.model.calls import AllowedTools
from proxy.model.edits import Extra, Peek
from proxy.model.errors import ApiError
from proxy.model.profile import Profile
from proxy.model.settings import Settings, shown
from proxy.server.when_to_translate import Lack
from proxy.telemetry.recorder import Telemetry
from proxy.turn.known import servers
from proxy.turn.known.servers import UNKNOWN, Server
from proxy.turn.request.mends import Mend, Scope
from proxy.turn.request.outbound import Workarounds
from proxy.upstream.backends import Backends
from proxy.upstream.discovery import Listing, listings_in
from proxy.wire import rawjson
from proxy.wire.translation import late_system

K = TypeVar("K")
V = TypeVar("V")
log = logging.getLogger("toolmend")
_FIRST_WAIT_SECONDS = 1
_PROBE_SECONDS = 10
_FRESH_SECONDS = 60
_PASSING_STATUSES = (401, 403, 429, 502, 503, 504)
_LESSON_SECONDS = 3600  # a model may be replaced under its name
_MAX_ENTRIES = 4096  # models, and replaced responses
_MAX_VARIANTS = 64  # for one model: sets of tools, and spellings of a path
_NO_SUCH_RESPONSE = "/v1/responses/resp_toolmend"
_SPACED = "git add . && ls ./a , b"
_NO_DETOKENIZE: frozenset[Extra] = frozenset({Peek("token ids")})


@dataclass
class ModelRecord:
    """What one backend has taught us about one model. All but `warned` is dropped after an hour.

    `lacks` go by the request's path, since one client may mistype it. `window` is Ollama's context
    window, once it has been seen to cut a prompt.
    """

    warned: set[Literal["cut prompt", "tools left out"]] = field(default_factory=set)
    expires: float = field(default_factory=lambda: time.monotonic() + _LESSON_SECONDS)
    general: Workarounds = field(default_factory=Workarounds)
    mends_by_tools: dict[bytes, Mapping[Mend, str]] = field(default_factory=dict)
    lacks: dict[str, frozenset[Lack]] = field(default_factory=dict)
    late_system_place: late_system.Place | None = None
    tokenizer_keeps_spaces: bool | None = None
    window: int | None = None

    def workarounds(self, tools: AllowedTools) -> Workarounds:
        own = self.mends_by_tools.get(tools.digest)
        return replace(self.general, mends={**self.general.mends, **own}) if own else self.general

    def learn(self, tools: AllowedTools, new: Workarounds) -> None:
        def mends(scope: Scope) -> dict[Mend, str]:
            return {m: error for m, error in new.mends.items() if m.remembered_for == scope}

        self.general = replace(new, mends=mends("the model"))
        if own := mends("these tools"):
            self.mends_by_tools = _with_entry(self.mends_by_tools, tools.digest, own)

    def note_lack(self, path: str, lack: Lack) -> None:
        self.lacks = _with_entry(self.lacks, path, self.lacks.get(path, frozenset()) | {lack})


def _with_entry(table: dict[K, V], key: K, value: V) -> dict[K, V]:
    """A copy with this entry. If that makes too many, the oldest goes."""
    return dict([*table.items(), (key, value)][-_MAX_VARIANTS:])


@dataclass
class _Backend:
    """A gateway may list several servers' models. `usual` is for one that it does not list."""

    by_model: Mapping[str, Server] = field(default_factory=dict)
    usual: Server = UNKNOWN
    is_a_gateway: bool = False  # it lists models, and no server that we know
    has_answered: bool = False
    asked_at: float = 0
    asking: asyncio.Task[None] | None = None


class BackendState:
    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self._known: dict[URL, _Backend] = {}
        self._models: LRUCache[tuple[URL, str], ModelRecord] = LRUCache(_MAX_ENTRIES)
        self._replaced: LRUCache[tuple[URL, str], str] = LRUCache(_MAX_ENTRIES)

    def record_of(self, profile: Profile, model: str) -> ModelRecord:
        record = self._models.get((profile.upstream, model))
        if record is None or record.expires < time.monotonic():
            record = ModelRecord(record.warned) if record else ModelRecord()
            self._models[profile.upstream, model] = record
        return record

    def known_refusals(self, profile: Profile) -> frozenset[Extra]:
        """A gateway has no /detokenize, so token ids are of no use behind it."""
        return _NO_DETOKENIZE if self._backend(profile.upstream).is_a_gateway else frozenset()

    async def server(self, profile: Profile, model: str, headers: Mapping[str, str]) -> Server:
        """Which server serves the model.

        The list of models is fetched at start-up, and refreshed in the background. Only if that
        first fetch failed does a request wait for it, and then for a second at most.
        """
        backend = self._backend(profile.upstream)
        if not backend.has_answered:
            await asyncio.wait([self.ask(profile, headers)], timeout=_FIRST_WAIT_SECONDS)
            backend.has_answered |= backend.asking is not None  # it is slow, so wait no more
        elif time.monotonic() - backend.asked_at > _FRESH_SECONDS:
            self.ask(profile, headers)
        return servers.named_or(profile.server, backend.by_model.get(model, backend.usual))

    def ask(self, profile: Profile, headers: Mapping[str, str]) -> asyncio.Task[None]:
        """Fetch the list of models in the background, with any credentials that `headers` has."""
        backend = self._backend(profile.upstream)
        if backend.asking is None:
            backend.asked_at = time.monotonic()
            own = {
                name: headers[name] for name in ("Authorization", "x-api-key") if name in headers
            }
            backend.asking = asyncio.create_task(self._ask(backend, profile, own, bool(headers)))
        return backend.asking

    def saw(self, profile: Profile, model: str, server: Server) -> None:
        """Remember the server that a reply's fingerprint has shown."""
        backend = self._backend(profile.upstream)
        if len(backend.by_model) < _MAX_ENTRIES:
            backend.by_model = {**backend.by_model, model: server}

    async def late_system_place(
        self, profile: Profile, model: str, path: str, headers: CIMultiDict[str]
    ) -> late_system.Place:
        """Where the server's Messages route, at `path`, puts a system message after the first.

        The answer is kept, unless the probes met a wrong key or a busy backend.
        """
        record = self.record_of(profile, model)
        if record.late_system_place:
            return record.late_system_place
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                answers = [
                    await self._backends.fetch(profile, f"{path}/count_tokens", headers, probe)
                    for probe in late_system.probes(model)
                ]
        except (ApiError, TimeoutError):
            return "in place"
        place = late_system.place_shown_by([body for _, body in answers])
        if not any(status in _PASSING_STATUSES for status, _ in answers):
            record.late_system_place = place
        return place

    async def tokenizer_keeps_spaces(
        self, profile: Profile, model: str, headers: CIMultiDict[str]
    ) -> bool:
        """Whether /detokenize is known to keep a space before punctuation."""
        record = self.record_of(profile, model)
        if record.tokenizer_keeps_spaces is not None:
            return record.tokenizer_keeps_spaces

        async def post(path: str, **fields: object) -> Json:
            body = rawjson.dumps({"model": model, **fields})
            return rawjson.loads((await self._backends.fetch(profile, path, headers, body))[1])

        try:
            async with asyncio.timeout(_FIRST_WAIT_SECONDS):
                ids = (await post("/tokenize", prompt=_SPACED))["tokens"]
                keeps = _SPACED in (await post("/detokenize", tokens=ids))["prompt"]
        except (ApiError, TimeoutError):
            return False
        except rawjson.UNREADABLE:
            keeps = False
        record.tokenizer_keeps_spaces = keeps
        return keeps

    def replacement(self, profile: Profile, response_id: str) -> str | None:
        """The id of the stored re-ask whose calls the client was given under `response_id`."""
        return self._replaced.get((profile.upstream, response_id))

    def replace(self, profile: Profile, response_id: str, replacement: str) -> None:
        self._replaced[profile.upstream, response_id] = replacement

    async def close(self) -> None:
        tasks = [backend.asking for backend in self._known.values() if backend.asking]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _backend(self, url: URL) -> _Backend:
        return self._known.get(url) or self._known.setdefault(url, _Backend())

    async def _ask(
        self, backend: _Backend, profile: Profile, credentials: dict[str, str], for_a_client: bool
    ) -> None:
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                headers = CIMultiDict(credentials)
                status, body = await self._backends.fetch(profile, "/v1/models", headers)
            listed = servers_of(listings_in(body) or ())
            usual = servers.usual_among(listed.values())
            if await self._has_no_store(usual, profile, headers):
                usual = servers.storing_nothing(usual)
        except (ApiError, TimeoutError):
            return
        finally:
            backend.asking = None
        # At start-up we have no client's key, so after a refusal the first client asks again.
        backend.has_answered = for_a_client or status == 200
        if listed:
            if usual is not backend.usual:
                log.info("%s is %s", shown(profile.upstream), usual.name)
            known = {model: server for model, server in listed.items() if server is not UNKNOWN}
            # A gateway's list names no server, so what its replies have shown is kept.
            backend.by_model = {**backend.by_model, **known} if usual is UNKNOWN else {}
            backend.usual, backend.is_a_gateway = usual, not known

    async def _has_no_store(
        self, server: Server, profile: Profile, headers: CIMultiDict[str]
    ) -> bool:
        """Whether the server says so. A Responses request then loses nothing by a translation."""
        if not server.without_a_store:
            return False
        try:
            async with asyncio.timeout(_FIRST_WAIT_SECONDS):
                _, body = await self._backends.fetch(profile, _NO_SUCH_RESPONSE, headers)
        except (ApiError, TimeoutError):
            return False
        return server.without_a_store.encode() in body


def servers_of(listings: Iterable[Listing]) -> dict[str, Server]:
    return {listing.id: servers.by_owner(str(listing.owned_by)) for listing in listings}


@dataclass(frozen=True, slots=True)
class Services:
    """What all requests share."""

    backends: Backends
    backend_state: BackendState
    telemetry: Telemetry
    settings: Settings
    afterwork: set[asyncio.Task[None]] = field(
        default_factory=set
    )  # begun once a response has gone
