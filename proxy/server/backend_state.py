"""What the proxy knows of its backends: which server each is, and what each has taught it."""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from cachetools import LRUCache, TTLCache
from multidict import CIMultiDict
from yarl import URL

from proxy.model import Json
from proxy.model.calls import AllowedTools
from proxy.model.edits import Peek
from proxy.model.errors import ApiError
from proxy.model.profile import Profile
from proxy.model.settings import Settings, shown
from proxy.server.when_to_translate import Lack
from proxy.telemetry.recorder import Telemetry
from proxy.turn.known import servers
from proxy.turn.known.servers import UNKNOWN, Server
from proxy.turn.request.outbound import Workarounds
from proxy.upstream.backends import Backends
from proxy.upstream.discovery import Listing, listings_in
from proxy.wire import rawjson
from proxy.wire.translation import late_system

log = logging.getLogger("toolmend")
_FIRST_WAIT_SECONDS = 1
_PROBE_SECONDS = 10
_FRESH_SECONDS = 60
_PASSING_STATUSES = (401, 403, 429, 502, 503, 504)
_Topic = Literal["cut prompt", "tools left out"]
_WORKAROUND_SECONDS = 3600  # a model may be replaced under its name
_MAX_ENTRIES = 4096  # in each table
_SPACED = "git add . && ls ./a , b"
_NO_WORKAROUNDS = Workarounds()
_OF_A_GATEWAY = Workarounds(refused=frozenset({Peek("token ids")}))  # it has no /detokenize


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
        self._workarounds: TTLCache[tuple[URL, str, bytes | None], Workarounds]
        self._workarounds = TTLCache(_MAX_ENTRIES, _WORKAROUND_SECONDS)
        self._replaced: LRUCache[tuple[URL, str], str] = LRUCache(_MAX_ENTRIES)
        self._lacks: TTLCache[tuple[URL, str, str], frozenset[Lack]]
        self._lacks = TTLCache(_MAX_ENTRIES, _WORKAROUND_SECONDS)
        self._places: TTLCache[tuple[URL, str], late_system.Place]
        self._places = TTLCache(_MAX_ENTRIES, _WORKAROUND_SECONDS)
        self._keeps_spaces: TTLCache[tuple[URL, str], bool]
        self._keeps_spaces = TTLCache(_MAX_ENTRIES, _WORKAROUND_SECONDS)
        self._warned: set[tuple[URL, str, _Topic]] = set()

    async def server(self, profile: Profile, model: str, headers: Mapping[str, str]) -> Server:
        """Only a backend's first request waits, briefly, and only if we could not ask at start."""
        backend = self._backend(profile.upstream)
        if not backend.has_answered:
            await asyncio.wait([self.ask(profile, headers)], timeout=_FIRST_WAIT_SECONDS)
            backend.has_answered |= backend.asking is not None  # it is slow, so wait no more
        elif time.monotonic() - backend.asked_at > _FRESH_SECONDS:
            self.ask(profile, headers)
        return servers.BY_NAME.get(profile.server) or backend.by_model.get(model, backend.usual)

    def ask(self, profile: Profile, headers: Mapping[str, str]) -> asyncio.Task[None]:
        """Find out in the background, with the credentials in `headers` if it has any."""
        backend = self._backend(profile.upstream)
        if backend.asking is None:
            backend.asked_at = time.monotonic()
            own = {
                name: headers[name] for name in ("Authorization", "x-api-key") if name in headers
            }
            backend.asking = asyncio.create_task(self._ask(backend, profile, own, bool(headers)))
        return backend.asking

    def saw(self, profile: Profile, model: str, server: Server) -> None:
        """A reply has given its server away."""
        backend = self._backend(profile.upstream)
        if len(backend.by_model) < _MAX_ENTRIES:
            backend.by_model = {**backend.by_model, model: server}

    def workarounds(self, profile: Profile, model: str, tools: AllowedTools) -> Workarounds:
        usual = _OF_A_GATEWAY if self._backend(profile.upstream).is_a_gateway else _NO_WORKAROUNDS
        if not self._workarounds:
            return usual
        general = self._workarounds.get((profile.upstream, model, None), usual)
        own = self._workarounds.get((profile.upstream, model, tools.digest), _NO_WORKAROUNDS)
        return Workarounds(general.mends | own.mends, general.refused)

    def learn(self, profile: Profile, model: str, tools: AllowedTools, new: Workarounds) -> None:
        own = frozenset(mend for mend in new.mends if mend.about == "the schemas")
        self._workarounds[profile.upstream, model, None] = Workarounds(new.mends - own, new.refused)
        if own:
            self._workarounds[profile.upstream, model, tools.digest] = Workarounds(own)

    def lacks(self, profile: Profile, model: str, path: str) -> frozenset[Lack]:
        """By model, as a gateway's servers differ, and by path, as a client may mistype it."""
        return self._lacks.get((profile.upstream, model, path), frozenset())

    def note_lack(self, profile: Profile, model: str, path: str, lack: Lack) -> None:
        self._lacks[profile.upstream, model, path] = self.lacks(profile, model, path) | {lack}

    def late_system_place(self, profile: Profile, model: str) -> late_system.Place | None:
        return self._places.get((profile.upstream, model))

    async def find_late_system_place(
        self, profile: Profile, model: str, path: str, headers: CIMultiDict[str]
    ) -> late_system.Place:
        """`path` is that of Messages. A wrong key or a busy backend teaches nothing."""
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
            self._places[profile.upstream, model] = place
        return place

    async def tokenizer_keeps_spaces(
        self, profile: Profile, model: str, headers: CIMultiDict[str]
    ) -> bool:
        """Whether /detokenize is known to keep a space before punctuation."""
        if (known := self._keeps_spaces.get((profile.upstream, model))) is not None:
            return known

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
        self._keeps_spaces[profile.upstream, model] = keeps
        return keeps

    def replacement(self, profile: Profile, response_id: str) -> str | None:
        """The stored re-ask whose calls went out under this id."""
        return self._replaced.get((profile.upstream, response_id))

    def replace(self, profile: Profile, response_id: str, replacement: str) -> None:
        self._replaced[profile.upstream, response_id] = replacement

    def has_warned(self, profile: Profile, model: str, topic: _Topic) -> bool:
        return (profile.upstream, model, topic) in self._warned or len(self._warned) >= _MAX_ENTRIES

    def note_warning(self, profile: Profile, model: str, topic: _Topic) -> None:
        self._warned.add((profile.upstream, model, topic))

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
        except (ApiError, TimeoutError):
            return
        finally:
            backend.asking = None
        # At start we have no client's key to show, so only a list of models settles it then.
        backend.has_answered = for_a_client or status == 200
        if listed := servers_of(listings_in(body) or ()):
            usual = servers.usual_among(listed.values())
            if usual is not backend.usual:
                log.info("%s is %s", shown(profile.upstream), usual.name)
            known = {model: server for model, server in listed.items() if server is not UNKNOWN}
            # What replies have shown behind a gateway stays known.
            backend.by_model = {**backend.by_model, **known} if usual is UNKNOWN else {}
            backend.usual, backend.is_a_gateway = usual, not known


def servers_of(listings: Iterable[Listing]) -> dict[str, Server]:
    return {listing.id: servers.by_owner(str(listing.owned_by)) for listing in listings}


@dataclass(frozen=True, slots=True)
class Services:
    """What all requests share."""

    backends: Backends
    backend_state: BackendState
    telemetry: Telemetry
    settings: Settings
