"""Turning the rows of a turn's record into the counts of turns and calls."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from proxy.model.calls import AllowedTools
from proxy.model.profile import LastResort, Profile
from proxy.model.verdict import Fail, Judged, Remedy, Settled, Step, Verdict
from proxy.telemetry.batch import TurnCounts
from repair.internal import clip

UNDECLARED = "(undeclared)"
DIRECT = TurnCounts(turns=1, ok_direct=1, ok_proxied=1)
# Added to a turn that was counted as `DIRECT`, once it is known to have been invalid.
LET_THROUGH_INSTEAD = TurnCounts(ok_direct=-1, ok_proxied=-1, let_through=1)
_MAX_TOKENS = 10**9  # an absurd count from a backend must not overflow the store's sums


class Route(NamedTuple):
    """The model that was asked for, and the client and the server that were recognised."""

    model: str
    client: str
    server: str


class FirstCall(NamedTuple):
    """A call, or an attempt at one, in the model's first answer.

    The outcome `reasked` means that the call was refused and that a re-ask then succeeded. A fault
    of the reply as a whole counts as a call too, and has no `judged`.
    """

    tool: str
    outcome: str
    rules: Sequence[str]
    verdict: Verdict
    judged: Judged | None = None


@dataclass(frozen=True, slots=True)
class Turn:
    """A turn that had a fault or a re-ask, with what is needed to log and count it.

    `is_abandoned` means that the client left during a re-ask, so that nothing was delivered.
    """

    route: Route
    allowed: AllowedTools
    profile: Profile
    settled: Settled
    is_abandoned: bool = False

    @property
    def model(self) -> str:
        return label(self.route.model)

    @property
    def steps(self) -> Sequence[Step]:
        """The rows of the turn's record, without changes to a reply that was never sent."""
        steps = self.settled.steps
        return [step for step in steps if step.about != "delivery"] if self.is_abandoned else steps

    @property
    def last_resort(self) -> LastResort | None:
        """The last resort that the client really got, which may differ from `on_failure`."""
        if self.settled.outcome != "refused" or self.profile.observe or self.is_abandoned:
            return None
        return "error" if isinstance(self.settled.conclusion, Fail) else self.settled.last_resort

    @property
    def ending(self) -> str | None:
        """The name under which the turn is listed among the last resorts, if it is."""
        if self.is_abandoned and self.settled.outcome == "refused":
            return "client-left"
        is_beside_calls = self.last_resort == "message" and not self.settled.ends_in_coaching
        return "beside-calls" if is_beside_calls else self.last_resort

    @property
    def reask_results(self) -> list[str]:
        results: list[str] = [step.outcome for step in self.steps if step.about == "reask"]
        return [*results[:-1], "abandoned"] if self.is_abandoned else results

    def first_calls(self) -> list[FirstCall]:
        """List the calls of the first answer, each with what became of it in the end."""
        calls, ending = [], self.settled.outcome
        for step, *others in by_subject(self.steps):
            if step.attempt or not step.verdict or not self._counts_as_a_call(step):
                continue
            ids = sorted({each.rule.id for each in (step, *others) if each.rule})
            outcome = step.outcome if step.outcome in ("clean", "repaired") else ending
            tool = tool_label(step.tool, self.allowed) if step.tool or step.judged else ""
            calls.append(FirstCall(tool, outcome, ids, step.verdict, step.judged))
        return calls

    def _counts_as_a_call(self, step: Step) -> bool:
        """A doubt is a fault only if the reply stalled, or if a re-ask brought a better one."""
        if step.about == "doubt":
            return self.settled.outcome == "reasked" or bool(step.verdict and step.verdict.stall)
        return step.about in ("call", "problem")

    def counts(self, calls: Sequence[FirstCall]) -> TurnCounts:
        """Return what the turn adds to the sums, given its `first_calls`."""
        reasks = self.settled.reasks
        tokens = sum((each.usage.prompt or 0) + (each.usage.output or 0) for each in reasks)
        return self._result(calls)._replace(reasks=len(reasks), reask_tokens=bounded(tokens))

    def _result(self, calls: Sequence[FirstCall]) -> TurnCounts:
        if not calls:  # a reply of words alone is neither a success nor a failure
            return TurnCounts()
        if all(call.outcome == "clean" for call in calls):
            return DIRECT
        outcome = self.settled.outcome
        is_refused = outcome == "refused"
        if self.profile.observe:
            return TurnCounts(turns=1, would_repair=not is_refused, would_refuse=is_refused)
        return TurnCounts(turns=1, ok_proxied=not is_refused, ok_reasked=outcome == "reasked")


def by_subject(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """Group the rows that are about the same thing, such as all the repairs of one call."""
    groups = groupby(steps, lambda step: (step.attempt, id(step.verdict), step.about, step.call))
    return (list(group) for _, group in groups)


def label(name: str) -> str:
    """Shorten a name from traffic, and escape what UTF-8 cannot encode."""
    return name if len(name) <= 200 and name.isascii() else clip(name, 200)


def tool_label(name: str, allowed: AllowedTools) -> str:
    """Return the name if the client declared it. A name that the model made up may be any text."""
    return label(name) if name in allowed.tools or name in allowed.withheld else UNDECLARED


def clean_tools(allowed: AllowedTools, settled: Settled) -> tuple[str, ...]:
    """List the tools that a turn without faults called."""
    tools = []
    for verdict in settled.first:
        for judged in verdict.judged:
            tools.append(name if (name := judged.tool) in allowed.tools else UNDECLARED)
    return tuple(tools)


def bounded(tokens: int) -> int:
    return min(max(tokens, 0), _MAX_TOKENS)


def signs_in(settled: Settled) -> dict[str, int]:
    """Count what advice is based on.

    Each count is stored beside the turn's remedies. Once the profile has one of those, the turn
    would no longer go wrong, and advice ignores it.
    """
    signs = {
        "remedied": int(bool(settled.remedies)),
        "re-asks": len(settled.reasks),
        "landed": int(settled.outcome == "reasked"),
    }
    return {sign: count for sign, count in signs.items() if count}


def as_text(remedies: Sequence[Remedy]) -> str:
    return json.dumps(remedies, sort_keys=True)
