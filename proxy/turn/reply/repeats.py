"""Calls that a reply makes twice, where it means them once."""

from msgspec.structs import replace

from proxy.model import rules
from proxy.model.calls import ToolCall
from proxy.model.verdict import Judged, Verdict
from proxy.turn.context import TurnContext
from repair.internal import same, strict_object


def without_repeats(context: TurnContext, verdict: Verdict) -> Verdict:
    """Markup may repeat a structured call. Other repeats count only if one call was asked for."""
    if len(verdict.judged) < 2:
        return verdict
    is_single = not context.request.parallel_calls and context.allows(rules.REPEATED_CALL)
    kept: list[Judged] = []
    changes = list(verdict.rules)
    for each in verdict.judged:
        if each.markup and any(not k.markup and _same_calls(k, each) for k in kept):
            changes.append(rules.REPEATED_MARKUP)
        elif is_single and any(_same_calls(k, each) for k in kept):
            changes.append(rules.REPEATED_CALL)
        else:
            kept.append(each)
    return replace(verdict, judged=tuple(kept), rules=tuple(dict.fromkeys(changes)))


def _same_calls(left: Judged, right: Judged) -> bool:
    alike = len(left.calls) == len(right.calls) > 0
    return alike and all(map(_same_call, left.calls, right.calls))


def _same_call(left: ToolCall, right: ToolCall) -> bool:
    if left.full_name != right.full_name or left.kind == "opaque":
        return False
    if left.arguments == right.arguments:
        return True
    values = strict_object(left.arguments), strict_object(right.arguments)
    return None not in values and same(*values)
