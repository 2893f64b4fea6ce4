"""Ids that the history already holds. Some servers count from zero in each reply."""

import re
from itertools import count

from msgspec.structs import replace

from proxy.model import rules
from proxy.model.calls import ToolCall, new_id
from proxy.model.verdict import Judged, Verdict
from proxy.turn.context import TurnContext

_KIMIS_FORM = re.compile(r"(.+:)\d+")  # functions.read:3, which its template shows to the model


def with_unused_ids(context: TurnContext, verdict: Verdict) -> Verdict:
    ids = {call.id for call in verdict.calls if call.id}
    # A stored response must keep its ids, and looking at the bytes spares nearly every parse.
    if context.request.stored or not any(_quoted(each) in context.body for each in ids):
        return verdict
    used = {call.id for message in context.conversation for call in message.calls}
    if used.isdisjoint(ids) or not context.allows(rules.REUSED_ID):
        return verdict
    numbers = count(len(used))

    def renamed(call: ToolCall) -> ToolCall:
        if call.id not in used:
            return call
        form = _KIMIS_FORM.fullmatch(call.id)
        offers = (f"{form[1]}{number}" if form else new_id() for number in numbers)
        return replace(call, id=next(each for each in offers if each not in used | ids))

    def with_new_ids(judged: Judged) -> Judged:
        return replace(judged, calls=tuple(map(renamed, judged.calls)))

    judged = tuple(map(with_new_ids, verdict.judged))
    return replace(verdict, judged=judged, rules=(*verdict.rules, rules.REUSED_ID))


def _quoted(call_id: str) -> bytes:
    return f'"{call_id}"'.encode("utf-8", "replace")
