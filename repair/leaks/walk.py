"""The walk through a reply, from one unquoted opener to the next.

Finding openers needs no context, and is cheap. What quotes a place matters only at an
opener, so it is read late, and for most replies never.
"""

import copy
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from repair import tokens
from repair.dialects.openers import Opener, Openers, Undecided
from repair.dialects.patterns import Markup
from repair.dialects.rules import SHOWN_CALL, UNMARKED_CALL
from repair.dialects.source import Overrun, Source
from repair.leaks import gaps, shown
from repair.leaks.early_release import early_release, whole_attempt
from repair.leaks.lines import Lines
from repair.leaks.position import Positions
from repair.leaks.quoting import Quoting
from repair.leaks.segments import Attempt, Passage, Role, Segment
from repair.leaks.unknown_dialect import Suspect, UnknownDialects
from repair.outcome import Ending
from repair.posture import Posture
from repair.schema.tool import Tool

# Each early release may read 32 KiB ahead. After this many, the next opener holds the text.
_MAX_EARLY_RELEASES = 32
# Text that is kept from before the first unread character, for looking back.
_CONTEXT = 8

FENCE_MARK = re.compile("[`~]")


class Stop(NamedTuple):
    """An opener that is not quoted, and the state of the quoting at that place."""

    opener: Opener
    place: Quoting

    @property
    def start(self) -> int:
        return self.opener.start


class OpenerWalk:
    BEGINNING = "\n"  # a reply starts at the start of a line

    def __init__(self, openers: Openers, posture: Posture, only_to_see: shown.OnlyToSee) -> None:
        self._openers, self._only_to_see = openers, only_to_see
        self._leaves_shown_calls = posture.allows(SHOWN_CALL)
        self._last_call_was_shown = False
        self._takes_unmarked = posture.allows(UNMARKED_CALL)
        self._lines = Lines(openers.markup, UnknownDialects(openers.tools))
        self.text = self.BEGINNING
        self._read = len(self.text)  # how much of `text` the lines have had
        self._searched = 0  # where the search for openers goes on
        self._early_releases = 0
        self._example_overruns: frozenset[Overrun] = frozenset()

    def copy(self) -> "OpenerWalk":
        twin = copy.copy(self)
        twin._lines = self._lines.copy()
        return twin

    def add(self, text: str, *, is_code: bool = False) -> None:
        """Text that `is_code` is known to lie in a fence, and needs no search."""
        self.text += text
        if is_code:
            self._searched = len(self.text)

    def positions(self, ending: Ending) -> Positions:
        openers = self._openers
        return Positions(Source(self.text, ending, openers.tools, openers.markup), openers)

    def advance(self, looks: int) -> Stop | Undecided | None:
        """Walk through a text that may be incomplete, examining at most `looks` possible
        openers.

        Returns the place from which the text must be held back, or None if all of it may go out.
        """
        for _ in range(looks):
            found = self._openers.search(self.text, self._searched, partial=True)
            if found is None:
                self._searched = len(self.text)
                return None
            what, self._searched = found.what, found.again
            if isinstance(what, Undecided):
                if self._must_wait(what):
                    return what
            elif what and (stop := self._stop_at(what)):
                return stop
            self._searched = max(self._searched, found.onward)
        return Undecided(self._searched)

    def next_stop(self) -> Stop | None:
        """Walk on in a text that is complete."""
        while opener := self._openers.next(self.text, self._searched):
            self._searched = opener.start + 1
            if stop := self._stop_at(opener):
                return stop
        return None

    def stop_releasing_early(self) -> None:
        """Skip the tests for early release from now on, as no more text goes out before the end."""
        self._early_releases = _MAX_EARLY_RELEASES

    def is_shown(self, start: int) -> bool:
        """Whether what came before `start` makes a proposal or an example of a call there."""
        if not self._leaves_shown_calls:
            return False
        self._read_to(start)
        words = self._lines.last_words()
        follows_a_shown_call = self._last_call_was_shown and not (
            gaps.has_words(words) or gaps.thought_end(words, 0, len(words))
        )
        return follows_a_shown_call or shown.only_shows_what_follows(words) or self._only_to_see()

    def pass_over(self, segment: Segment) -> None:
        self._searched = max(self._searched, segment.end)
        if isinstance(segment, Passage):
            self._example_overruns |= frozenset(segment.overruns)
            if segment.role is Role.WORDS:
                return
        self._read_to(segment.start)
        if isinstance(segment, Attempt):
            self._lines.skip_attempt()
            self._last_call_was_shown = segment.is_shown
        else:
            self._lines.read_example(self.text[self._read : segment.end])
        self._read = segment.end

    @property
    def caught(self) -> tuple[Suspect, ...]:
        return self._lines.unknown.caught

    def overruns(self) -> set[Overrun]:
        """The overrun tests of examples and stray opening tags that were left as text.

        If one of them matches after an attempt, then that attempt lay inside the example or the
        value.
        """
        markup, tools = self._openers.markup, self._openers.tools
        headless = (_overrun_of(tag, markup, tools) for tag in self._lines.value_tags)
        return set(filter(None, headless)) | self._example_overruns

    def could_catch(self, more: str) -> bool:
        """Whether any line may be suspected, if the reply ends after `more`."""
        return self._lines.unknown.could_catch(
            self._lines.unfinished + self.text[self._read :] + more
        )

    def read_to_the_end(self) -> tuple[Suspect, ...]:
        self._lines.read(self.text[self._read :] + "\n")
        self._lines.unknown.close()
        return self.caught

    def last_words(self) -> str:
        return self._lines.last_words()

    def ends_in_a_fence(self) -> bool:
        """Whether the text surely ends inside a code fence, which only a backtick or a tilde can
        close."""
        is_read = self._read == len(self.text) and not FENCE_MARK.search(self._lines.unfinished)
        return is_read and self._lines.quoting.fence is not None

    def is_near_a_fence(self) -> bool:
        if self._lines.quoting.fence or "```" in self._lines.unfinished:
            return True
        return self.text.find("```", self._read) >= 0

    def _read_to(self, end: int) -> None:
        if end > self._read:
            self._lines.read(self.text[self._read : end])
            self._read = end

    def catch_up(self) -> int:
        """Read all that was searched, and drop it. Returns how many characters went."""
        self._read_to(self._searched)
        dropped = max(self._searched - _CONTEXT, 0)
        self.text = self.text[dropped:]
        self._read, self._searched = self._read - dropped, self._searched - dropped
        return dropped

    def _must_wait(self, undecided: Undecided) -> bool:
        if undecided.start == len(self.text):
            return True
        # A half token may become the end of a thought, which matters everywhere except inside a
        # fence.
        if undecided.is_mark:
            return not (self.is_near_a_fence() and self._place(undecided.start).fence)
        return self._open_place(undecided.start) is not None

    def _stop_at(self, opener: Opener) -> Stop | None:
        place = self._open_place(opener.start)
        if place is None:
            return None
        is_unmarked = not opener.native and opener.body != "thought"
        if is_unmarked and not (self._takes_unmarked and (place.starts_line or opener.after_token)):
            return None
        if self._early_releases < _MAX_EARLY_RELEASES and (
            text := self._surely_text(opener, place)
        ):
            self._early_releases += 1
            self._example_overruns |= frozenset(text.overruns)
            self.pass_over(text)
            return None
        return Stop(opener, place)

    def _surely_text(self, opener: Opener, place: Quoting) -> Segment | None:
        """The segment at `opener`, if no more of the reply could make a call of it."""
        positions = self.positions("unknown")
        if passage := early_release(positions, opener, place):
            return passage
        attempt = whole_attempt(positions, opener, place) if self.is_shown(opener.start) else None
        return attempt and replace(attempt, is_shown=True)

    def _open_place(self, pos: int) -> Quoting | None:
        """The quoting at `pos`, unless whatever starts there is quoted."""
        place = self._place(pos)
        is_fence_beside_prose = self.text.startswith(("`", "~"), pos) and not place.fresh
        return None if place.quoted or is_fence_beside_prose else place

    def _place(self, pos: int) -> Quoting:
        self._read_to(pos)
        return self._lines.place()


def _overrun_of(tag: str, markup: Markup, tools: Mapping[str, Tool]) -> Overrun | None:
    """The overrun test for an opening `tag` that was seen outside any attempt, or None.

    The tag may begin a value whose call has lost its head. A call between `<parameter=content>` and
    `</parameter>` is then a part of that value, and must not run.
    """
    if re.match(markup.any_parameter, tag):
        return Overrun(markup.any_parameter, markup.any_value_closer)
    if re.match(markup.any_opener, tag):
        opens = f"{markup.any_parameter}|{markup.any_opener}"
        return Overrun(opens, f"{markup.any_value_closer}|{markup.any_closer}")
    if tag in tokens.STRING_DELIMITERS:
        return Overrun(f":{re.escape(tag)}", f"{re.escape(tag)}[,}}]")
    name = tag[1:-1]
    if name in tools or any(name in tool.schema().root.declared for tool in tools.values()):
        return Overrun(re.escape(tag), re.escape(f"</{name}>"))
    return None
