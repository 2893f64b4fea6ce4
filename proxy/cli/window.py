"""Getting a context window that a coding agent can work in, for `run` and `doctor`.

An agent whose window cannot hold its own instructions and tools does not fail cleanly: OpenCode
compacts its history without end, and Ollama drops the user's task and answers all the same. Most
backends fix their window when they start, so a small one can only be reported. Ollama's is 4,096
tokens on most machines and its /v1 routes take no other, but a model can be derived that has a
larger one and shares the original's weights.
"""

import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from aiohttp import BasicAuth
from multidict import CIMultiDict

from proxy.cli.agents import Agent
from proxy.cli.watchdog import DerivedModel, Watchdog
from proxy.model.profile import Profile
from proxy.model.settings import shown
from proxy.upstream.discovery import Discovery, DiscoveryError, Listing, OllamaRefused
from proxy.upstream.headers import with_credentials

USUAL_TOKENS = 32_768  # what Ollama is asked for, unless --context gives another size
_DERIVED_NAME = re.compile(r":.*-toolmend-[0-9a-f]{12}$")
_KEPT_TAG_CHARS = 50  # Ollama allows a tag 80 characters, and our suffix takes 22
_HOW_TO_RAISE = {
    "vllm": "Start vLLM with --max-model-len {}, or more.",
    "sglang": "Start SGLang with --context-length {}, or more.",
    "llamacpp": "Start llama-server with --ctx-size {}, or more, for each of its --parallel slots.",
    "organization_owner": "Load the model in LM Studio with a context length of {}, or more.",
}


@dataclass(frozen=True)
class Window:
    """What a backend offers for one model. A size is None if the backend does not tell it.

    `served` is the size that a request gets now. `can_grow` is true for a model that Ollama runs
    itself, and `limit` is then the most that the model can hold.
    """

    listing: Listing
    served: int | None
    can_grow: bool = False
    limit: int | None = None


@dataclass(frozen=True)
class Choice:
    """The size to tell the agent of, and whether a model must be derived to get it."""

    tokens: int | None
    must_derive: bool = False


async def measure(discovery: Discovery, listing: Listing) -> Window:
    served = await discovery.context_window(listing)
    model = await discovery.ollama_model(listing)
    if model is None:
        return Window(listing, served)
    return Window(listing, served, can_grow=True, limit=model.context_limit)


def choose(window: Window, agent: Agent, asked: int | None = None) -> Choice:
    """Decide on the agent's window. `asked` is the value of --context.

    Raises DiscoveryError, with the fix, if the backend cannot give what the agent needs. A user who
    asks for less than that is trusted, since an agent can be set up with a shorter prompt.
    """
    served, least = window.served, min(asked or agent.least_window, agent.least_window)
    if served and served >= (asked or least):
        return Choice(asked or served)
    if window.can_grow:
        wanted = asked or USUAL_TOKENS
        tokens = min(wanted, window.limit or wanted)
        if tokens < least:
            raise too_small(window, {agent.name: least})
        return Choice(tokens, must_derive=tokens > (served or 0))
    # A gateway's figure comes from its own table and not from the server, so --context corrects it.
    if served and served < least and not (asked and window.listing.max_input_tokens):
        raise too_small(window, {agent.name: least})
    return Choice(asked)


def too_small(window: Window, needs: Mapping[str, int]) -> DiscoveryError:
    """The diagnosis and the fix for a window that cannot reach what these agents need."""
    listing = window.listing
    need = ", ".join(f"{agent} needs {tokens:,}" for agent, tokens in needs.items())
    if window.can_grow:
        problem = f"{listing.id} can hold only {window.limit:,} tokens of context, and {need}."
        return DiscoveryError(problem, "Choose a model with a longer context.")
    problem = f"The backend gives {listing.id} {window.served:,} tokens of context, and {need}."
    fix = _HOW_TO_RAISE.get(str(listing.owned_by), "Start it with {} or more.")
    if listing.max_input_tokens:
        fix += " If it already has that, give the size with --context."
    return DiscoveryError(problem, fix.format(USUAL_TOKENS))


def notes(
    window: Window, agent: Agent, asked: int | None, tokens: int | None, derived: str | None
) -> Iterator[str]:
    """What to tell the user about the chosen size, `tokens`, and about a `derived` model."""
    served = window.served
    if tokens is None:
        yield "the backend does not tell its context window; give it with --context TOKENS"
        return
    if derived:
        size = f"{served:,} tokens of context" if served else "a context of unknown size"
        yield (
            f"Ollama gives {window.listing.id} {size}, so this run uses {derived}, "
            f"with {tokens:,} tokens, and removes it at the end"
        )
    elif served and tokens > served:
        yield f"the backend reports {served:,} tokens of context, which is less than --context"
    if asked and tokens < asked:
        yield f"the model can hold only {tokens:,} tokens, which is less than --context"
    if tokens < agent.least_window:
        yield f"{agent.name} usually needs {agent.least_window:,} tokens, and --context gives fewer"


async def check_that_it_loads(discovery: Discovery, model: str, tokens: int, agent: Agent) -> None:
    """Have Ollama load `model` with this window. Raises DiscoveryError, with the fix, if not."""
    fix = "Free some memory, or choose a smaller model."
    if tokens > agent.least_window:
        fix += f" Or ask for less: {agent.name} can work with --context {agent.least_window}."
    problem = f"Ollama cannot load the model with {tokens:,} tokens of context"
    try:
        loaded = await discovery.load(model, tokens)
    except OllamaRefused as error:
        raise DiscoveryError(f"{problem}: {error}.", fix) from None
    if loaded and loaded < tokens:
        raise DiscoveryError(f"{problem}: it gave only {loaded:,}.", fix)


async def derive(
    discovery: Discovery, base: str, tokens: int, removal: DerivedModel, watchdog: Watchdog
) -> None:
    """Create the model that `removal` names. The watchdog learns of it before Ollama does."""
    watchdog.report(model=removal, is_creating=True)
    try:
        await discovery.derive(base, removal["name"], tokens)
    except OllamaRefused as error:
        if not error.is_answer_lost:
            watchdog.report(model=None)
        problem = f"Ollama did not create a model with a larger context: {error}."
        raise DiscoveryError(problem, f"Start it with OLLAMA_CONTEXT_LENGTH={tokens}.") from None
    watchdog.report(is_creating=False)


def new_model(base: str, profile: Profile, ca_file: Path | None) -> DerivedModel:
    """A name for a model derived from `base`, and what the watchdog needs to remove it.

    The name has 48 random bits, so it is neither a model of the user's nor that of another run.
    It begins with the base's name, because Ollama picks some models' templates by their names.
    """
    name, _, tag = base.rpartition(":") if ":" in base else (base, "", "latest")
    headers = dict(with_credentials(CIMultiDict(), profile))
    if profile.upstream.user and (password := BasicAuth.from_url(profile.upstream)):
        headers["Authorization"] = password.encode()
    return {
        "name": f"{name}:{tag[:_KEPT_TAG_CHARS]}-toolmend-{secrets.token_hex(6)}",
        "url": shown(profile.upstream),
        "headers": headers,
        "ca_file": str(ca_file.absolute()) if ca_file else None,
    }


def is_derived(model: str) -> bool:
    """Whether this is the model of some `toolmend run`, which will be gone when that run ends."""
    return bool(_DERIVED_NAME.search(model))
