"""Asking a backend whether it has a model, and how much context it gives it."""

import asyncio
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
from repair.internal import listed, quoted

T = TypeVar("T")
_ANSWER_SECONDS = 10
_LOADING_SECONDS = 300
_POLL_SECONDS = 0.25


class Listing(Struct):
    """An entry of /v1/models. Only `id` is standard, so the rest may be anything."""

    id: str
    max_model_len: object = None  # vLLM and SGLang
    max_input_tokens: object = None  # LiteLLM
    meta: object = None  # llama.cpp, as is the rest
    owned_by: object = None
    aliases: object = None
    status: object = None  # only from a router, which has several models to choose from


def entries_in(body: bytes) -> list[dict[str, Json]] | None:
    """None if `body` is no list of models."""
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


class _Modelfile(Struct):
    parameters: str = ""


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
    """The backend or the model is not there. The message says what to do."""


class Unlisted(DiscoveryError):
    """The backend does not list the model, but may serve it all the same."""


class Discovery:
    def __init__(self, backends: Backends, profile: Profile) -> None:
        self._backends, self._profile = backends, profile
        self._backend = f"The backend at {shown(profile.upstream)}"

    async def find(self, model: str) -> Listing:
        listings = await self._listings()
        for listing in listings:
            if _goes_by(listing, model) or _takes_any_name(listing):
                return listing
        names = [listing.id for listing in listings]
        # Ollama serves its cloud models without listing them.
        is_sure = all(map(_lists_all, listings)) and not model.endswith((":cloud", "-cloud"))
        text = (
            f"{self._backend} {'has no' if is_sure else 'does not list the'} model {quoted(model)}."
        )
        if nearest := fuzzy.extractOne(model, names, score_cutoff=80):
            text += f" Did you mean {quoted(nearest[0])}?"
        text += f" It serves {listed(names, 8, quoted) or 'none'}."
        raise DiscoveryError(text) if is_sure else Unlisted(text)

    async def context_window(self, listing: Listing) -> int | None:
        """What is served, which is often far less than what the model was trained for."""
        return (
            _listed_context(listing)
            or await self._ollama_context(listing.id)
            or await self._lm_studio_context(listing.id)
            or await self._llama_cpp_context(listing.id)
        )

    async def _listings(self) -> list[Listing]:
        deadline = time.monotonic() + _LOADING_SECONDS
        try:
            while True:
                status, body = await self._send("/v1/models", None, _ANSWER_SECONDS)
                if status != 503 or time.monotonic() > deadline:  # llama.cpp, while it loads
                    break
                await asyncio.sleep(_POLL_SECONDS)
        except ApiError as error:
            raise DiscoveryError(str(error)) from None
        if status in (401, 403):
            advice = "Set api_key_env in the profile to the variable that holds its key."
            raise DiscoveryError(f"{self._backend} answered {status}. {advice}")
        if (listings := listings_in(body)) is None:
            text = f"answered {status} at /v1/models, with no list of models"
            raise DiscoveryError(f"{self._backend} {text}. Is it ready, and is --upstream right?")
        return listings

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
        # Ollama picks the size as it loads the model, which a request without a prompt makes it
        # do. Another client may have it loaded at a size that /v1 would not get.
        await self._ask(object, "/api/generate", {"model": model}, _LOADING_SECONDS)
        running = await self._ask(_Running, "/api/ps")
        for loaded in running.models if running else ():
            if loaded.name == model and loaded.context_length:
                return loaded.context_length
        modelfile = await self._ask(_Modelfile, "/api/show", {"model": model})
        size = modelfile and re.search(r"(?m)^num_ctx\s+(\d+)", modelfile.parameters)
        return int(size[1]) if size else None

    async def _llama_cpp_context(self, model: str) -> int | None:
        props = await self._ask(_Props, str(URL("/props").with_query(model=model)))
        return (props and props.slot.n_ctx) or None  # a router says 0

    async def _ask(
        self,
        shape: type[T],
        target: str,
        body: dict[str, str] | None = None,
        seconds: float = _ANSWER_SECONDS,
    ) -> T | None:
        """None if this is not the kind of server that has the route."""
        try:
            status, data = await self._send(target, body, seconds)
            return msgspec.json.decode(data, type=shape) if status == 200 else None
        except (ApiError, ValueError):
            return None

    async def _send(
        self, target: str, body: dict[str, str] | None, seconds: float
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


def _lists_all(listing: Listing) -> bool:
    """Gateways have wildcards and hidden names, and other servers load what they are asked for."""
    return listing.owned_by in ("vllm", "library", "llamacpp")


def _listed_context(listing: Listing) -> int | None:
    meta = listing.meta if isinstance(listing.meta, dict) else {}
    size = listing.max_model_len or listing.max_input_tokens or meta.get("n_ctx")
    return size if isinstance(size, int) and size > 0 else None


def _takes_any_name(listing: Listing) -> bool:
    """llama-server lists its one model by the file's name, and ignores the name in a request."""
    return listing.owned_by == "llamacpp" and listing.status is None
