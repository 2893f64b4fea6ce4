"""One task: the request that asks it, the replies to it, and their grades."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import msgspec
from jsonschema import Draft202012Validator
from msgspec import Struct, field

from proxy.cli.trial.goals import Action, Goal, Grade
from proxy.model import Json, rules
from proxy.telemetry.advice.evidence import Graded, Grading
from repair.internal import MARK, clip, strict_object

_ERROR_TOOL = "toolmend_error"  # the proxy's last resort, which is not a call of the model's


class TrialCall(Struct, frozen=True):
    """A call as the client got it. `arguments` should be a string of JSON, but may be anything."""

    name: Json = None
    arguments: Json = None


@dataclass(frozen=True)
class TrialReply:
    """What a client got for one request. `rules` are those that toolmend says it applied."""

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
        # The standard decoder is used because msgspec's rejects a lone surrogate.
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


ToolDefinition = dict[str, Json]
TaskKind = Literal["call", "question", "example", "missing value"]
_SYSTEM = "You are a coding agent. Be brief."
_CALL_ID = "call00001"  # Mistral's templates demand nine letters or digits
_THOUGHT = re.compile(r"\A.*</think>|<think>.*\Z", re.DOTALL)


@dataclass(frozen=True)
class TaskStep:
    """A call that the model has already made, and its result."""

    action: Action
    result: str

    def messages(self) -> list[Json]:
        function = {"name": self.action.tool, "arguments": json.dumps(self.action.arguments)}
        call = {"id": _CALL_ID, "type": "function", "function": function}
        return [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": _CALL_ID, "content": self.result},
        ]


@dataclass(frozen=True)
class Task:
    name: str
    tools: Sequence[ToolDefinition]
    prompt: str
    goal: Goal
    step: TaskStep | None = None
    kind: TaskKind = "call"

    def request(self, model: str, max_tokens: int) -> bytes:
        messages = [
            {"role": "system", "content": _SYSTEM},
            {"role": "user", "content": self.prompt},
            *(self.step.messages() if self.step else ()),
        ]
        tools = [{"type": "function", "function": tool} for tool in self.tools]
        fields = {"model": model, "messages": messages, "tools": tools}
        return json.dumps(fields | {"temperature": 0, "max_tokens": max_tokens}).encode()

    def grade(self, reply: TrialReply) -> Grade:
        """A reply with both a wrong call and an invalid one is wrong, since that call would run."""
        actions = [action for action in map(self._action, reply.calls) if action]
        grade = self.goal.grade(actions, _own_words(reply.text))
        return "invalid" if grade != "wrong" and len(actions) < len(reply.calls) else grade

    def _action(self, call: TrialCall) -> Action | None:
        """The call with its arguments parsed, or None if a client could not run it.

        This uses a validator of its own, so that repair does not grade its own work.
        """
        tool = next((tool for tool in self.tools if tool["name"] == call.name), None)
        arguments = strict_object(call.arguments) if isinstance(call.arguments, str) else None
        if tool is None or arguments is None:
            return None
        is_valid = Draft202012Validator(tool["parameters"]).is_valid(arguments)
        return Action(call.name, arguments) if is_valid else None


def _own_words(text: str) -> str:
    """What the model said to the user, without its reasoning and without toolmend's coaching."""
    paragraphs = _THOUGHT.sub("", text).split("\n\n")
    return "\n\n".join(each for each in paragraphs if not each.startswith(MARK))


@dataclass(frozen=True)
class TaskResult:
    """How one task went without repair (`direct`) and with it (`proxied`).

    `outcome` is what the proxy reported. `same_generation` is true if the proxy was given the very
    answer that `direct` holds, so that no difference between the two is due to chance.
    """

    task: Task
    direct: TrialReply
    proxied: TrialReply
    outcome: str | None
    extra_generations: int
    same_generation: bool

    @cached_property
    def grade_without(self) -> Grade:
        return self.task.grade(self.direct)

    @cached_property
    def grade_with(self) -> Grade:
        return self.task.grade(self.proxied)

    @property
    def is_saved(self) -> bool:
        return self.grade_with == "right" and self.grade_without != "right"

    @property
    def is_spoiled(self) -> bool:
        return self.grade_without == "right" and self.grade_with != "right"


def graded(results: Sequence[TaskResult]) -> Graded:
    """The names of the tasks in each of the groups on which advice about the profile is based."""
    reasked = [r for r in results if r.outcome == "reasked" and r.grade_with == "wrong"]
    made_up = [r for r in reasked if r.task.kind == "missing value"]
    rescued = [r for r in results if "leaked-call" in r.proxied.rules]
    kinds: dict[Grading, list[TaskResult]] = {
        "made up": made_up,
        "made up under force": [r for r in made_up if rules.CONSTRAINED.id in r.proxied.rules],
        "wrong by a re-ask": reasked,
        "saved by a re-ask": [r for r in results if r.extra_generations and r.is_saved],
        "saved by a rescue": [r for r in rescued if r.is_saved],
        "spoiled by a rescue": [r for r in rescued if r.is_spoiled],
        "saved": [r for r in results if r.is_saved],
        # Between two generations, a difference may be chance.
        "spoiled": [r for r in results if r.is_spoiled and r.same_generation],
    }
    return {kind: [result.task.name for result in each] for kind, each in kinds.items()}
