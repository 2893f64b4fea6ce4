"""`toolmend doctor`: checks of the profiles, the backends and one model, each with its fix."""

import re
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import BinaryIO, Literal

import click
from multidict import CIMultiDict
from yarl import URL

from proxy.cli import display, options, saved, window
from proxy.cli.agents import AGENTS, Agent
from proxy.config.environment import kill_switch
from proxy.config.profile_file import ProfileFile
from proxy.config.profile_parser import Overrides, ProfileError
from proxy.model.calls import DeclaredTool
from proxy.model.errors import ApiError
from proxy.model.hints import hints_of
from proxy.model.profile import Profile, Profiles
from proxy.model.settings import Settings, shown
from proxy.model.verdict import Verdict
from proxy.server import offline, process
from proxy.server.backend_state import servers_of
from proxy.server.offline import Offline, Server
from proxy.upstream.backends import Backends
from proxy.upstream.discovery import KEY_FIX, Discovery, DiscoveryError, Listing
from proxy.wire import CHAT, MESSAGES, RESPONSES, Protocol, rawjson
from repair.internal import clip, listed, quoted

_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_WEATHER = {"name": "get_weather", "description": "Get a city's weather", "parameters": _CITY}
_PROBE = {
    "messages": [{"role": "user", "content": "Use the tool to get the weather in Oslo."}],
    "tools": [{"type": "function", "function": _WEATHER}],
    "max_tokens": 1024,
    "temperature": 0,
}
# Which route a request takes depends on the forms of its tools, so these are the forms that the
# real agents declare. Codex adds a `custom` tool only for OpenAI's own models, which it knows.
_CLAUDE_TOOLS = [{"name": "get_weather", "input_schema": _CITY}]
_CODEX_TOOLS = [
    {"type": "function", **_WEATHER},
    {"type": "namespace", "name": "goals", "tools": [{"type": "function", **_WEATHER}]},
    {"type": "web_search"},
]
# The other agents speak chat, which is never translated.
_AGENT_REQUESTS = {
    MESSAGES: ("Claude Code", "/v1/messages", {"tools": _CLAUDE_TOOLS}),
    RESPONSES: ("Codex", "/v1/responses", {"tools": _CODEX_TOOLS, "store": False}),
}
_DOWN_FIX = "Start the backend, or correct --upstream or the profile's upstream."
_PARSER_FIX = (
    "Turn on the server's own tool parser: --enable-auto-tool-choice --tool-call-parser NAME "
    "for vLLM, --jinja for llama-server."
)
_STRICT_FIX = (
    "For Hermes, Llama and Qwen models, start vLLM with --tool-strict-level parameter: "
    "it prevents most misreadings, and so saves re-asks."
)
# The models for which that flag does not help.
_STRICT_IS_NO_HELP = re.compile(r"gemma", re.IGNORECASE)
# Words that a backend's error may hold, and the fix for each.
_FIXES = {
    "enable-auto-tool-choice": "Start vLLM with --enable-auto-tool-choice --tool-call-parser NAME.",
    "--jinja": "Start llama-server with --jinja.",
    "does not support tools": "Set mend_requests and rescue, or use a model that supports tools.",
    "not found": "Check the model's name. For Ollama, run `ollama pull MODEL`.",
}


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    fix: str | None = None


def _profile_findings(profiles: Profiles, model: str) -> Iterator[Finding]:
    best, *beaten = profiles.matches(model) or [""]
    why = "is its exact name" if best.lower() == model.lower() else "is the longest matching glob"
    detail = f'"{best}" {why}' if best else "no pattern matches, so the defaults apply"
    yield Finding("profile", "ok", detail + (f"; it beats {listed(beaten)}" if beaten else ""))
    profile = profiles.for_model(model)
    keys = "repair retries on_failure client server protocol rescue peek mend_requests"
    keys += " constrain observe"
    values = " ".join(f"{key}={str(getattr(profile, key)).lower()}" for key in keys.split())
    yield Finding("posture", "ok" if profile.repair and not profile.observe else "warn", values)


def _schema_findings(tools: Sequence[DeclaredTool]) -> Iterator[Finding]:
    faults = offline.unsound_schemas(tools)
    for fault in faults:
        fix = "Correct it. A server that rejects it is offered a plainer schema."
        yield Finding("schema", "warn", fault, fix)
    if not faults:
        yield Finding("schema", "ok", f"the schemas of {len(tools)} tools are sound")


@dataclass(frozen=True)
class _BackendChecks:
    """The checks of the backend that `profile` names."""

    backends: Backends
    profile: Profile

    async def findings(self, model: str | None) -> AsyncIterator[Finding]:
        """`model` is the name that the backend knows. Without one, no model is loaded or asked."""
        discovery = Discovery(self.backends, self.profile)
        try:
            listings = await discovery.listings(patience=0)
        except DiscoveryError as error:
            yield Finding("backend", "fail", error.problem, error.fix or _DOWN_FIX)
            return
        served = servers_of(listings)
        names = listed(list(served), 8) or "no models"
        yield Finding("backend", "ok", f"{shown(self.profile.upstream)} serves {names}")
        listing = None
        try:
            listing = discovery.find_among(listings, model) if model else None
        except DiscoveryError as error:
            yield Finding("model", "warn", error.problem, error.fix)
        named = offline.SERVERS.get(self.profile.server)
        server = named or served.get(model or "") or offline.usual_among(served.values())
        yield _server_finding(server, [listing.id] if listing else list(served))
        check = "backend"
        try:
            for protocol in _AGENT_REQUESTS:
                yield await self._route_finding(protocol, server)
            if model is None:
                return
            check = "tool call"
            async for finding in self._call_findings(model):
                yield finding
        except ApiError as error:
            yield Finding(check, "fail", error.message.removeprefix("[toolmend] "), _DOWN_FIX)
            return
        if listing:
            async for finding in _window_findings(discovery, listing):
                yield finding

    async def _route_finding(self, protocol: Protocol, server: Server) -> Finding:
        """Say whether the agent that speaks `protocol` is translated, by the proxy's own rules.

        An empty request shows whether the backend has the route, and makes it generate nothing.
        """
        agent, path, request = _AGENT_REQUESTS[protocol]
        status, data = await self.backends.fetch(self.profile, path, CIMultiDict(), b"{}")
        editor = protocol.editor(rawjson.dumps(request))
        judge = Offline.of(protocol, editor, editor, replace(self.profile, tools=None))
        is_missing, why = judge.route(server, status, data)
        if why and self.profile.repair and not kill_switch():  # a plain relay never translates
            return Finding("route", "ok", f"{agent} is translated to chat: {why}")
        if is_missing:
            fix = "Set protocol: auto, repair: true and observe: false."
            return Finding("route", "warn", f"{agent} needs {path}, which the backend lacks", fix)
        return Finding("route", "ok", f"{agent} goes to {path}")

    async def _call_findings(self, model: str) -> AsyncIterator[Finding]:
        """Ask the model for one call. A rejected request is mended once, as the proxy would."""
        request = CHAT.editor(rawjson.dumps({"model": model, **_PROBE}))
        judge = Offline.of(CHAT, request, request, replace(self.profile, tools=None))
        status, data = await self._chat(request.body)
        if status != 200 and (mended := judge.mended(request, status, data)):
            rule, body = mended
            yield Finding(
                "request", "warn", f"the backend gave {status}, so toolmend {rule.detail}"
            )
            status, data = await self._chat(body)
        verdicts = judge.plain(status, data)
        yield _verdict_finding(verdicts[0]) if verdicts else self._error_finding(status, data)

    async def _chat(self, body: bytes) -> tuple[int, bytes]:
        return await self.backends.fetch(self.profile, "/v1/chat/completions", CIMultiDict(), body)

    def _error_finding(self, status: int, data: bytes) -> Finding:
        text, key = data.decode("utf-8", "replace"), self.profile.api_key
        text = text.replace(key, "(the key)") if key else text
        fixes = (fix for words, fix in _FIXES.items() if words in text)
        fix = KEY_FIX if status in (401, 403) else next(fixes, "See the backend's log.")
        return Finding("tool call", "fail", f"the backend gave {status}: {clip(text, 300)}", fix)


async def _window_findings(discovery: Discovery, listing: Listing) -> AsyncIterator[Finding]:
    """Say what `toolmend run` would do for each agent, by its own rules, and create no model."""
    offered = await window.measure(discovery, listing)
    size = f"{offered.served:,} tokens" if offered.served else "of unknown size"
    if not (offered.served or offered.can_grow):
        yield Finding("context", "warn", size, "Give `toolmend run` the size with --context.")
        return
    choices, unmet = {}, {}
    for agent in AGENTS.values():
        try:
            choices[agent] = window.choose(offered, agent)
        except DiscoveryError:
            unmet[agent.name] = agent.least_window
    if enough := [agent for agent, choice in choices.items() if not choice.must_derive]:
        yield Finding("context", "ok", f"{size}, which is enough for {_names(enough)}")
    if larger := [agent for agent, choice in choices.items() if choice.must_derive]:
        smallest = min(larger, key=lambda agent: agent.least_window)
        tokens = choices[smallest].tokens or window.USUAL_TOKENS
        try:
            await window.check_that_it_loads(discovery, listing.id, tokens, smallest)
        except DiscoveryError as error:
            yield Finding("context", "warn", error.problem, error.fix)
        else:
            detail = f"{size}; `toolmend run` derives a model with {tokens:,} for {_names(larger)}"
            fix = f"Under `toolmend serve`, Ollama cuts longer prompts. {offline.CONTEXT_ADVICE}"
            yield Finding("context", "warn", detail, fix)
    if unmet:
        refusal = window.too_small(offered, unmet)
        yield Finding("context", "warn", refusal.problem, refusal.fix)


def _names(agents: Sequence[Agent]) -> str:
    return ", ".join(agent.name for agent in agents)


def _server_finding(server: Server, models: Sequence[str]) -> Finding:
    if server not in offline.SERVERS.values():
        return Finding("server", "ok", "not recognised, so no request gets an extra field")
    if server.peek_on != "every request":
        return Finding("server", "ok", server.name)
    helps = server.owner == "vllm" and not any(map(_STRICT_IS_NO_HELP.search, models))
    detail = f"{server.name}, whose parser is checked against the model's raw text"
    return Finding("server", "ok", detail, _STRICT_FIX if helps else None)


def _verdict_finding(verdict: Verdict) -> Finding:
    rules = ", ".join(dict.fromkeys(hint["rule"] for hint in hints_of(verdict)))
    if verdict.refusals:
        fix = "toolmend re-asks such calls. If it is common, try a larger model."
        return Finding("tool call", "warn", f"the call could not be repaired ({rules})", fix)
    if not verdict.judged:
        fix = f"Use a model that is trained on tools. {_PARSER_FIX}"
        return Finding(
            "tool call", "fail", f"the model only said: {quoted(verdict.reply.text)}", fix
        )
    if any(each.markup for each in verdict.judged):
        return Finding("tool call", "warn", "the call came as text, and was rescued", _PARSER_FIX)
    return Finding("tool call", "ok", f"repaired ({rules})" if rules else "the call was valid")


_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


@click.command()
@click.argument("model", required=False)
@click.option(
    "--tools", type=click.File("rb"), help="A request or its tools, to check the schemas."
)
@options.upstream
@options.profiles
@options.overrides
@options.ca_file
@options.as_json
def doctor(
    model: str | None,
    tools: BinaryIO | None,
    upstream: URL | None,
    profiles: Path | None,
    overrides: Overrides,
    ca_file: Path | None,
    as_json: bool,
) -> None:
    """Check the profiles and the backends.

    With MODEL, also show its profile, try one tool call, and say whether its context window is
    enough for each coding agent.

    Exits with 0 if no check failed, and with 1 if one did.
    """
    schemas = (
        list(_schema_findings(saved.tools_of(saved.request_in(tools)).tools())) if tools else []
    )
    settings = Settings(upstream=upstream, profiles=profiles, ca_file=ca_file, idle_timeout=300)
    checks = _findings(settings, overrides, model)
    findings = process.run_loop(_collect(checks, schemas, is_shown=not as_json))
    healthy = all(finding.status != "fail" for finding in findings)
    if as_json:
        display.print_json({"ok": healthy, "checks": list(map(asdict, findings))})
    raise SystemExit(not healthy)


async def _collect(
    checks: AsyncIterator[Finding], schemas: Sequence[Finding], is_shown: bool
) -> list[Finding]:
    """Print each finding as it comes, since a backend may take minutes to load its model."""
    show = _show if is_shown else lambda finding: finding
    return [show(each) async for each in checks] + list(map(show, schemas))


async def _findings(
    settings: Settings, overrides: Overrides, model: str | None
) -> AsyncIterator[Finding]:
    try:
        file = ProfileFile(settings.profiles, settings.upstream, overrides=overrides)
    except ProfileError as error:
        yield Finding("profiles", "fail", str(error), "Correct that line.")
        return
    yield Finding(
        "profiles", "ok", f"{file.path} is valid" if file.path else "no file; defaults apply"
    )
    for note in file.notes:
        yield Finding("profiles", "warn", note)
    if switch := kill_switch():
        yield Finding("repairs", "warn", f"{switch} is set, so nothing is repaired", "Unset it.")
    for finding in _profile_findings(file.current, model) if model else ():
        yield finding
    backends = Backends(settings)
    try:
        async for finding in _backend_findings(backends, file.current, model):
            yield finding
    finally:
        await backends.close()


async def _backend_findings(
    backends: Backends, profiles: Profiles, model: str | None
) -> AsyncIterator[Finding]:
    is_any_up = False
    for profile in [profiles.for_model(model)] if model else profiles.one_for_each_backend:
        checks = _BackendChecks(backends, profile)
        async for finding in checks.findings(model and (profile.model or model)):
            is_any_up |= finding.status == "ok"
            yield finding
    if is_any_up and not model:
        yield Finding("tool call", "warn", "not tried", "Name a model: toolmend doctor MODEL")


def _show(finding: Finding) -> Finding:
    text = f"{finding.status:4} {finding.check}: {finding.detail}"
    display.line(text, _COLOURS[finding.status])
    if finding.fix:
        display.line(finding.fix, indent=5)
    return finding
