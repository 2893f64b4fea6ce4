"""Calls that a reply makes twice, where it means them once."""

from collections.abc import Sequence

from proxy.model import rules
from proxy.model.calls import ToolCall
from proxy.model.verdict import Judged
from proxy.turn.context import TurnContext
from repair.internal import Rule, same, strict_object


def without_repeats(
    context: TurnContext, judged: Sequence[Judged]
) -> tuple[tuple[Judged, ...], tuple[Rule, ...]]:
    """Markup may repeat a structured call. Other repeats count only if one call was asked for."""
    if len(judged) < 2:
        return tuple(judged), ()
    is_single = not context.request.parallel_calls and context.allows(rules.REPEATED_CALL)
    kept: list[Judged] = []
    used: dict[Rule, None] = {}
    for each in judged:
        if each.is_from_text and any(not k.is_from_text and same_calls(k, each) for k in kept):
            used[rules.REPEATED_MARKUP] = None
        elif is_single and any(same_calls(k, each) for k in kept):
            used[rules.REPEATED_CALL] = None
        else:
            kept.append(each)
    return tuple(kept), tuple(used)


def same_calls(left: Judged, right: Judged) -> bool:
    alike = len(left.calls) == len(right.calls) > 0
    return alike and all(map(same_call, left.calls, right.calls))


def same_call(left: ToolCall, right: ToolCall) -> bool:
    if left.full_name != right.full_name or left.kind == "opaque":
        return False
    if left.arguments == right.arguments:
        return True
    values = strict_object(left.arguments), strict_object(right.arguments)
    return None not in values and same(*values)
