"""Calls that carry the coaching and cannot run. An agent answers one, and its run goes on."""

import json
from collections.abc import Callable

from proxy.model.calls import ToolCall
from proxy.model.profile import LastResort
from proxy.model.request import Message, turns_in
from proxy.model.verdict import Forbidden, Judged, Verdict
from proxy.turn.context import TurnContext
from proxy.turn.wording import ERROR_TOOL, coaching_of
from repair import Unrepairable
from repair.internal import MARK, Json, strict_object

_MAX_IN_A_ROW = 3
_CONTAINERS = frozenset(("object", "array"))


def are_of_use(context: TurnContext) -> bool:
    """Not for a model that is past help."""
    if context.request.tool_choice.mode == "none":
        return False
    latest = turns_in(context.conversation)[-_MAX_IN_A_ROW:]
    return len(latest) < _MAX_IN_A_ROW or not all(map(_is_error_turn, latest))


def _with_the_error_tool(context: TurnContext, verdict: Verdict) -> list[ToolCall]:
    is_real = ERROR_TOOL in context.allowed.tools or ERROR_TOOL in context.allowed.withheld
    if is_real or not verdict.refusals:
        return verdict.calls
    arguments = json.dumps({"error": coaching_of(verdict.refusals)})
    return [*verdict.calls, ToolCall("", ERROR_TOOL, arguments)]


def _with_error_arguments(context: TurnContext, verdict: Verdict) -> list[ToolCall]:
    return [call for each in verdict.judged for call in each.calls or _as_error_call(context, each)]


CARRIED_BY: dict[LastResort, Callable[[TurnContext, Verdict], list[ToolCall]]] = {
    "tool": _with_the_error_tool,
    "call": _with_error_arguments,
}


def _as_error_call(context: TurnContext, judged: Judged) -> tuple[ToolCall, ...]:
    """A call to the refused call's tool, with arguments that no validator accepts.

    Leaving out a required property would not do, since some frameworks' schemas hide its default.
    """
    tool, outcome = context.allowed.tools.get(judged.tool), judged.outcome
    if not isinstance(outcome, Unrepairable) or isinstance(outcome, Forbidden):
        return ()
    if tool is None or tool.kind != "function" or not (wrong := _wrong_value(context, judged.tool)):
        return ()
    arguments = json.dumps({ERROR_TOOL: outcome.coaching} | wrong)
    return (ToolCall("", tool.name, arguments, namespace=tool.namespace),)


def _wrong_value(context: TurnContext, tool: str) -> dict[str, Json]:
    """One property with a value of a type that it cannot take, or nothing if none has a type.

    A required scalar comes first. No validator turns an object into one, however lax it is.
    """
    root = context.allowed.toolset.by_name[tool].schema().root
    kinds = {key: shape.kinds for key, shape in root.properties.items() if key != ERROR_TOOL}
    typed = [key for key in kinds if not kinds[key] >= _CONTAINERS]
    if not typed:
        return {}
    key = min(typed, key=lambda key: (bool(kinds[key] & _CONTAINERS), key not in root.required))
    return {key: [ERROR_TOOL] if "object" in kinds[key] else {ERROR_TOOL: True}}


def _is_error_turn(turn: list[Message]) -> bool:
    """OpenCode gives the call another name and drops its arguments, so our mark counts too."""
    calls = [call for message in turn for call in message.calls]
    is_marked = any(MARK in message.text for message in turn)
    return any(
        is_marked or ERROR_TOOL in (call.name, *(strict_object(call.arguments) or ()))
        for call in calls
    )
