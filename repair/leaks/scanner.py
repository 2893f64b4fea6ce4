"""One reply's text, read as it comes."""

import re
import sys
from collections.abc import Callable
from enum import Enum, auto
from functools import cached_property
from itertools import islice

from repair.dialects.openers import Openers, Undecided
from repair.dialects.patterns import markup
from repair.dialects.rules import LEAKED_CALL
from repair.leaks.early_release import HORIZON
from repair.leaks.echoes import Echoes
from repair.leaks.findings import Finder, Findings
from repair.leaks.shown import OnlyToSee, never
from repair.leaks.walk import FENCE_MARK, OpenerWalk, Stop
from repair.outcome import Ending
from repair.posture import Posture
from repair.toolset import Toolset

# Text that has gone out is kept up to this length before its quoting is read.
_MAX_UNREAD = 1 << 13
# A step's work grows with the lines and tags in its text, and with the candidates among them.
# It may do a little for each piece that comes, and a little more for each character. Text that
# is denser than that waits for the next step, so no reply can stall the others.
_BUSY = re.compile(r"[\n`<\[]")
_BUSY_PER_PIECE, _CHARACTERS_PER_BUSY, _MAX_BUSY = 256, 16, 4096
_LOOKS_PER_PIECE, _CHARACTERS_PER_LOOK, _MAX_LOOKS = 8, 256, 128
# Pieces shorter than this are single tokens.
_TOKEN = 64

_ALWAYS = re.compile("").search


class _State(Enum):
    OFF = auto()
    BEFORE_ARGUMENTS = auto()
    ASLEEP = auto()
    IN_FENCE = auto()
    AWAKE = auto()


class Scanner:
    """Passes text on, except what could still become a call. The split does not matter.

    It sleeps while no piece can begin a call, and then a piece costs one search.
    """

    def __init__(self, toolset: Toolset, posture: Posture, only_to_see: OnlyToSee = never) -> None:
        self._toolset, self._posture, self._only_to_see = toolset, posture, only_to_see
        self._openers = Openers(markup(), toolset.by_name)
        self._state = _State.OFF if not posture.allows(LEAKED_CALL) else _State.ASLEEP
        self._wakes: Callable[[str], object] = _ALWAYS
        self._slept = ""  # text that went out, and that the walk has not had
        self._line_start = "\n"  # how that ends, if it ends where a line begins
        self._out = len(OpenerWalk.BEGINNING)  # how much of the walk's text has gone out
        self._waiting: list[str] = []  # held text that the walk has not had
        self._patience = 0  # how much more must come before it is worth another step

    def expect_arguments(self) -> None:
        """Before the first piece: hold all of a reply that begins as an object or a fence does."""
        if self._state is _State.ASLEEP:
            self._state = _State.BEFORE_ARGUMENTS

    def feed(self, text: str) -> str:
        """What may go out now. All that was ever returned is a prefix of all that was fed."""
        if not self._wakes(text) and len(slept := self._slept + text) < _MAX_UNREAD:
            self._slept = slept
            return text
        if self._state is _State.OFF or (self._state is _State.ASLEEP and self._sleeps_on(text)):
            return text
        self._waiting.append(text)
        if self._state is _State.BEFORE_ARGUMENTS:
            if not (first := text.lstrip()[:1]):
                return ""
            self._state, self._patience = _State.AWAKE, sys.maxsize if first in "{`" else 0
        self._patience -= len(text)
        return self._step(len(text)) if self._patience <= 0 else ""

    def finish(self, ending: Ending, echoes: Echoes) -> Findings:
        """What the held text turned out to be."""
        is_holding = self._waiting or self._out < len(self._walk.text)
        if not (is_holding or self._walk.could_catch(self._slept)):
            return Findings("")
        walk = self._walk.copy()
        walk.add(self._slept + "".join(self._waiting))
        finder = Finder(walk.text, ending, self._toolset, self._posture, echoes, self._only_to_see)
        return finder.findings(walk, self._out + len(self._slept))

    @cached_property
    def _walk(self) -> OpenerWalk:
        return OpenerWalk(self._openers, self._posture, self._only_to_see)

    def _sleeps_on(self, text: str) -> bool:
        """Most pieces that wake us only begin a line, and with nothing of note."""
        if len(self._slept) + len(text) >= _MAX_UNREAD:
            return False
        probe = self._line_start + text
        found, looks = self._openers.search(probe, 0, partial=True), _LOOKS_PER_PIECE
        while found and found.what is None and (looks := looks - 1):
            found = self._openers.search(probe, found.onward, partial=True)
        if found and found.what != Undecided(len(probe), is_mark=True):
            return False
        self._slept += text
        self._line_start = probe[found.again :] if found else ""
        self._wakes = _ALWAYS if found else self._openers.candidate.search
        return True

    def _step(self, arrived: int) -> str:
        walk = self._walk
        walk.add(self._slept, is_code=self._state is _State.IN_FENCE)
        start, self._slept, self._line_start = self._out + len(self._slept), "", ""
        was_holding = start < len(walk.text)
        text = self._next_text(min(_BUSY_PER_PIECE + arrived // _CHARACTERS_PER_BUSY, _MAX_BUSY))
        walk.add(text)
        stop = walk.advance(min(_LOOKS_PER_PIECE + arrived // _CHARACTERS_PER_LOOK, _MAX_LOOKS))
        self._out = len(walk.text) if stop is None else max(start, stop.start)
        is_all_free = not was_holding and self._out == len(walk.text)
        released = text if is_all_free else walk.text[start : self._out]
        self._patience = _patience(len(walk.text) - self._out) if isinstance(stop, Stop) else 0
        # Reading the quoting early pays only in a stream of tokens, where it lets us sleep.
        if self._out > _MAX_UNREAD or (not stop and arrived < _TOKEN and walk.is_near_a_fence()):
            self._out -= walk.catch_up()
        self._rest(stop)
        return released

    def _next_text(self, busy: int) -> str:
        """The waiting text, up to so many busy characters."""
        text, self._waiting = "".join(self._waiting), []
        if len(text) > busy and (end := next(islice(_BUSY.finditer(text), busy, None), None)):
            text, self._waiting = text[: end.start()], [text[end.start() :]]
        return text

    def _rest(self, stop: Stop | Undecided | None) -> None:
        if stop or self._waiting:
            self._state, self._wakes = _State.AWAKE, _ALWAYS
        elif self._walk.ends_in_a_fence():
            self._state, self._wakes = _State.IN_FENCE, FENCE_MARK.search
        else:
            self._state, self._wakes = _State.ASLEEP, self._openers.candidate.search


def _patience(held: int) -> int:
    """Looks at an attempt grow rarer as it grows, and end where none could release it."""
    return held // 4 if held < HORIZON else sys.maxsize
