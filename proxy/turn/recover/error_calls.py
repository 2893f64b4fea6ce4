"""Calls that carry the coaching and cannot run. An agent answers one, and its run goes on."""

import json
from collections.abc import Callable, Iterator, Sequence

from proxy.model.calls import DeclaredTool, ToolCall
from proxy.model.profile import LastResort
from proxy.model.request import Message
from proxy.model.verdict import Forbidden, Judged, Verdict
from proxy.turn.context import TurnContext
from proxy.turn.wording import ERROR_TOOL, coaching_of
from repair import Unrepairable
from repair.internal import MARK, Json, strict_object

_MAX_IN_A_ROW = 3
_SCALARS = ("string", "integer", "number", "boolean")


def are_of_use(context: TurnContext) -> bool:
    """Not for a model that is past help."""
    if context.request.tool_choice.mode == "none":
        return False
    latest = list(_turns(context.conversation))[-_MAX_IN_A_ROW:]
    return len(latest) < _MAX_IN_A_ROW or not all(map(_is_error_turn, latest))


def _with_the_error_tool(context: TurnContext, verdict: Verdict) -> list[ToolCall]:
    is_real = ERROR_TOOL in context.allowed.tools or ERROR_TOOL in context.allowed.withheld
    if is_real or not verdict.refusals:
        return verdict.calls
    arguments = json.dumps({"error": coaching_of(verdict.refusals)})
    return [*verdict.calls, ToolCall("", ERROR_TOOL, arguments)]


def _with_error_arguments(context: TurnContext, verdict: Verdict) -> list[ToolCall]:
    return [call for each in verdict.judged for call in each.calls or _emptied(context, each)]


CARRIED_BY: dict[LastResort, Callable[[TurnContext, Verdict], list[ToolCall]]] = {
    "tool": _with_the_error_tool,
    "call": _with_error_arguments,
}


def _emptied(context: TurnContext, judged: Judged) -> tuple[ToolCall, ...]:
    tool, outcome = context.allowed.tools.get(judged.tool), judged.outcome
    if not isinstance(outcome, Unrepairable) or isinstance(outcome, Forbidden):
        return ()
    if tool is None or not _needs_an_argument(tool):
        return ()
    arguments = json.dumps({ERROR_TOOL: outcome.coaching})
    return (ToolCall("", tool.name, arguments, namespace=tool.namespace),)


def _needs_an_argument(tool: DeclaredTool) -> bool:
    match tool.kind, tool.definition:
        case "function", {"parameters": {"required": list(keys), "properties": dict(schemas)}}:
            needed = [
                schemas.get(key) for key in keys if isinstance(key, str) and key != ERROR_TOOL
            ]
            # A strict schema requires every property, and hides a default such as an empty list.
            kinds = _SCALARS if tool.definition.get("strict") else (*_SCALARS, "array", "object")
            return any(_cannot_be_left_out(schema, kinds) for schema in needed)
    return False


def _cannot_be_left_out(schema: Json, kinds: Sequence[str]) -> bool:
    if not isinstance(schema, dict) or "default" in schema or schema.get("nullable"):
        return False
    return schema.get("type", "object" if "$ref" in schema else None) in kinds


def _turns(conversation: Sequence[Message]) -> Iterator[list[Message]]:
    """The model's turns. In Responses, one is several entries."""
    turn: list[Message] = []
    for message in (*conversation, None):
        if message and message.role == "assistant":
            turn.append(message)
        elif turn:
            yield turn
            turn = []


def _is_error_turn(turn: list[Message]) -> bool:
    """OpenCode gives the call another name and drops its arguments, so our mark counts too."""
    calls = [call for message in turn for call in message.calls]
    is_marked = any(MARK in message.text for message in turn)
    return any(
        is_marked or ERROR_TOOL in (call.name, *(strict_object(call.arguments) or ()))
        for call in calls
    )
