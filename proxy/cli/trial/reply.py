"""What a client is given for one request."""

import json
from dataclasses import dataclass

import msgspec
from msgspec import Struct, field

from proxy.model import Json
from repair.internal import clip

_ERROR_TOOL = "toolmend_error"  # it carries coaching, and no client runs it


class TrialCall(Struct, frozen=True):
    """As it came: `arguments` should be a string of JSON, and may be anything."""

    name: Json = None
    arguments: Json = None


@dataclass(frozen=True)
class TrialReply:
    """`rules` are those that toolmend reported, if it changed the reply."""

    text: str = ""
    calls: tuple[TrialCall, ...] = ()
    finish: str | None = None
    error: str | None = None
    rules: tuple[str, ...] = ()


class _CallEntry(Struct):
    function: TrialCall = field(default_factory=TrialCall)


class _Message(Struct):
    content: str | None = None
    tool_calls: list[_CallEntry] | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Hint(Struct):
    rule: str


class _Report(Struct):
    hints: list[_Hint] = []


class _Completion(Struct):
    choices: list[_Choice]
    toolmend: _Report = field(default_factory=_Report)


def read_reply(status: int, body: bytes) -> TrialReply:
    if status != 200:
        return TrialReply(error=f"status {status}: {_error_message(body)}")
    try:
        # Not msgspec's own decoder, which rejects a lone surrogate.
        completion = msgspec.convert(json.loads(body), _Completion)
        choice = completion.choices[0]
    except (ValueError, IndexError):
        return TrialReply(error=f"not a chat completion: {_error_message(body)}")
    calls = (call.function for call in choice.message.tool_calls or ())
    return TrialReply(
        text=choice.message.content or "",
        calls=tuple(call for call in calls if call.name != _ERROR_TOOL),
        finish=choice.finish_reason,
        rules=tuple(dict.fromkeys(hint.rule for hint in completion.toolmend.hints)),
    )


def _error_message(body: bytes) -> str:
    try:
        message = str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        message = body.decode(errors="replace")
    return clip(" ".join(message.split()), 300)
