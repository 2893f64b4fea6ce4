"""A backend's answer to /v1/models."""

import msgspec
from msgspec import Struct

from repair.internal import Json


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
