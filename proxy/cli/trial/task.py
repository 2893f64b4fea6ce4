"""A task: the request that asks it, and the grade of a reply."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from jsonschema import Draft202012Validator

from proxy.cli.trial.goals import Action, Goal, Grade
from proxy.cli.trial.reply import TrialCall, TrialReply
from proxy.cli.trial.tools import ToolDefinition
from proxy.model import Json
from repair.internal import MARK, strict_object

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
        """A wrong call counts before an invalid one beside it, because it would be run."""
        actions = [action for action in map(self._action, reply.calls) if action]
        grade = self.goal.grade(actions, _own_words(reply.text))
        return "invalid" if grade != "wrong" and len(actions) < len(reply.calls) else grade

    def _action(self, call: TrialCall) -> Action | None:
        """None if a client could not run it. The validator is not the one that repair uses."""
        tool = next((tool for tool in self.tools if tool["name"] == call.name), None)
        arguments = strict_object(call.arguments) if isinstance(call.arguments, str) else None
        if tool is None or arguments is None:
            return None
        is_valid = Draft202012Validator(tool["parameters"]).is_valid(arguments)
        return Action(call.name, arguments) if is_valid else None


def _own_words(text: str) -> str:
    """What the model said to the user: not its reasoning, and not toolmend's coaching."""
    paragraphs = _THOUGHT.sub("", text).split("\n\n")
    return "\n\n".join(each for each in paragraphs if not each.startswith(MARK))
