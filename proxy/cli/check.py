"""`toolmend check`: judging saved calls offline, as the proxy would."""

import sqlite3
from pathlib import Path
from typing import BinaryIO

import click

from proxy.cli import cases, display, options, saved
from proxy.cli.options import BadInput
from proxy.model import Json
from proxy.model.calls import ToolCall
from proxy.model.errors import ApiError
from proxy.model.events import Finish
from proxy.model.hints import call_hints, reply_hints
from proxy.model.profile import Profile
from proxy.model.verdict import Judged, Verdict
from proxy.server.offline import Offline, unsound_schemas
from proxy.telemetry import queries
from proxy.wire import CHAT, Protocol, rawjson
from repair import Unrepairable
from repair.internal import MAX_CALLS

_FINISHES = {"length": Finish.LENGTH, "unknown": None}


@click.command()
@click.argument("file", type=click.File("rb"), required=False)
@click.option("--tools", type=click.File("rb"), help="A request, a list of tools, or one tool.")
@click.option("--name", help="The tool's name as called. Not needed if there is only one tool.")
@click.option("--arguments", help="The raw arguments, in place of FILE.")
@click.option("--capture", type=int, metavar="ID", help="A captured call, as `stats` lists them.")
@click.option("--model", help="The model whose profile applies.")
@options.profiles
@options.store
@options.as_json
def check(
    file: BinaryIO | None,
    tools: BinaryIO | None,
    name: str | None,
    arguments: str | None,
    capture: int | None,
    model: str | None,
    profiles: Path | None,
    store: Path,
    as_json: bool,
) -> None:
    """Run calls through the cascade offline, and show each rule and a diff.

    FILE is a saved response or stream in any protocol, a captured call, a case as `report` writes
    it, or - for standard input.

    \b
      toolmend check response.json --tools request.json
      toolmend check --tools tools.json --name read --arguments '{"file": "a",}'
      toolmend check --capture 12
      toolmend check report-12.jsonl

    Exits with 0 if every call is clean or repaired, 1 if one is refused, and 2 for bad input.
    """
    if [file, arguments, capture].count(None) != 2:
        raise BadInput("give exactly one of FILE, --arguments and --capture")
    text = saved.text_of(file) if file else ""
    # A response needs --tools. Without that flag the file may be a case that was edited by hand,
    # so it is read as JSON5.
    may_be_a_case = not tools and text.startswith("{")
    if (
        file
        and may_be_a_case
        and cases.is_a_case(case := saved.document(text, saved.name_of(file)))
    ):
        own = None if profiles else cases.profile_of(case, saved.name_of(file))
        fields, verdicts = _judge_case(case, saved.name_of(file), own or _profile(profiles, model))
    else:
        call = captures(store, capture)[0] if capture is not None else _call_in(text)
        if arguments is not None:
            call = {"name": name, "arguments": arguments}
        if file and not (call or tools):
            raise BadInput(
                f"{saved.name_of(file)} is not a report, which is one JSON object with `tools` and "
                "`reply`, and nothing around it. If it is a response, add --tools FILE"
            )
        fields = _request_fields(tools, call)
        profile = _profile(profiles, model or str(fields.get("model") or ""))
        if file and not call:
            verdicts = _judge_response(text, saved.name_of(file), fields, profile)
        else:
            verdicts = _judge_call(call, fields, profile)
    report = _report(verdicts) | {"warnings": unsound_schemas(saved.tools_of(fields).tools())}
    (display.print_json if as_json else _show)(report)
    raise SystemExit(report["outcome"] == "refused")


def captures(store: Path, number: int | None, request: str | None = None) -> list[Json]:
    """The capture with this number, or those of this request. If there is none, BadInput."""
    try:
        found = queries.captures(store, MAX_CALLS, number, request=request)
    except (sqlite3.Error, OverflowError) as error:
        raise BadInput(f"{store} cannot be read: {error}") from None
    if not found or request == "":
        which = number if request is None else f"of the request {display.inert(request)}"
        raise BadInput(f"{store} has no capture {which}; `toolmend stats` lists the latest")
    return found


def outcome_of_case(case: Json) -> str:
    profile = cases.profile_of(case, "the case") or Profile()
    return str(_report(_judge_case(case, "the case", profile)[1])["outcome"])


def _profile(profiles: Path | None, model: str | None) -> Profile:
    return options.load_profiles(profiles, use="offline").current.for_model(model or "")


def _judge_case(
    case: Json, name: str, profile: Profile
) -> tuple[dict[str, Json], tuple[Verdict, ...]]:
    request, response = cases.exchange_of(case, name)
    fields = saved.request_fields(request, name)
    return fields, _judge_response(response.decode(), name, fields, profile)


def _call_in(text: str) -> Json:
    """The call in a file that holds just one, with its arguments as text. Otherwise None."""
    data = text.encode("utf-8", "replace")
    value = rawjson.loads(data) if rawjson.is_object(data) else {}
    if "arguments" not in value or "name" not in value:
        return None
    if not isinstance(value["arguments"], str):
        value["arguments"] = rawjson.source(data, "arguments")
    return value


def _request_fields(tools: BinaryIO | None, call: Json) -> dict[str, Json]:
    if tools:
        return saved.request_in(tools)
    if call and "tools" in call:
        return saved.request_fields(
            {"tools": call["tools"], "model": call.get("model")}, "the call"
        )
    raise BadInput("give the tools that the model was offered, with --tools FILE")


def _offline(protocol: Protocol, fields: dict[str, Json], profile: Profile) -> Offline:
    try:
        request = protocol.editor(rawjson.dumps(fields))
    except rawjson.UNREADABLE as error:
        raise BadInput(f"the request in the tools file cannot be read: {error}") from None
    return Offline.of(protocol, request, saved.tools_of(fields), profile)


def _judge_response(
    text: str, name: str, fields: dict[str, Json], profile: Profile
) -> tuple[Verdict, ...]:
    protocol, streamed, body = saved.response(text, name)
    offline = _offline(protocol, fields, profile)
    try:
        verdicts = offline.stream(body) if streamed else offline.plain(200, body)
    except ApiError as error:
        raise BadInput(f"{name}: {error}") from None
    if verdicts := verdicts or offline.plain(500, body):
        return verdicts
    raise BadInput(f"{name} is not a whole response, a stream or a capture")


def _judge_call(call: Json, fields: dict[str, Json], profile: Profile) -> tuple[Verdict, ...]:
    offline = _offline(CHAT, {"tools": fields["tools"]}, profile)
    tools = list(offline.context.allowed.tools)
    if call["name"] is None and len(tools) != 1:
        raise BadInput(f"say which tool was called, with --name: {', '.join(tools)}")
    name = tools[0] if call["name"] is None else str(call["name"])
    said = call["arguments"] if call.get("leaked") else ToolCall("", name, call["arguments"])
    return offline.call(said, _FINISHES.get(call.get("ending"), Finish.STOP)) or ()


def _report(verdicts: tuple[Verdict, ...]) -> dict[str, Json]:
    calls = [_call(judged) for verdict in verdicts for judged in verdict.judged]
    whole = [hint for verdict in verdicts for hint in reply_hints(verdict)]
    problems = [verdict.problem.coaching for verdict in verdicts if verdict.problem]
    changed = whole or any(call["outcome"] == "repaired" for call in calls)
    refused = any(verdict.refusals or verdict.stall for verdict in verdicts)
    outcome = "refused" if refused else "repaired" if changed else "clean"
    return {"outcome": outcome, "calls": calls, "hints": whole, "coaching": problems}


def _call(judged: Judged) -> dict[str, Json]:
    name, outcome = judged.call.name, judged.outcome
    before = judged.markup or judged.call.arguments
    row = {"name": name, "outcome": judged.status, "before": before, "hints": call_hints(judged)}
    if isinstance(outcome, Unrepairable):
        return row | {"after": [], "diff": [], "coaching": outcome.coaching}
    after = [{"name": call.name, "arguments": call.arguments} for call in outcome.calls]
    new = "\n".join(f"{call.name} {call.arguments}" for call in outcome.calls)
    old = judged.markup or f"{name} {before}"
    return row | {"after": after, "diff": display.diff(old, new), "coaching": None}


def _show(report: dict[str, Json]) -> None:
    def rules(hints: list[dict[str, str]]) -> None:
        for hint in hints:
            display.line(f"{hint['rule']} at {hint['path']}: {hint['detail']}", indent=2)

    for call in report["calls"]:
        display.line(f"{call['outcome']}: {call['name']}", display.COLOURS[call["outcome"]])
        rules(call["hints"])
        for line in call["diff"]:
            display.line(line, {"-": "red", "+": "green"}.get(line[0]), indent=2)
        if call["coaching"]:
            display.line(f"-{call['before']}", "red", indent=2)
            display.line(call["coaching"], indent=2)
    if report["hints"] or not report["calls"]:
        what = "the reply as a whole" if report["hints"] else "the reply has no calls"
        display.line(f"{report['outcome']}: {what}", display.COLOURS[report["outcome"]])
        rules(report["hints"])
    for coaching in report["coaching"]:
        display.line(coaching, indent=2)
    for warning in report["warnings"]:
        display.line(f"warning: {warning}", "yellow")
