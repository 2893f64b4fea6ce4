"""Which settings would have helped a turn. Each is tried, so that advice on it cannot mislead."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from msgspec.structs import replace

from proxy.model import rules
from proxy.model.reply import Answer
from proxy.model.verdict import Remedy, Settled, Verdict
from proxy.turn.context import TurnContext
from proxy.turn.recover.give_up import FailedTurn

_MAX_TRIED_BYTES = 1 << 18
_MAX_TRIED_RULES = 8
# An alias is stored, so only a key that reads as a parameter's name may be one. An address or an
# id in a key's place is the user's data.
_WORDS = re.compile(r"[A-Za-z]{1,32}(?:[_\-][A-Za-z]{1,32}){0,4}")
Judge = Callable[[TurnContext, Answer], Sequence[Verdict]]


def with_remedies(failed: FailedTurn, settled: Settled, judge: Judge) -> Settled:
    """`judge` gives the verdicts on an answer."""
    context, answer, first = failed.context, failed.answer, failed.verdicts
    is_lenient = context.profile.posture.unknown_keys == "allow"
    if answer.size > _MAX_TRIED_BYTES or not (_faults(first) or settled.reasks or is_lenient):
        return settled

    def judged(**changes: Any) -> Sequence[Verdict]:
        posture = dataclasses.replace(context.profile.posture, **changes)
        return judge(_under(context, posture=posture), answer)

    remedies = [
        remedy
        for remedy, changes in _worth_trying(context, first)
        if not _refusals(tried := judged(**changes)) and _faults(tried) < _faults(first)
    ]
    if _needed_raw_text(context, settled):
        remedies.append(("peek", "always"))
    is_in_doubt = is_lenient and settled.outcome == "clean"
    return replace(
        settled,
        remedies=tuple(remedies),
        is_let_through=is_in_doubt and bool(_refusals(judged(unknown_keys="auto"))),
    )


def _worth_trying(
    context: TurnContext, first: Sequence[Verdict]
) -> Iterator[tuple[Remedy, dict[str, Any]]]:
    """Each with its change to the posture."""
    posture = context.profile.posture
    if aliases := _likely_aliases(first):
        yield ("aliases", aliases), {"aliases": {**posture.aliases, **aliases}}
    refusals = [refusal for verdict in first for refusal in verdict.refusals]
    if any(fault.reason == "unknown-key" for refusal in refusals for fault in refusal.faults):
        yield ("unknown_keys", "allow"), {"unknown_keys": "allow"}
    for rule in islice(sorted(posture.disable), _MAX_TRIED_RULES if refusals else 0):
        yield ("disable", rule), {"disable": posture.disable - {rule}}


def _likely_aliases(verdicts: Sequence[Verdict]) -> dict[str, str]:
    strays = (stray for v in verdicts for each in v.judged for stray in each.outcome.strays)
    return {key: likely for key, likely in strays if likely and _WORDS.fullmatch(key)}


def _refusals(verdicts: Sequence[Verdict]) -> int:
    return sum(len(verdict.refusals) for verdict in verdicts)


def _faults(verdicts: Sequence[Verdict]) -> int:
    """An unknown key counts even in a call that passes, if it likely stood for a property."""
    return _refusals(verdicts) + len(_likely_aliases(verdicts))


def _needed_raw_text(context: TurnContext, settled: Settled) -> bool:
    """Whether a call was swallowed, and a re-ask's raw text then had it."""
    problem = settled.first[0].problem
    if not problem or problem.reason != rules.SWALLOWED.id or settled.outcome != "reasked":
        return False
    accepted, has_peeked = settled.reasks[-1].verdict, settled.first[0].reply.raw_tokens
    was_read = accepted is not None and rules.RECOVERED_CALL in accepted.rules
    return was_read and not has_peeked and context.profile.peek == "auto"


def _under(context: TurnContext, **settings: Any) -> TurnContext:
    return dataclasses.replace(context, profile=dataclasses.replace(context.profile, **settings))
