"""Asking a backend which models it has and how much context it gives them, and Ollama for more."""

import asyncio
import contextlib
import re
import time
from typing import TypeVar

import msgspec
from msgspec import Struct, field
from multidict import CIMultiDict
from rapidfuzz import process as fuzzy
from yarl import URL

from proxy.model import Json
from proxy.model.errors import ApiError
from proxy.model.profile import Profile
from proxy.model.settings import shown
from proxy.upstream.backends import Backends
from repair.internal import clip, listed, quoted

T = TypeVar("T")
_ANSWER_SECONDS = 10
_LOADING_SECONDS = 300
_POLL_SECONDS = 0.25
KEY_FIX = "Set api_key_env in the profile to the variable that holds the backend's key."


class Listing(Struct):
    """An entry of /v1/models. Only `id` is standard, so the other fields may hold anything."""

    id: str
    max_model_len: object = None  # vLLM and SGLang
    max_input_tokens: object = None  # LiteLLM
    meta: object = None  # llama.cpp and llama-swap
    owned_by: object = None
    aliases: object = None  # llama.cpp
    status: object = None  # only from a llama.cpp router, which serves several models


def entries_in(body: bytes) -> list[dict[str, Json]] | None:
    """The entries in a body from /v1/models, or None if the body is not a list of models."""
    try:
        entries = msgspec.json.decode(body)["data"] or []  # null from an Ollama without models
        return [entry for entry in entries if isinstance(entry["id"], str)]
    except (ValueError, RecursionError, TypeError, LookupError):
        return None


def listings_in(body: bytes) -> list[Listing] | None:
    entries = entries_in(body)
    return None if entries is None else msgspec.convert(entries, list[Listing])


class _Slot(Struct):
    n_ctx: int | None = None


class _Props(Struct):
    slot: _Slot = field(name="default_generation_settings")


class _Loaded(Struct):
    name: str
    context_length: int | None = None


class _Running(Struct):
    models: list[_Loaded]


class OllamaModel(Struct):
    """What Ollama's /api/show says of a model."""

    parameters: str = ""
    model_info: dict[str, Json] | None = None
    remote_host: str = ""  # set for a cloud model

    @property
    def context_limit(self) -> int | None:
        """The most that the model can hold. Ollama lowers any larger `num_ctx` to this."""
        info = self.model_info or {}
        size = info.get(f"{info.get('general.architecture')}.context_length")
        return size if isinstance(size, int) and size > 0 else None

    @property
    def own_context(self) -> int | None:
        """The window that the model's `num_ctx` parameter gives it, if it has one."""
        found = re.search(r"(?m)^num_ctx\s+(\d+)", self.parameters)
        return min(int(found[1]), self.context_limit or int(found[1])) if found else None


class _InstanceConfig(Struct):
    context_length: int | None = None


class _Instance(Struct):
    id: str
    config: _InstanceConfig


class _Downloaded(Struct):
    key: str
    loaded_instances: tuple[_Instance, ...] = ()


class _Library(Struct):
    models: list[_Downloaded]


class DiscoveryError(Exception):
    """The backend, the model or the window is not there. `fix` says what to do about it."""

    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"{problem} {fix}".rstrip())
        self.problem, self.fix = problem, fix


class OllamaRefused(Exception):
    """Ollama did not load or create a model. If the answer was lost, it may still be doing so."""

    def __init__(self, reason: str, is_answer_lost: bool) -> None:
        super().__init__(reason.rstrip("."))
        self.is_answer_lost = is_answer_lost


class Unlisted(DiscoveryError):
    """The backend does not list the model, but may serve it all the same."""


class Discovery:
    def __init__(self, backends: Backends, profile: Profile) -> None:
        self._backends, self._profile = backends, profile
        self._backend = f"The backend at {shown(profile.upstream)}"

    async def listings(self, patience: float = _LOADING_SECONDS) -> list[Listing]:
        """The backend's models. A 503, which means "loading", is retried for `patience` seconds."""
        deadline = time.monotonic() + patience
        try:
            while True:
                status, body = await self._send("/v1/models", None, _ANSWER_SECONDS)
                if status != 503 or time.monotonic() >= deadline:
                    break
                await asyncio.sleep(_POLL_SECONDS)
        except ApiError as error:
            # The message of an ApiError has its own advice, where there is any to give.
            raise DiscoveryError(error.message.removeprefix("[toolmend] "), "") from None
        if status in (401, 403):
            raise DiscoveryError(f"{self._backend} answered {status}.", KEY_FIX)
        if (listings := listings_in(body)) is None:
            problem = f"{self._backend} answered {status} at /v1/models, with no list of models."
            raise DiscoveryError(problem, "Is it ready, and is --upstream right?")
        return listings

    async def find(self, model: str) -> Listing:
        return self.find_among(await self.listings(), model)

    def find_among(self, listings: list[Listing], model: str) -> Listing:
        """The listing that serves `model`. Raises Unlisted if the list may be incomplete."""
        for listing in listings:
            if _goes_by(listing, model) or _takes_any_name(listing):
                return listing
        names = [listing.id for listing in listings]
        # Ollama serves its cloud models without listing them.
        is_sure = all(map(_lists_all, listings)) and not _is_in_the_cloud(model)
        lacks = "has no" if is_sure else "does not list the"
        fix = f"It serves {listed(names, 8, quoted) or 'none'}."
        if nearest := fuzzy.extractOne(model, names, score_cutoff=80):
            fix = f"Did you mean {quoted(nearest[0])}? {fix}"
        error = DiscoveryError if is_sure else Unlisted
        raise error(f"{self._backend} {lacks} model {quoted(model)}.", fix)

    async def context_window(self, listing: Listing) -> int | None:
        """The window that a request gets, which is often far less than the model can hold."""
        return (
            _listed_context(listing)
            or await self._ollama_context(listing.id)
            or await self._lm_studio_context(listing.id)
            or await self._llama_cpp_context(listing.id)
        )

    async def ollama_model(self, listing: Listing) -> OllamaModel | None:
        """The model's description if Ollama runs it on its own machine, and otherwise None."""
        if _listed_context(listing) or _is_in_the_cloud(listing.id):
            return None
        if await self._ask(_Running, "/api/ps") is None:
            return None
        model = await self._ask(OllamaModel, "/api/show", {"model": listing.id})
        return model if model and not model.remote_host else None

    async def derive(self, base: str, name: str, tokens: int) -> None:
        """Have Ollama create `name`, which is `base` with another window. No weights are copied."""
        order = {"model": name, "from": base, "parameters": {"num_ctx": tokens}, "stream": False}
        await self._order("/api/create", order)

    async def load(self, model: str, tokens: int | None = None) -> int | None:
        """Have Ollama load a model, with a window of `tokens` if given, and return its window.

        A request without a prompt loads the model and generates nothing. The result is None if
        /api/ps does not tell, as when the same weights are already loaded under another name.
        """
        options = {"options": {"num_ctx": tokens}} if tokens else {}
        await self._order("/api/generate", {"model": model, **options})
        running = await self._ask(_Running, "/api/ps")
        loaded = running.models if running else ()
        return next((each.context_length for each in loaded if each.name == model), None)

    async def _lm_studio_context(self, model: str) -> int | None:
        library = await self._ask(_Library, "/api/v1/models")
        instances = (
            instance
            for each in (library.models if library else ())
            for instance in each.loaded_instances
            if model in (each.key, instance.id)
        )
        return next((instance.config.context_length for instance in instances), None)

    async def _ollama_context(self, model: str) -> int | None:
        if await self._ask(_Running, "/api/ps") is None:
            return None
        # Ollama picks the size as it loads the model. A size that /api/ps shows before that may be
        # one that another client asked for, and that a request to /v1 would not get.
        with contextlib.suppress(OllamaRefused):
            if size := await self.load(model):
                return size
        described = await self._ask(OllamaModel, "/api/show", {"model": model})
        return described.own_context if described else None

    async def _llama_cpp_context(self, model: str) -> int | None:
        props = await self._ask(_Props, str(URL("/props").with_query(model=model)))
        return (props and props.slot.n_ctx) or None  # a router gives 0

    async def _order(self, target: str, body: dict[str, Json]) -> None:
        """Ask Ollama to do something. A failure raises OllamaRefused, with Ollama's own words."""
        try:
            status, data = await self._send(target, body, _LOADING_SECONDS)
        except ApiError as error:
            reason = error.message.removeprefix("[toolmend] ")
            raise OllamaRefused(reason, is_answer_lost=True) from None
        if status != 200:
            try:
                words = str(msgspec.json.decode(data)["error"])
            except (ValueError, TypeError, LookupError):
                words = f"it answered {status}"
            key = self._profile.api_key
            words = words.replace(key, "(the key)") if key else words
            # These two statuses come from a reverse proxy that has stopped waiting for Ollama.
            raise OllamaRefused(clip(words, 300), is_answer_lost=status in (502, 504))

    async def _ask(
        self, shape: type[T], target: str, body: dict[str, Json] | None = None
    ) -> T | None:
        """The answer as a `shape`, or None if this kind of server does not have the route."""
        try:
            status, data = await self._send(target, body, _ANSWER_SECONDS)
            return msgspec.json.decode(data, type=shape) if status == 200 else None
        except (ApiError, ValueError):
            return None

    async def _send(
        self, target: str, body: dict[str, Json] | None, seconds: float
    ) -> tuple[int, bytes]:
        data = msgspec.json.encode(body) if body else None
        try:
            async with asyncio.timeout(seconds):
                return await self._backends.fetch(self._profile, target, CIMultiDict(), data)
        except TimeoutError:
            text = f"{self._backend} did not answer within {seconds:g} s."
            raise ApiError(504, "upstream_timeout", text) from None


def _goes_by(listing: Listing, model: str) -> bool:
    if ":" in listing.id:  # Ollama's NAME:TAG, which it finds in any case
        return listing.id.lower() in (model.lower(), f"{model.lower()}:latest")
    match listing.meta:
        case {"llamaswap": {"aliases": list(aliases)}} if model in aliases:
            return True
    return model == listing.id or (isinstance(listing.aliases, list) and model in listing.aliases)


def _is_in_the_cloud(model: str) -> bool:
    return model.endswith((":cloud", "-cloud"))


def _lists_all(listing: Listing) -> bool:
    """Whether this entry comes from a server whose list is complete: vLLM, Ollama or llama.cpp.

    Gateways have wildcards and hidden names, and other servers load whatever they are asked for.
    """
    return listing.owned_by in ("vllm", "library", "llamacpp")


def _listed_context(listing: Listing) -> int | None:
    meta = listing.meta if isinstance(listing.meta, dict) else {}
    size = listing.max_model_len or listing.max_input_tokens or meta.get("n_ctx")
    return size if isinstance(size, int) and size > 0 else None


def _takes_any_name(listing: Listing) -> bool:
    """llama-server lists its one model by the file's name, and ignores the name in a request."""
    return listing.owned_by == "llamacpp" and listing.status is None
