"""`toolmend doctor`: checks of the profiles, the backends and one model, each with its fix."""

import re
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import BinaryIO, Literal

import click
from multidict import CIMultiDict
from rapidfuzz import process as fuzzy
from yarl import URL

from proxy.cli import display, options, saved
from proxy.config.environment import kill_switch
from proxy.config.profile_file import ProfileFile
from proxy.config.profile_parser import ProfileError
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
from proxy.upstream.discovery import Discovery, Listing, listings_in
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
_CODEX_TOOLS = [
    {"type": "custom", "name": "apply_patch"},
    {"type": "namespace", "name": "goals", "tools": [{"type": "function", **_WEATHER}]},
]
# The other agents speak chat.
_AGENTS = {
    MESSAGES: ("Claude Code", "/v1/messages", {"tools": [{"name": "Read"}]}),
    RESPONSES: ("Codex", "/v1/responses", {"tools": _CODEX_TOOLS}),
}
_AGENTS_CONTEXT = 32768  # a coding agent's first prompt alone can have 20,000 tokens
_KEY_FIX = "Set api_key_env in the profile to the variable that holds the backend's key."
_DOWN_FIX = "Start the backend, or correct --upstream or the profile's upstream."
_PARSER_FIX = (
    "Turn on the server's own tool parser: --enable-auto-tool-choice --tool-call-parser NAME "
    "for vLLM, --jinja for llama-server."
)
_STRICT_FIX = (
    "For Hermes, Llama and Qwen models, start vLLM with --tool-strict-level parameter: "
    "it prevents most misreadings, and so saves re-asks."
)
_STRICT_IS_NO_HELP = re.compile(r"gemma", re.IGNORECASE)
# Words in a backend's error, and what to do about them.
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


def on_the_profile(profiles: Profiles, model: str) -> Iterator[Finding]:
    best, *beaten = profiles.matches(model) or [""]
    why = "is its exact name" if best.lower() == model.lower() else "is the longest matching glob"
    detail = f'"{best}" {why}' if best else "no pattern matches, so the defaults apply"
    yield Finding("profile", "ok", detail + (f"; it beats {listed(beaten)}" if beaten else ""))
    profile = profiles.for_model(model)
    keys = "repair retries on_failure client server protocol rescue peek mend_requests"
    keys += " constrain observe"
    values = " ".join(f"{key}={str(getattr(profile, key)).lower()}" for key in keys.split())
    yield Finding("posture", "ok" if profile.repair and not profile.observe else "warn", values)


def on_the_schemas(tools: Sequence[DeclaredTool]) -> Iterator[Finding]:
    faults = offline.unsound_schemas(tools)
    for fault in faults:
        fix = "Correct it. A server that rejects it is offered a plainer schema."
        yield Finding("schema", "warn", fault, fix)
    if not faults:
        yield Finding("schema", "ok", f"the schemas of {len(tools)} tools are sound")


@dataclass(frozen=True)
class Visit:
    """To one backend."""

    backends: Backends
    profile: Profile

    async def findings(self, model: str | None) -> AsyncIterator[Finding]:
        check = "backend"
        try:
            status, body = await self.backends.fetch(self.profile, "/v1/models", CIMultiDict())
            listings = listings_in(body)
            served = None if listings is None else servers_of(listings)
            yield self._on_the_list(status, served)
            if served is None:
                return
            named = offline.SERVERS.get(self.profile.server)
            server = named or served.get(model or "") or offline.usual_among(served.values())
            yield _on_the_server(server, body)
            for protocol in _AGENTS:
                yield await self._on_the_route(protocol, server)
            if model is None:
                return
            for finding in _on_the_name(model, list(served)):
                yield finding
            check = "tool call"
            async for finding in self._on_a_call(model, server):
                yield finding
        except ApiError as error:
            yield Finding(check, "fail", error.message.removeprefix("[toolmend] "), _DOWN_FIX)

    def _on_the_list(self, status: int, served: dict[str, Server] | None) -> Finding:
        where = shown(self.profile.upstream)
        if served is None:
            fix = _KEY_FIX if status in (401, 403) else "Is this an OpenAI-compatible server?"
            return Finding("backend", "fail", f"{where}/v1/models gave {status} and no models", fix)
        return Finding("backend", "ok", f"{where} serves {listed(list(served), 8) or 'no models'}")

    async def _on_the_route(self, protocol: Protocol, server: Server) -> Finding:
        """A request without a conversation shows whether the route is there, and costs nothing."""
        agent, path, request = _AGENTS[protocol]
        status, data = await self.backends.fetch(self.profile, path, CIMultiDict(), b"{}")
        editor = protocol.editor(rawjson.dumps(request))
        judge = Offline.of(protocol, editor, editor, replace(self.profile, tools=None))
        is_missing, why = judge.route(server, status, data)
        if why:
            return Finding("route", "ok", f"{agent} is translated to chat: {why}")
        if is_missing:
            fix = "Set protocol: auto, and observe: false."
            return Finding("route", "warn", f"{agent} needs {path}, which the backend lacks", fix)
        return Finding("route", "ok", f"{agent} goes to {path}")

    async def _on_a_call(self, model: str, server: Server) -> AsyncIterator[Finding]:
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
        yield _on_the_verdict(verdicts[0]) if verdicts else self._on_the_error(status, data)
        if verdicts and server.long_prompts == "cut":
            yield await self._on_the_context(model)

    async def _chat(self, body: bytes) -> tuple[int, bytes]:
        return await self.backends.fetch(self.profile, "/v1/chat/completions", CIMultiDict(), body)

    def _on_the_error(self, status: int, data: bytes) -> Finding:
        text, key = data.decode("utf-8", "replace"), self.profile.api_key
        text = text.replace(key, "(the key)") if key else text
        fixes = (fix for words, fix in _FIXES.items() if words in text)
        fix = _KEY_FIX if status in (401, 403) else next(fixes, "See the backend's log.")
        return Finding("tool call", "fail", f"the backend gave {status}: {clip(text, 300)}", fix)

    async def _on_the_context(self, model: str) -> Finding:
        listing = Listing(model if ":" in model else f"{model}:latest")
        size = await Discovery(self.backends, self.profile).context_window(listing)
        if size and size >= _AGENTS_CONTEXT:
            return Finding("context", "ok", f"{size:,} tokens")
        detail = f"{size:,} tokens" if size else "of unknown size"
        detail += ", and Ollama cuts a longer prompt without a word"
        return Finding("context", "warn", detail, offline.CONTEXT_ADVICE)


def _on_the_server(server: Server, listing: bytes) -> Finding:
    if server not in offline.SERVERS.values():
        return Finding("server", "ok", "not recognised, so no request gets an extra field")
    if server.peek_on != "every request":
        return Finding("server", "ok", server.name)
    helps = server.owner == "vllm" and not _STRICT_IS_NO_HELP.search(
        listing.decode("utf-8", "replace")
    )
    detail = f"{server.name}, whose parser is checked against the model's raw text"
    return Finding("server", "ok", detail, _STRICT_FIX if helps else None)


def _on_the_name(model: str, served: list[str]) -> Iterator[Finding]:
    if served and not {model, f"{model}:latest"} & set(served):
        nearest = fuzzy.extract(model, served, limit=1)[0][0]
        yield Finding("model", "warn", f"{model} is not listed", f"Did you mean {nearest}?")


def _on_the_verdict(verdict: Verdict) -> Finding:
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
@options.ca_file
@options.as_json
def doctor(
    model: str | None,
    tools: BinaryIO | None,
    upstream: URL | None,
    profiles: Path | None,
    ca_file: Path | None,
    as_json: bool,
) -> None:
    """Check the profiles and the backends. With MODEL, show its profile and try one tool call.

    Exits with 0 if no check failed, and with 1 if one did.
    """
    schemas = list(on_the_schemas(saved.tools_of(saved.request_in(tools)).tools())) if tools else []
    settings = Settings(upstream=upstream, profiles=profiles, ca_file=ca_file, idle_timeout=300)
    findings = process.run_loop(_gathered(settings, model, schemas, _keep if as_json else _show))
    healthy = all(finding.status != "fail" for finding in findings)
    if as_json:
        display.print_json({"ok": healthy, "checks": list(map(asdict, findings))})
    raise SystemExit(not healthy)


async def _gathered(
    settings: Settings,
    model: str | None,
    schemas: Sequence[Finding],
    show: Callable[[Finding], Finding],
) -> list[Finding]:
    """Each is shown as it comes: a backend may take minutes to load its model for the call."""
    return [show(each) async for each in _findings(settings, model)] + list(map(show, schemas))


async def _findings(settings: Settings, model: str | None) -> AsyncIterator[Finding]:
    try:
        file = ProfileFile(settings.profiles, settings.upstream)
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
    for finding in on_the_profile(file.current, model) if model else ():
        yield finding
    backends = Backends(settings)
    try:
        async for finding in _on_the_backends(backends, file.current, model):
            yield finding
    finally:
        await backends.close()


async def _on_the_backends(
    backends: Backends, profiles: Profiles, model: str | None
) -> AsyncIterator[Finding]:
    is_any_up = False
    for profile in [profiles.for_model(model)] if model else profiles.one_for_each_backend:
        async for finding in Visit(backends, profile).findings(model and (profile.model or model)):
            is_any_up |= finding.status == "ok"
            yield finding
    if is_any_up and not model:
        yield Finding("tool call", "warn", "not tried", "Name a model: toolmend doctor MODEL")


def _keep(finding: Finding) -> Finding:
    return finding


def _show(finding: Finding) -> Finding:
    text = f"{finding.status:4} {finding.check}: {finding.detail}"
    display.line(text, _COLOURS[finding.status])
    if finding.fix:
        display.line(finding.fix, indent=5)
    return finding
