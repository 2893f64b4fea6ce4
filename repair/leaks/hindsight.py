"""Walking a complete reply to its end, and then judging each attempt by what came after it."""

from dataclasses import dataclass, field, replace
from itertools import pairwise, zip_longest

from repair.dialects.source import Overrun
from repair.leaks import gaps
from repair.leaks.early_release import thought_tokens
from repair.leaks.position import Positions
from repair.leaks.segments import Attempt, Passage, Role, Segment
from repair.leaks.unknown_dialect import Suspect
from repair.leaks.walk import OpenerWalk, Stop
from repair.outcome import Ending, Refusal
from repair.reading.document import Document
from repair.refusals import AMBIGUOUS
from repair.values import MAX_CALLS

Span = tuple[int, int]

# How many calls and mentions are read in one reply. The rest of the reply stays text. This is four
# times the number of calls that may be delivered, since repeats count too.
_WORK = 4 * MAX_CALLS
# Reading a broken block may take a pass over all the text after it.
_WORK_OF_BROKEN = 16


@dataclass
class Hindsight:
    """The attempts, readable or not, in their order."""

    segments: list[Segment] = field(default_factory=list)
    # The tokens around thoughts that are in the same markup as calls.
    thought_tokens: list[Span] = field(default_factory=list)
    # For each suspected line, where the first segment after it starts.
    followed_at: dict[Suspect, int] = field(default_factory=dict)


def in_hindsight(walk: OpenerWalk, ending: Ending) -> Hindsight:
    """Advance `walk` through all of its remaining openers, and return the attempts that stand."""
    positions, found = walk.positions(ending), Hindsight()
    work = 0
    stop = walk.next_stop()
    while stop and work < _WORK:
        walk.stop_releasing_early()
        if stop.opener.body == "thought":
            spans = thought_tokens(walk.text, stop.opener)
            found.thought_tokens += spans
            segment: Segment = Passage(*spans[0], Role.WORDS)
        else:
            segment = positions.segment(*stop)
        may_be_a_call = isinstance(segment, Attempt) or segment.tool
        if may_be_a_call and walk.is_shown(segment.start):
            segment = replace(segment, is_shown=True)
        walk.pass_over(segment)
        if may_be_a_call:
            found.segments.append(segment)
            found.followed_at = dict.fromkeys(walk.caught, segment.start) | found.followed_at
        work += _work_of(segment)
        stop = _next_in_run(positions, stop, segment) or walk.next_stop()
    return replace(found, segments=_corrected(found.segments, walk))


def _work_of(segment: Segment) -> int:
    if isinstance(segment, Passage):
        return 1 if segment.is_final else _WORK_OF_BROKEN
    return sum(_WORK_OF_BROKEN if call.arguments.refusal else 1 for call in segment.calls)


def _next_in_run(positions: Positions, stop: Stop, segment: Segment) -> Stop | None:
    opener = positions.next_in_run(segment, stop.opener) if isinstance(segment, Attempt) else None
    return Stop(opener, replace(stop.place, starts_line=True, fresh=False)) if opener else None


def _corrected(segments: list[Segment], walk: OpenerWalk) -> list[Segment]:
    """`segments`, corrected by the text between and after them.

    An unpaired closer shows that an attempt had not ended, and the end of a thought shows that it
    was a draft. Attempts after a tool result that the model made up are dropped.
    """
    text, overruns = walk.text, walk.overruns() if segments else ()
    kept: list[Segment] = []
    for segment, following in zip_longest(segments, segments[1:]):
        gap_end = following.start if following else len(text)
        kept = _with_overrun_merged([*kept, segment], text, gap_end)
        gap = (kept[-1].end, gap_end)
        if gaps.thought_end(text, *gap):
            kept = []
        elif any(overrun.last_in(text, *gap) for overrun in overruns):
            kept = [each for each in kept if isinstance(each, Passage)]
    for count, (segment, following) in enumerate(pairwise(kept), 1):
        if isinstance(segment, Attempt) and gaps.has_a_result(text[segment.end : following.start]):
            return kept[:count]
    return kept


def _with_overrun_merged(segments: list[Segment], text: str, gap_end: int) -> list[Segment]:
    """`segments`, corrected for an unpaired closer between the last of them and `gap_end`.

    Such a closer shows that an earlier attempt had not ended. That attempt and all the segments
    after it become one refused call.
    """
    gap, asked = (segments[-1].end, gap_end), set[Overrun]()
    for index, segment in enumerate(segments):
        if isinstance(segment, Attempt):
            ends = [each.last_in(text, *gap) for each in segment.overruns if each not in asked]
            if any(ends):
                return [*segments[:index], _unclear(segment, max(filter(None, ends)))]
            asked.update(segment.overruns)
    return segments


def _unclear(attempt: Attempt, end: int) -> Attempt:
    refusal = Refusal(AMBIGUOUS, "it is not clear where the call ends: a value holds its markup")
    call = replace(attempt.calls[0], arguments=Document([], refusal=refusal))
    return replace(attempt, end=end, calls=(call,), end_is_sure=False)
