"""How a settled turn is counted."""

import json
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from proxy.model.calls import AllowedTools
from proxy.model.hints import HintRow, call_hints
from proxy.model.profile import LastResort, Profile
from proxy.model.verdict import Fail, Judged, Remedy, Settled, Verdict
from proxy.telemetry.batch import StoredRequest, TurnCounts
from proxy.telemetry.requests import RequestRecord
from repair import Clean
from repair.internal import clip

UNDECLARED = "(undeclared)"
DIRECT = TurnCounts(turns=1, ok_direct=1, ok_proxied=1)
LET_THROUGH_INSTEAD = TurnCounts(ok_direct=-1, ok_proxied=-1, let_through=1)
_MAX_TOKENS = 10**9  # a backend's odd figure must not overflow the store's sums


class FirstCall(NamedTuple):
    """A call, or an attempt at one, in the model's first answer.

    `reasked` means that it was refused, and a re-ask then landed. A fault of the reply as a whole
    has no `judged`.
    """

    tool: str
    outcome: str
    rules: Sequence[str]
    verdict: Verdict
    judged: Judged | None = None


def label(name: str) -> str:
    return clip(name, 200)


def tool_label(name: str, allowed: AllowedTools) -> str:
    """Only the client's own names are recorded: one that the model made up may be any text."""
    return label(name) if name in allowed.tools or name in allowed.withheld else UNDECLARED


def plain_tools(allowed: AllowedTools, settled: Settled) -> tuple[str, ...] | None:
    """The tools that were called, if there is nothing else to say about the turn."""
    if settled.outcome != "clean" or settled.reasks:
        return None
    tools = []
    for verdict in settled.first:
        for judged in verdict.judged:
            outcome = judged.outcome
            if not isinstance(outcome, Clean):
                return None
            tools.append(name if (name := outcome.calls[0].name) in allowed.tools else UNDECLARED)
    return tuple(tools)


def first_calls(allowed: AllowedTools, settled: Settled) -> list[FirstCall]:
    calls = []
    for verdict in settled.first:
        for judged in verdict.judged:
            status = judged.status
            ids = () if status == "clean" else _rule_ids(call_hints(judged))
            outcome = settled.outcome if status == "refused" else status
            calls.append(FirstCall(tool_label(judged.tool, allowed), outcome, ids, verdict, judged))
        if verdict.problem:
            calls.append(FirstCall("", settled.outcome, [verdict.problem.reason], verdict))
        if (doubt := verdict.doubt) and (settled.outcome == "reasked" or verdict.stall):
            tool = tool_label(doubt.tools[0], allowed) if len(doubt.tools) == 1 else ""
            calls.append(FirstCall(tool, settled.outcome, [doubt.rule.id], verdict))
    return calls


def turn_counts(calls: Sequence[FirstCall], profile: Profile, settled: Settled) -> TurnCounts:
    counts = _result(calls, profile, settled)
    if not settled.reasks:
        return counts
    tokens = sum((each.usage.prompt or 0) + (each.usage.output or 0) for each in settled.reasks)
    return counts._replace(reasks=len(settled.reasks), reask_tokens=bounded(tokens))


def bounded(tokens: int) -> int:
    return min(max(tokens, 0), _MAX_TOKENS)


def signs_in(settled: Settled) -> dict[str, int]:
    """What advice goes by. Each is kept with the turn's remedies, which put it out of date."""
    signs = {
        "remedied": int(bool(settled.remedies)),
        "re-asks": len(settled.reasks),
        "landed": int(settled.outcome == "reasked"),
    }
    return {sign: count for sign, count in signs.items() if count}


def as_text(remedies: Sequence[Remedy]) -> str:
    return json.dumps(remedies, sort_keys=True)


def stored(record: RequestRecord) -> StoredRequest:
    story = json.dumps(record.when_over() | {"steps": record.steps})
    return StoredRequest(time.time() - record.seconds, record.id, label(record.model), story)


def last_resort(profile: Profile, settled: Settled) -> LastResort | None:
    """What the client really got, which is not always what `on_failure` names."""
    if settled.outcome != "refused" or profile.observe:
        return None
    return "error" if isinstance(settled.conclusion, Fail) else settled.last_resort


def _result(calls: Sequence[FirstCall], profile: Profile, settled: Settled) -> TurnCounts:
    if not calls:  # words are neither a success nor a failure
        return TurnCounts()
    if all(call.outcome == "clean" for call in calls):
        return DIRECT
    is_refused = settled.outcome == "refused"
    if profile.observe:
        return TurnCounts(turns=1, would_repair=not is_refused, would_refuse=is_refused)
    return TurnCounts(turns=1, ok_proxied=not is_refused, ok_reasked=settled.outcome == "reasked")


def _rule_ids(hints: Iterable[HintRow]) -> list[str]:
    return sorted({hint["rule"] for hint in hints})
