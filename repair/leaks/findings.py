"""From a reply's attempts to the calls that it means now, and the lines that may be calls too."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

from repair import names
from repair.dialects.rules import LEAKED_CALL, RESPELLED_CALL, SHOWN_CALL, UNMARKED_CALL
from repair.dialects.source import Written, skip
from repair.leaks import gaps, shown
from repair.leaks.echoes import Echoes
from repair.leaks.hindsight import Span, in_hindsight
from repair.leaks.segments import Attempt, Role, Segment
from repair.leaks.unknown_dialect import Suspect
from repair.leaks.walk import OpenerWalk
from repair.outcome import Ending, Unrepairable
from repair.posture import Posture
from repair.reading.document import Document
from repair.toolset import Toolset
from repair.values import Json

_WORD = re.compile(r"[^\W\d_]{2}")
_NOT_REPAIRS = {LEAKED_CALL.id, UNMARKED_CALL.id, RESPELLED_CALL.id}
_SPACE = re.compile(r"\s*+")


@dataclass(frozen=True, slots=True)
class Leak:
    """One call found in text. `arguments` goes to the cascade, and `text` is how it was written.

    `ending` is the reply's ending, with one exception. If the reply was cut and more text follows
    this call, the cut did not hit it, and its ending is "unknown".
    """

    name: str
    arguments: Document
    text: str = ""
    ending: Ending = "stop"
    words_follow: bool = False

    @property
    def was_malformed(self) -> bool:
        """Whether some rule had to repair the call's text in order to read it."""
        return not self.arguments.rules.keys() <= _NOT_REPAIRS

    @property
    def arguments_text(self) -> str:
        """The arguments as JSON, or "" if they could not be read."""
        return "".join(map(self.arguments.sources.dump, self.arguments.values))


@dataclass(frozen=True, slots=True)
class Findings:
    """What a reply's text turned out to hold.

    `leaks` are its calls, and `spans` their places in the whole text. `prose` is the held text
    without them. `unread` maps a tool's name to the text of an attempt at it that cannot be read.
    """

    prose: str
    leaks: tuple[Leak, ...] = ()
    unread: Mapping[str, str] = field(default_factory=dict)
    spans: Sequence[Span] = field(default=(), compare=False)


@dataclass(frozen=True)
class Finder:
    """Decides which of the attempts in one complete `text` the model meant to run."""

    text: str
    ending: Ending
    toolset: Toolset
    posture: Posture
    echoes: Echoes
    only_to_see: shown.OnlyToSee = shown.never

    def findings(self, walk: OpenerWalk, held: int) -> Findings:
        """The findings for the whole text in `walk`. The text before the index `held` has
        already gone to the client, so it is not a part of the prose."""
        found = in_hindsight(walk, self.ending)
        segments = self._meant_now(found.segments)
        suspects = [each for each in walk.read_to_the_end() if self._is_attempt(each, segments)]
        caught = [each for each in suspects if not self._is_shown(each, walk.last_words())]
        # What follows a call whose end is unknown may be one of its arguments.
        doubts = [found.followed_at[each] for each in suspects if each in found.followed_at]
        doubts += [v.end for v in segments if not (isinstance(v, Attempt) and v.end_is_sure)]
        doubt_starts = min(doubts, default=len(self.text))
        attempts = [v for v in segments if isinstance(v, Attempt) and v.start < doubt_starts]
        unread = {each.tool.name: each.text for each in caught}
        for segment in (each for each in segments if each not in attempts):
            unread |= dict.fromkeys(self._tools_tried(segment), self._text_of(segment))
        spans = [(attempt.start, attempt.end) for attempt in attempts]
        prose = _without(self.text, held, [*spans, *found.thought_tokens] if spans else [])
        return Findings(prose, self.leaks(attempts), unread, spans)

    def leaks(self, attempts: list[Attempt]) -> tuple[Leak, ...]:
        """The calls of `attempts`, without any that only repeats an earlier one in another
        spelling or in an explanation."""
        before_words = self._count_before_words(attempts)
        calls = [
            (call, self.leak(call, attempt, words_follow=number < before_words))
            for number, attempt in enumerate(attempts)
            for call in attempt.calls
        ]
        tools = {names.resolve(call.name, self.toolset.by_name) for call, _ in calls}
        if len(tools) == len(calls) or not self.posture.allows(RESPELLED_CALL):
            return tuple(leak for _, leak in calls)
        leaks: list[Leak] = []
        first: dict[str, tuple[int, tuple[str, bool]]] = {}
        meanings = [
            self._canonical_call(c.name, c.arguments) or str(n) for n, (c, _) in enumerate(calls)
        ]
        restated_from = self._count_before_restatement(attempts, meanings)
        for number, ((call, leak), meaning) in enumerate(zip(calls, meanings, strict=True)):
            spelling = (call.spelling, UNMARKED_CALL.id in call.arguments.rules)
            index, first_spelling = first.setdefault(meaning, (len(leaks), spelling))
            if spelling == first_spelling and number < restated_from:
                leaks.append(leak)
            else:
                leaks[index] = _noting_a_repeat(leaks[index])
        return tuple(leaks)

    def leak(self, call: Written, attempt: Attempt, *, words_follow: bool) -> Leak:
        is_last = call is attempt.calls[-1] and skip(_SPACE, self.text, attempt.end) == len(
            self.text
        )
        ending = self.ending if is_last or self.ending == "stop" else "unknown"
        return Leak(call.name, call.arguments, self._text_of(attempt), ending, words_follow)

    def _meant_now(self, segments: list[Segment]) -> list[Segment]:
        # A call with words after it may be a draft, in a thought that the cut left unfinished.
        if self.ending == "length":
            segments = segments[self._count_before_words(segments) :]
        meant = [each for each in self._not_shown(segments) if not self.is_echo(each)]
        return [each for each in meant if not self._is_recap(each, segments)]

    def _not_shown(self, segments: list[Segment]) -> list[Segment]:
        """`segments` without those that are only proposed or shown.

        The walk has already judged the words before each segment, and this judges the words after
        it. Segments with no words between them are all judged by the words after the last.
        """
        if not self.posture.allows(SHOWN_CALL):
            return segments
        kept: list[Segment] = []
        end, is_proposed = len(self.text), False
        for segment in reversed(segments):
            gap, end = self.text[segment.end : min(end, segment.end + shown.NEAR)], segment.start
            if gaps.has_words(gap) or gaps.has_a_result(gap):
                is_proposed = shown.goes_on_to_ask(gap)
            if not (segment.is_shown or is_proposed):
                kept.append(segment)
            elif not (isinstance(segment, Attempt) and segment.end_is_sure):
                kept = []  # what follows may be one of its arguments
        return kept[::-1]

    def _is_shown(self, suspect: Suspect, last_words: str) -> bool:
        return self.posture.allows(SHOWN_CALL) and (
            shown.only_shows_what_follows(suspect.words_before)
            or shown.waits_for_the_user(last_words.rpartition(suspect.line)[2])
            or self.only_to_see()
        )

    def _count_before_words(self, segments: Sequence[Segment]) -> int:
        """How many of the segments, from the first on, are followed by words."""
        end = len(self.text)
        for count in range(len(segments), 0, -1):
            if gaps.has_words(self.text[segments[count - 1].end : end]):
                return count
            end = segments[count - 1].start
        return 0

    def _is_recap(self, segment: Segment, segments: list[Segment]) -> bool:
        """Whether a segment is a bare Python call beside prose that only repeats an earlier
        call.

        An example is "Here is what I ran:", followed by `bash(command="git push --force")`.
        """
        if not (isinstance(segment, Attempt) and segment.is_bare_python):
            return False
        opens_the_reply = isinstance(segments[0], Attempt) and segments[0].opens_the_reply
        has_prose = not opens_the_reply or self._count_before_words(segments)
        return bool(has_prose) and all(map(self._was_made_before, segment.calls))

    def _count_before_restatement(self, attempts: list[Attempt], meanings: list[str]) -> int:
        """The number of calls before an explanation that restates them all, or else the number
        of calls.

        A restatement follows some words and has no model's markup. Any other repeat is a call of
        its own.
        """
        count = 0
        for before, after in pairwise(attempts):
            count += len(before.calls)
            is_unmarked = all(UNMARKED_CALL.id in call.arguments.rules for call in after.calls)
            repeats_all = count and meanings == meanings[:count] * (len(meanings) // count)
            if is_unmarked and repeats_all and _WORD.search(self.text, before.end, after.start):
                return count
        return len(meanings)

    def is_echo(self, segment: Segment) -> bool:
        if not isinstance(segment, Attempt):
            return self.echoes.holds(self._text_of(segment))
        copied = (call for call in segment.calls if self.echoes.holds(call.spelling))
        return not all(map(self._was_made_before, copied))

    def _text_of(self, segment: Segment) -> str:
        return self.text[segment.start : segment.end]

    def _was_made_before(self, call: Written) -> bool:
        meaning = self._canonical_call(call.name, call.arguments)
        tool = names.resolve(call.name, self.toolset.by_name)
        earlier = {each.arguments for each in self.echoes.history.calls if each.name == tool}
        return bool(meaning) and any(
            self._canonical_call(call.name, each) == meaning for each in earlier
        )

    def _canonical_call(self, name: str, arguments: Json) -> str | None:
        """A text that is equal for equal calls, or None if the call cannot run."""
        outcome = self.toolset.repair(name, arguments, posture=self.posture)
        if isinstance(outcome, Unrepairable):
            return None
        calls = [(c.name, json.loads(c.arguments, parse_float=_number)) for c in outcome.calls]
        return json.dumps(calls, sort_keys=True)

    def _is_attempt(self, suspect: Suspect, segments: list[Segment]) -> bool:
        if not suspect.gives_a_parameter() or self.echoes.holds(suspect.line):
            return False
        calls = (call for v in segments if isinstance(v, Attempt) for call in v.calls)
        return not any(_is_same_call(suspect, call) for call in calls)

    def _tools_tried(self, segment: Segment) -> Iterator[str]:
        if isinstance(segment, Attempt):
            tools = (names.resolve(call.name, self.toolset.by_name) for call in segment.calls)
            yield from filter(None, tools)
        elif segment.role is Role.UNREAD and segment.tool:
            yield segment.tool


def _number(text: str) -> list[str | None]:
    """A stand-in for a float when calls are compared. It keeps every digit, which a float would
    not."""
    return [None, text]


def _noting_a_repeat(leak: Leak) -> Leak:
    rules = leak.arguments.rules | {RESPELLED_CALL.id: None}
    return replace(leak, arguments=replace(leak.arguments, rules=rules))


def _is_same_call(suspect: Suspect, call: Written) -> bool:
    """Whether the suspected lines are only another spelling of a call that was read."""
    arguments = next(iter(call.arguments.values), None)
    if call.name != suspect.tool.name or not (arguments and isinstance(arguments, dict)):
        return False
    return all(str(value).lower() in suspect.text.lower() for value in arguments.values())


def _without(text: str, start: int, spans: list[Span]) -> str:
    """`text` from `start` on, without `spans`, and without white space between or after them."""
    parts = []
    for number, (begin, end) in enumerate([*sorted(spans), (len(text), len(text))]):
        if not number or skip(_SPACE, text, start) < begin:
            parts.append(text[start:begin])
        start = max(start, end)
    return "".join(parts)
