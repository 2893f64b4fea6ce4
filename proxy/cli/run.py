"""`toolmend run`: a coding agent behind a proxy of its own, with a window that it can work in."""

import contextlib
import functools
import logging
import logging.handlers
import os
import shlex
import shutil
import signal
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import click
from rich.console import Console
from yarl import URL

from proxy.cli import display, embedded, options, window
from proxy.cli.agents import AGENTS, Agent
from proxy.cli.agents.launch import NO_KEY, Session
from proxy.cli.handover import hand_over
from proxy.cli.options import setting
from proxy.cli.watchdog import Watchdog
from proxy.config.environment import default_store, kill_switch
from proxy.config.profile_file import ProfileFile
from proxy.config.profile_parser import Overrides
from proxy.model.profile import Profile, Profiles
from proxy.model.settings import MIB, Settings, shown
from proxy.server import process
from proxy.telemetry import logs
from proxy.telemetry.metrics import Metrics
from proxy.upstream.backends import Backends
from proxy.upstream.discovery import Discovery, DiscoveryError
from repair.internal import listed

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
    callback=options.model_name,
    help="The model for all the agent's requests. Without it, the backend's models are listed.",
)
@setting(
    "--context",
    type=click.IntRange(min=1024),
    metavar="TOKENS",
    show_default=f"the backend's, or {window.USUAL_TOKENS} if Ollama's is too small",
    help="The agent's context window. Ollama is asked for it.",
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
    model: str | None,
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

    If Ollama's context window is too small for the agent, a model with a larger one is derived,
    and removed at the end.

    Exits with the agent's status, or 128+N if signal N ended it. Before that: with 127 if the
    agent cannot be started, 1 if the backend or the model is missing or the window is too small,
    and 2 for a mistake in the flags or the profiles, or without --model.
    """
    file = options.load_profiles(profiles, upstream, overrides)
    for note in [f"using {file.path.absolute()}", *file.notes] if file.path else file.notes:
        display.say(note)
    settings = Settings(
        ca_file=ca_file, store=store, capture=capture, relay_only=bool(kill_switch())
    )
    if model is None:
        models = process.run_loop(_models_to_choose_from(settings, file.current))
        raise options.BadInput(display.inert(f"Choose a model with --model. {models}"))
    order = Order(AGENTS[agent], model, context, arguments)
    _require(order.agent)
    try:
        status = process.run_loop(_run(order, settings, file, log))
    except (DiscoveryError, process.StartError) as error:
        raise click.ClickException(display.inert(error)) from None
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    # On a terminal the agent has printed its own command for resuming, which bypasses the proxy.
    if sys.stdin.isatty():
        display.say(f"to resume: {resuming(order)}")
    raise SystemExit(status)


def resuming(order: Order) -> str:
    """The command line that continues the agent's session, with the same flags for toolmend."""
    own = sys.argv[1 : len(sys.argv) - len(order.arguments)]
    words = takewhile(lambda word: word != "--", own)
    return shlex.join(["toolmend", *words, "--", *order.agent.resume])


async def _models_to_choose_from(settings: Settings, profiles: Profiles) -> str:
    """For each backend, its models or why they are not known. Then the profiles' own names."""
    groups = []
    for profile in profiles.one_for_each_backend:
        try:
            async with _discovery(settings, profile) as discovery:
                names = [listing.id for listing in await discovery.listings(patience=0)]
        except DiscoveryError as error:
            groups.append(str(error))
            continue
        names = [name for name in names if not window.is_derived(name)]
        heading = f"The backend at {shown(profile.upstream)} serves{':' if names else ' none.'}"
        groups.append("\n  ".join([heading, *names]))
    if profiles.aliases:
        groups.append("\n  ".join(["The profiles add:", *profiles.aliases]))
    return "\n".join(groups)


def _pinned(order: Order, profiles: Profiles) -> Profile:
    """The one profile for every request, since sub-agents ask for models that the backend lacks."""
    profile = profiles.for_model(order.model)
    return replace(
        profile,
        model=profile.model or order.model,
        client=order.agent.name if profile.client == "auto" else profile.client,
        # A profile's key replaces the agent's, which may be the user's real key for its vendor.
        api_key=profile.api_key or NO_KEY,
    )


def profiles_for_the_run(
    order: Order, at_start: Profiles, derived: str | None, current: Profiles
) -> Profiles:
    """What the proxy uses in place of the `current` version of the user's profiles.

    Requests go to the derived model, unless the file has since been edited to name another backend
    or another model, for which nothing was derived.
    """
    first, now = _pinned(order, at_start), _pinned(order, current)
    is_unmoved = (now.upstream, now.model) == (first.upstream, first.model)
    return Profiles(replace(now, model=derived) if derived and is_unmoved else now)


def _require(agent: Agent) -> None:
    if os.name != "posix":
        raise CannotStart("this command needs Linux, macOS or WSL; use `toolmend serve` instead")
    if not shutil.which(agent.name):
        advice = f"Install it with: npm install -g {agent.npm_package}"
        raise CannotStart(f"{agent.name} is not on PATH. {advice}")


def _log_to(path: Path) -> None:
    """Send the proxy's log to a file, because the agent is drawing on the terminal."""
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


async def _run(order: Order, settings: Settings, file: ProfileFile, log: Path) -> int:
    at_start = file.current
    with Watchdog() as watchdog:
        profile = _pinned(order, at_start)
        context, derived = await _prepare_window(order, settings, profile, watchdog)
        file.adapt(functools.partial(profiles_for_the_run, order, at_start, derived))
        _log_to(log)
        scratch = Path(tempfile.mkdtemp(prefix="toolmend-"))
        watchdog.report(folder=str(scratch))
        async with embedded.proxy(settings, file) as proxy:
            url = str(proxy.url)
            session = Session(url, order.model, context, order.arguments, os.environ, scratch)
            status = await _run_agent(order.agent, session, watchdog)
    display.say(_summary(proxy.metrics, file.current.defaults))
    return status


async def _prepare_window(
    order: Order, settings: Settings, profile: Profile, watchdog: Watchdog
) -> tuple[int | None, str | None]:
    """Return the size of the agent's window, and the model that was derived to get it, if any."""
    derived = None
    async with _discovery(settings, profile) as discovery:
        listing = await embedded.find_model(discovery, profile.model or order.model)
        offered = await window.measure(discovery, listing)
        choice = window.choose(offered, order.agent, order.context)
        if choice.tokens and choice.must_derive:
            model = window.new_model(listing.id, profile, settings.ca_file)
            try:
                await window.derive(discovery, listing.id, choice.tokens, model, watchdog)
            except DiscoveryError as error:
                if offered.served:
                    raise
                # Some servers imitate a part of Ollama's API, and their window may well be enough.
                display.say(f"{error.problem} Going on with a window of unknown size.")
                return order.context, None
            derived = model["name"]
            await window.check_that_it_loads(discovery, derived, choice.tokens, order.agent)
    for note in window.notes(offered, order.agent, order.context, choice.tokens, derived):
        display.say(note)
    return choice.tokens, derived


@contextlib.asynccontextmanager
async def _discovery(settings: Settings, profile: Profile) -> AsyncIterator[Discovery]:
    """Connect to the profile's backend, and show a spinner, since loading a model takes long."""
    backends = Backends(settings)
    try:
        with Console(stderr=True).status("Waiting for the backend"):
            yield Discovery(backends, profile)
    finally:
        await backends.close()


async def _run_agent(agent: Agent, session: Session, watchdog: Watchdog) -> int:
    launch = agent.launch(session)
    environment = {**session.environment, **_no_proxy(session), **launch.variables}
    try:
        for path, text in launch.files.items():
            path.write_text(text, "utf-8")
        return await hand_over([agent.name, *launch.arguments], environment, watchdog)
    except OSError as error:
        raise CannotStart(f"{agent.name} cannot be started: {error}") from None


def _no_proxy(session: Session) -> Mapping[str, str]:
    """Add our host to NO_PROXY, so that the agent does not send its requests to HTTP_PROXY."""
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
