import functools
import logging
import logging.handlers
import os
import shlex
import shutil
import signal
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import click
from rich.console import Console
from yarl import URL

from proxy.cli import display, embedded, options
from proxy.cli.agents import AGENTS, Agent
from proxy.cli.agents.launch import NO_KEY, Session
from proxy.cli.handover import hand_over
from proxy.cli.options import setting
from proxy.config.environment import default_store, kill_switch
from proxy.config.profile_file import ProfileFile
from proxy.config.profile_parser import Overrides
from proxy.model.profile import Profile, Profiles
from proxy.model.settings import MIB, Settings
from proxy.server import process
from proxy.telemetry import logs
from proxy.telemetry.metrics import Metrics
from proxy.upstream.backends import Backends
from proxy.upstream.discovery import Discovery, DiscoveryError
from repair.internal import listed

_SMALL_CONTEXT = 16_000  # an agent's prompt and tools can take more than this
_OUTCOMES = {"clean": "clean", "repaired": "repaired", "reasked": "re-asked", "refused": "refused"}


class CannotStart(click.ClickException):
    exit_code = 127


@dataclass(frozen=True)
class Order:
    """What the user asked for."""

    agent: Agent
    model: str
    context: int | None
    arguments: Sequence[str]


@click.command(options_metavar="--model MODEL [OPTIONS]")
@click.argument("agent", type=click.Choice(list(AGENTS)), metavar="AGENT")
@click.argument("arguments", nargs=-1, metavar="[-- ARGS]")
@setting(
    "--model",
    required=True,
    callback=options.model_name,
    help="The model for all the agent's requests.",
)
@setting(
    "--context",
    type=click.IntRange(min=1024),
    metavar="TOKENS",
    show_default="what the backend reports",
    help="The context window to tell the agent of.",
)
@options.upstream
@options.profiles
@options.overrides
@options.ca_file
@options.store
@options.capture
@setting(
    "--log",
    type=options.FILE,
    default=lambda: default_store().with_name("run.log"),
    show_default="$XDG_STATE_HOME/toolmend/run.log",
    help="Where the proxy logs.",
)
def run(
    agent: str,
    arguments: tuple[str, ...],
    model: str,
    context: int | None,
    upstream: URL | None,
    profiles: Path | None,
    overrides: Overrides,
    ca_file: Path | None,
    store: Path,
    capture: bool,
    log: Path,
) -> None:
    """Run a coding agent through a proxy of its own.

    AGENT is opencode, claude, codex, qwen or pi. It gets ARGS, and keeps its own settings.

    Exits with the agent's status, or 128+N if signal N ended it. Before that: with 127 if the
    agent cannot be started, 1 if the backend or the model is missing, and 2 for a mistake in the
    flags or the profiles.
    """
    order = Order(AGENTS[agent], model, context, arguments)
    file = options.load_profiles(profiles, upstream, overrides)
    file.adapt(functools.partial(_pinned, order))
    _require(order.agent)
    for note in [f"using {file.path.absolute()}", *file.notes] if file.path else file.notes:
        display.say(note)
    settings = Settings(
        ca_file=ca_file,
        store=store,
        capture=capture,
        relay_only=bool(kill_switch()),
    )
    try:
        context = process.run_loop(_discover(order, settings, file.current.defaults))
        _log_to(log)
        status = process.run_loop(_run(replace(order, context=context), settings, file))
    except (DiscoveryError, process.StartError) as error:
        raise click.ClickException(display.inert(error)) from None
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    if sys.stdin.isatty():  # there the agent has printed a hint of its own, which leaves the proxy
        display.say(f"to resume: {resuming(order)}")
    raise SystemExit(status)


def resuming(order: Order) -> str:
    own = sys.argv[1 : len(sys.argv) - len(order.arguments)]
    words = takewhile(lambda word: word != "--", own)
    return shlex.join(["toolmend", *words, "--", *order.agent.resume])


def _pinned(order: Order, profiles: Profiles) -> Profiles:
    """One profile for every request, since sub-agents ask for models that the backend lacks."""
    profile = profiles.for_model(order.model)
    pinned = replace(
        profile,
        model=profile.model or order.model,
        client=order.agent.name if profile.client == "auto" else profile.client,
        # A profile's key replaces the agent's, which may be the user's key for its vendor.
        api_key=profile.api_key or NO_KEY,
    )
    return Profiles(pinned)


def _require(agent: Agent) -> None:
    if os.name != "posix":
        raise CannotStart("this command needs Linux, macOS or WSL; use `toolmend serve` instead")
    if not shutil.which(agent.name):
        advice = f"Install it with: npm install -g {agent.npm_package}"
        raise CannotStart(f"{agent.name} is not on PATH. {advice}")


def _log_to(path: Path) -> None:
    """The terminal is the agent's."""
    handler: logging.Handler
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        handler = logging.handlers.RotatingFileHandler(
            path, maxBytes=MIB, backupCount=1, encoding="utf-8"
        )
    except OSError as error:
        display.say(f"no log is kept, since {path} cannot be written: {error.strerror}")
        handler = logging.NullHandler()
    logs.configure("text", handler=handler)
    logging.captureWarnings(True)
    logging.raiseExceptions = False


async def _discover(order: Order, settings: Settings, profile: Profile) -> int | None:
    """The context window, once the model is known to be there."""
    backends = Backends(settings)
    discovery = Discovery(backends, profile)
    try:
        with Console(stderr=True).status("Waiting for the backend"):
            listing = await embedded.find_model(discovery, profile.model or order.model)
            context = order.context or await discovery.context_window(listing)
    finally:
        await backends.close()
    if context is None:
        display.say("the backend does not tell its context window; give it with --context TOKENS")
    elif context < _SMALL_CONTEXT and not order.context:
        display.say(f"the backend serves only {context} tokens of context, too few for most agents")
    return context


async def _run(order: Order, settings: Settings, profiles: ProfileFile) -> int:
    async with embedded.proxy(settings, profiles) as proxy:
        with tempfile.TemporaryDirectory(prefix="toolmend-") as folder:
            url, scratch = str(proxy.url), Path(folder)
            session = Session(url, order.model, order.context, order.arguments, os.environ, scratch)
            status = await _run_agent(order.agent, session)
    display.say(_summary(proxy.metrics, profiles.current.defaults))
    return status


async def _run_agent(agent: Agent, session: Session) -> int:
    launch = agent.launch(session)
    environment = {**session.environment, **_no_proxy(session), **launch.variables}
    try:
        for path, text in launch.files.items():
            path.write_text(text, "utf-8")
        return await hand_over([agent.name, *launch.arguments], environment, session.scratch)
    except OSError as error:
        raise CannotStart(f"{agent.name} cannot be started: {error}") from None


def _no_proxy(session: Session) -> Mapping[str, str]:
    """The user's HTTP_PROXY must not get the agent's requests to us."""
    names, host = ("no_proxy", "NO_PROXY"), URL(session.url).host
    theirs = next(filter(None, map(session.environment.get, names)), None)
    hosts = theirs if theirs == "*" else ",".join(filter(None, (theirs, host)))
    return dict.fromkeys(names, hosts)


def _summary(metrics: Metrics, profile: Profile) -> str:
    if switch := kill_switch():
        return f"nothing was repaired, since {switch} is set"
    if not profile.repair:
        return "nothing was repaired, since the profile has `repair: false`"
    calls = metrics.totals("calls", "outcome")
    if not calls:
        return "no tool calls, so nothing was repaired"
    counts = ", ".join(f"{calls[outcome]} {word}" for outcome, word in _OUTCOMES.items())
    text = f"{calls.total()} tool call{'s' if calls.total() > 1 else ''}: {counts}"
    if rules := [rule for rule, _ in metrics.totals("rules", "rule").most_common()]:
        text += f" ({listed(rules, 4)})"
    return f"{text}; observed only" if profile.observe else text
