"""A faulty call as a case, in the format of tests/cases: writing one, and reading one."""

import yaml

from proxy.cli.options import BadInput
from proxy.config.profile_parser import ProfileError, parse
from proxy.model import Json
from proxy.model.profile import Profile
from proxy.wire import rawjson
from repair.internal import strict_object

_FINISHES = {"length": "length", "unknown": None}


def case_of(capture: Json, profile: dict[str, Json], version: str) -> dict[str, Json]:
    """Make a case from a capture. It expects what toolmend did with the first answer.

    The request's id and the key's name are left out, so the case does not say who sent it.
    """
    said, client = capture["arguments"], capture["client"]
    calls = [] if capture["leaked"] else [{"name": capture["name"], "arguments": said}]
    finish = _FINISHES.get(capture["ending"], "tool_calls" if calls else "stop")
    recognised = {"client": client} if client not in ("", "unknown") else {}
    return {
        "id": f"report-{capture['shape']}-{capture['id']}",
        "kind": "report",
        "source": capture["model"],
        "tools": [{"type": "function", "function": tool} for tool in capture["tools"]],
        "reply": {"content": None if calls else said, "calls": calls, "finish": finish},
        "expect": _expectation(capture),
        "toolmend": {"version": capture["version"] or version, "profile": recognised | profile},
    }


def _expectation(capture: Json) -> dict[str, Json]:
    if capture["outcome"] != "repaired":
        return {"outcome": "refused", "mentions": []}
    calls = [
        {"name": call["name"], "arguments": strict_object(call["arguments"]) or {}}
        for call in capture["delivered"]
    ]
    return {"outcome": "repaired", "calls": calls}


def is_a_case(document: Json) -> bool:
    return isinstance(document, dict) and {"tools", "reply"} <= document.keys()


def profile_of(case: Json, name: str) -> Profile | None:
    """Return the profile that a report was made under, if it has one. `name` is for errors."""
    match case:
        case {"toolmend": {"profile": dict(settings)}}:
            try:
                text = yaml.safe_dump({"defaults": settings}).encode()
                return parse(text, f"the profile in {name}", use="offline").defaults
            except ProfileError as error:
                raise BadInput(str(error)) from None
    return None


def exchange_of(case: Json, name: str) -> tuple[dict[str, Json], bytes]:
    """Return a case's request fields, and its reply as a Chat Completions response."""
    try:
        reply = case["reply"]
        if "deltas" in reply:
            raise BadInput(f"{name} holds raw deltas; save them as a stream to check them")
        calls = [
            {"id": f"call_{number}", "type": "function", "function": call}
            for number, call in enumerate(reply.get("calls") or ())
        ]
        message = {"content": reply.get("content"), "reasoning": reply.get("reasoning")}
        choice = {"message": message | {"tool_calls": calls}, "finish_reason": reply.get("finish")}
        request = {"tools": case["tools"], "messages": case.get("history", [])}
        return request | case.get("request", {}), rawjson.dumps({"choices": [choice]})
    except rawjson.UNREADABLE:
        raise BadInput(f"{name} has a `reply` or `request` that is not that of a case") from None
