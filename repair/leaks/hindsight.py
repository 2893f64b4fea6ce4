"""Walking a complete reply to its end, and then judging each attempt by what came after it."""

from dataclasses import dataclass, field, replace
from itertools import zip_longest

from repair.dialects.source import Overrun
from repair.leaks.early_release import ends_a_thought, thought_tokens
from repair.leaks.position import Judge
from repair.leaks.segments import Attempt, Passage, Role, Verdict
from repair.leaks.unknown_dialect import Suspect
from repair.leaks.walk import Stop, Walk
from repair.outcome import Ending, Refusal
from repair.reading.document import Document
from repair.refusals import AMBIGUOUS
from repair.values import MAX_CALLS

Span = tuple[int, int]

# The work that a reply may cause, after which the rest of it is text. It leaves room for four
# times the calls that may be delivered, since repeats count too.
_WORK = 4 * MAX_CALLS
# Reading a broken block may take a pass over all the text after it.
_WORK_OF_BROKEN = 16


@dataclass
class Survey:
    """The attempts, readable or not, in their order."""

    verdicts: list[Verdict] = field(default_factory=list)
    # The tokens around thoughts that are in the same markup as calls.
    thought_tokens: list[Span] = field(default_factory=list)
    # For each of the net's catches, where the first verdict after it starts.
    followed_at: dict[Suspect, int] = field(default_factory=dict)


def survey(walk: Walk, ending: Ending) -> Survey:
    """Takes `walk` to its last opener."""
    judge, found = walk.judge(ending), Survey()
    work = 0
    stop = walk.next_stop()
    while stop and work < _WORK:
        walk.stop_foreseeing()
        if stop.opener.body == "thought":
            spans = thought_tokens(walk.text, stop.opener)
            found.thought_tokens += spans
            verdict: Verdict = Passage(*spans[0], Role.WORDS)
        else:
            verdict = judge.verdict(*stop)
        walk.pass_over(verdict)
        if isinstance(verdict, Attempt) or verdict.tool:
            found.verdicts.append(verdict)
            found.followed_at = dict.fromkeys(walk.caught, verdict.start) | found.followed_at
        work += _work_of(verdict)
        stop = _next_in_run(judge, stop, verdict) or walk.next_stop()
    return replace(found, verdicts=_in_hindsight(found.verdicts, walk))


def _work_of(verdict: Verdict) -> int:
    if isinstance(verdict, Passage):
        return 1 if verdict.is_final else _WORK_OF_BROKEN
    return sum(_WORK_OF_BROKEN if call.arguments.refusal else 1 for call in verdict.calls)


def _next_in_run(judge: Judge, stop: Stop, verdict: Verdict) -> Stop | None:
    opener = judge.next_in_run(verdict, stop.opener) if isinstance(verdict, Attempt) else None
    return Stop(opener, replace(stop.place, starts_line=True, fresh=False)) if opener else None


def _in_hindsight(verdicts: list[Verdict], walk: Walk) -> list[Verdict]:
    """The text after an attempt may show that it had not ended, or that it was a draft."""
    text, overruns = walk.text, walk.overruns() if verdicts else ()
    kept: list[Verdict] = []
    for verdict, following in zip_longest(verdicts, verdicts[1:]):
        gap_end = following.start if following else len(text)
        kept = _with_overrun_merged([*kept, verdict], text, gap_end)
        gap = (kept[-1].end, gap_end)
        if ends_a_thought(text, *gap) is not None:
            kept = []
        elif any(overrun.last_in(text, *gap) for overrun in overruns):
            kept = [each for each in kept if isinstance(each, Passage)]
    return kept


def _with_overrun_merged(verdicts: list[Verdict], text: str, gap_end: int) -> list[Verdict]:
    """If the gap closes what an attempt opened, all from that attempt on is one unclear call."""
    gap, asked = (verdicts[-1].end, gap_end), set[Overrun]()
    for index, verdict in enumerate(verdicts):
        if isinstance(verdict, Attempt):
            ends = [each.last_in(text, *gap) for each in verdict.overruns if each not in asked]
            if any(ends):
                return [*verdicts[:index], _unclear(verdict, max(filter(None, ends)))]
            asked.update(verdict.overruns)
    return verdicts


def _unclear(attempt: Attempt, end: int) -> Attempt:
    refusal = Refusal(AMBIGUOUS, "it is not clear where the call ends: a value holds its markup")
    call = replace(attempt.calls[0], arguments=Document([], refusal=refusal))
    return replace(attempt, end=end, calls=(call,), end_is_sure=False)
