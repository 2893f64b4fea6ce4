"""Finding out which profile settings would have helped a turn.

The model's first answer is judged again under each likely setting, so advice only ever offers a
setting that is known to work. That can take ten judgements, so the server does it after the
response has gone.
"""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from msgspec.structs import replace

from proxy.model import rules
from proxy.model.reply import Answer
from proxy.model.verdict import Judged, Remedy, Settled, Verdict
from proxy.turn.context import TurnContext
from proxy.turn.reply.judge import judge
from proxy.turn.reply.policy import permitted

_MAX_TRIED_BYTES = 1 << 18
_MAX_TRIED_RULES = 8
# An alias is written to the store, so its key must look like a parameter's name. An address or
# an id that is used as a key is the user's data, and must not be stored.
_WORDS = re.compile(r"[A-Za-z]{1,32}(?:[_\-][A-Za-z]{1,32}){0,4}")


def is_worth_trying(context: TurnContext, answer: Answer, settled: Settled) -> bool:
    """Whether `remedies_for` has anything to say about this turn. It judges nothing."""
    if answer.is_settled:  # the backend has run these calls, and no setting changes them
        return False
    # The first test is cheap, and spares most turns the second.
    may_have_faults = settled.steps or [
        e for v in settled.first for e in v.judged if e.outcome.strays
    ]
    if may_have_faults and (settled.reasks or _faults(settled.first)):
        return True
    return _may_be_let_through(context, settled)


def remedies_for(context: TurnContext, answer: Answer, settled: Settled) -> Settled:
    """Return `settled` with its `remedies` and `is_let_through` filled in.

    A very large answer is returned as it is, since judging it many times would cost too much.
    """
    if answer.size > _MAX_TRIED_BYTES:
        return settled

    def judged(**changes: Any) -> Sequence[Verdict]:
        posture = dataclasses.replace(context.profile.posture, **changes)
        profile = dataclasses.replace(context.profile, posture=posture)
        other = dataclasses.replace(context, profile=profile)
        return [permitted(other, judge(other, answer, reply)) for reply in answer.replies]

    remedies = [
        remedy
        for remedy, changes in _candidates(context, settled.first)
        if not _refusals(tried := judged(**changes)) and _faults(tried) < _faults(settled.first)
    ]
    if _needed_raw_text(context, settled):
        remedies.append(("peek", "always"))
    is_in_doubt = _may_be_let_through(context, settled)
    return replace(
        settled,
        remedies=tuple(remedies),
        is_let_through=is_in_doubt and bool(_refusals(judged(unknown_keys="auto"))),
    )


def _may_be_let_through(context: TurnContext, settled: Settled) -> bool:
    """Whether a call with an unknown key passed as clean under `unknown_keys: allow`."""
    if context.profile.posture.unknown_keys != "allow" or settled.outcome != "clean":
        return False
    return any(_has_an_unknown_key(context, each) for v in settled.first for each in v.judged)


def _has_an_unknown_key(context: TurnContext, judged: Judged) -> bool:
    """The repair lists no unknown keys for a tool without parameters, where every key is one."""
    tool = context.allowed.toolset.by_name.get(judged.tool)
    takes_nothing = tool is not None and not tool.parameters.get("properties")
    return bool(judged.outcome.strays) or (takes_nothing and ":" in judged.call.arguments)


def _candidates(
    context: TurnContext, first: Sequence[Verdict]
) -> Iterator[tuple[Remedy, dict[str, Any]]]:
    """Yield each setting that might help, with the fields of the posture that it changes."""
    posture = context.profile.posture
    if aliases := _likely_aliases(first):
        yield ("aliases", aliases), {"aliases": {**posture.aliases, **aliases}}
    refusals = [refusal for verdict in first for refusal in verdict.refusals]
    if any(fault.reason == "unknown-key" for refusal in refusals for fault in refusal.faults):
        yield ("unknown_keys", "allow"), {"unknown_keys": "allow"}
    for rule in islice(sorted(posture.disable), _MAX_TRIED_RULES if refusals else 0):
        yield ("disable", rule), {"disable": posture.disable - {rule}}


def _likely_aliases(verdicts: Sequence[Verdict]) -> dict[str, str]:
    """Map each unknown key in the calls to the property that it probably stood for."""
    strays = (stray for v in verdicts for each in v.judged for stray in each.outcome.strays)
    return {key: likely for key, likely in strays if likely and _WORDS.fullmatch(key)}


def _refusals(verdicts: Sequence[Verdict]) -> int:
    return sum(len(verdict.refusals) for verdict in verdicts)


def _faults(verdicts: Sequence[Verdict]) -> int:
    """Count the refusals, and the unknown keys that probably stood for a property.

    Such a key counts even in a call that passes, because the tool will not see its value.
    """
    return _refusals(verdicts) + len(_likely_aliases(verdicts))


def _needed_raw_text(context: TurnContext, settled: Settled) -> bool:
    """Whether the server swallowed a call, which was then found in the raw text of a re-ask.

    With `peek: always` the first request would have brought that text, and saved the re-ask.
    """
    problem = settled.first[0].problem
    if not problem or problem.reason != rules.SWALLOWED.id or settled.outcome != "reasked":
        return False
    accepted, has_peeked = settled.reasks[-1].verdict, settled.first[0].reply.raw_tokens
    was_read = accepted is not None and rules.RECOVERED_CALL in accepted.rules
    return was_read and not has_peeked and context.profile.peek == "auto"
