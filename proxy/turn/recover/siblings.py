"""What becomes of a reply's calls when a re-ask brings new ones.

The model is told that none of its calls ran. It may make them all again, reword some, make only
the one that was refused, or turn to something else. No call may run twice, and a valid call may
not run without the refused one that it perhaps depended on.
"""

import json
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace
from rapidfuzz import fuzz
from rapidfuzz.distance import Indel

from proxy.model import Json, rules
from proxy.model.verdict import Judged, Verdict
from proxy.turn.context import TurnContext
from repair import Unrepairable
from repair.internal import same, strict_object

_COMPARED_CHARS = 2000
_REWORDED = 0.75  # the share of its words that a text keeps if it still says the same
_SIMILAR_NAME = 70  # of 100, between an unknown name and the tool that it may have meant


class _Call(NamedTuple):
    """A call as it is compared. `values` are its arguments, or of a refused call the sound ones.

    A call that the server swallowed or that we could not read has no `judged`, and perhaps no tool.
    """

    judged: Judged | None
    tool: str
    values: dict[str, Json]
    is_valid: bool
    written: str = ""


def with_siblings(context: TurnContext, before: Verdict, new: Verdict) -> Verdict:
    """The verdict to go on with, after the re-ask for `before` has brought the calls of `new`.

    Each new call replaces the nearest old one of its tool. Then:

    - If every refused call was replaced, or was only a stub of a new call, the other valid calls
      stay in their places.
    - If not, and the answer only repeats valid calls, the refusal stands.
    - If not, and it makes other calls, the model has changed its plan, and its answer stands alone.
    """
    old, fresh = (
        [*map(_compared, before.judged), *_unseen(before)],
        list(map(_compared, new.judged)),
    )
    replacements = _paired(context, old, fresh)
    if stubs := [c for at, c in enumerate(old) if at not in replacements and _is_a_stub(c, fresh)]:
        old = [call for call in old if not any(call is stub for stub in stubs)]
        replacements = _paired(context, old, fresh)
    left = [call for place, call in enumerate(old) if place not in replacements]
    if not any(call.judged or not call.is_valid for call in left):
        return new
    repeats = [
        n
        for at, n in replacements.items()
        if old[at].is_valid and _nearness(old[at], fresh[n]) >= 0
    ]
    is_unmended = not all(call.is_valid for call in left)
    if is_unmended and len(repeats) < len(fresh):
        is_a_change = any(call.judged for call in left)
        return replace(new, rules=(*new.rules, rules.CHANGED_PLAN)) if is_a_change else new
    merged = replace(new, judged=tuple(_in_their_places(old, fresh, replacements)))
    return replace(merged, problem=new.problem or before.problem) if is_unmended else merged


def _is_a_stub(refused: _Call, new: Sequence[_Call]) -> bool:
    """Whether a refused call said nothing that one of the new calls does not say too.

    Beside read(path="a", limit=40), read(limit=40) may be an unfinished copy. If the model is told
    that it lacks a path, and answers with the first call alone, that is its correction.
    """
    written = None if refused.is_valid else strict_object(refused.written)
    if not written or written.keys() != refused.values.keys():
        return False
    others = (call.values for call in new if call.is_valid and call.tool == refused.tool)
    return any(all(k in each and same(v, each[k]) for k, v in written.items()) for each in others)


def _in_their_places(
    old: Sequence[_Call], new: Sequence[_Call], replacements: dict[int, int]
) -> Iterator[Judged]:
    """Each old call or its replacement, and then the other new calls.

    The new calls of one tool keep their own order, whichever old ones they replace.
    """
    waiting = list(new)
    for place, call in enumerate(old):
        if place in replacements:
            tool = new[replacements[place]].tool
            call = waiting.pop([each.tool for each in waiting].index(tool))
        yield from filter(None, [call.judged])
    yield from filter(None, (call.judged for call in waiting))


def _compared(judged: Judged) -> _Call:
    if isinstance(outcome := judged.outcome, Unrepairable):
        values = {key: json.loads(text) for key, text in outcome.sound.items()}
        return _Call(judged, judged.tool, values, False, judged.markup or judged.call.arguments)
    arguments = judged.calls[0].arguments
    return _Call(judged, judged.tool, strict_object(arguments) or {"input": arguments}, True)


def _unseen(verdict: Verdict) -> list[_Call]:
    """A stand-in for each call that the reply attempted, and of which we have no reading."""
    if verdict.problem:
        return [_Call(None, "", {}, False)]
    is_unread = verdict.doubt and verdict.doubt.rule is rules.UNREAD_ATTEMPT
    tools = verdict.doubt.tools if verdict.doubt and is_unread else ()
    return [_Call(None, tool, {}, False) for tool in tools]


def _paired(context: TurnContext, old: Sequence[_Call], new: Sequence[_Call]) -> dict[int, int]:
    """For the place of each old call that is replaced, the place of its replacement.

    The nearest pairs are taken first. Of two that are as near, the refused call is the one meant.
    """
    pairs = [
        (_is_same(a, b), _nearness(a, b), not a.is_valid, a.tool == b.tool, -at, -number)
        for at, a in enumerate(old)
        for number, b in enumerate(new)
        if _may_mean(context, a, b.tool)
    ]
    replacements: dict[int, int] = {}
    for *_, at, number in sorted(pairs, reverse=True):
        if -at not in replacements and -number not in replacements.values():
            replacements[-at] = -number
    return replacements


def _may_mean(context: TurnContext, old: _Call, tool: str) -> bool:
    allowed = context.allowed
    if old.tool in allowed.tools or old.tool in allowed.withheld:
        return old.tool == tool
    return not old.tool or fuzz.WRatio(old.tool[:128].lower(), tool.lower()) >= _SIMILAR_NAME


def _is_same(old: _Call, new: _Call) -> bool:
    return old.is_valid and new.is_valid and same(old.values, new.values)


def _nearness(old: _Call, new: _Call) -> float:
    """Up to one point for each value that the calls share, less one for each that differs."""
    points = 0.0
    for key, value in new.values.items():
        if key in old.values:
            points += _likeness(old.values[key], value)
        elif isinstance(value, str) and value:
            # Arguments that could not be read still show what they were about.
            points += value[:_COMPARED_CHARS] in old.written[: 8 * _COMPARED_CHARS]
    return points


def _likeness(old: Json, new: Json) -> float:
    if same(old, new):
        return 1
    if not (isinstance(old, str) and isinstance(new, str)):
        return -1
    words = (text[:_COMPARED_CHARS].casefold().split() for text in (old, new))
    share = Indel.normalized_similarity(*words)
    return share if share >= _REWORDED else -1
