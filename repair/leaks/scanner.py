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
# A step's work grows with the line breaks, backticks and brackets in its text (its "busy"
# characters), and with the possible openers that it examines (its "looks"). Each step has a budget
# of both: a fixed amount, plus a little for each character that arrived. Text over the budget waits
# for the next step, so that one reply cannot stall the others.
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
    """Passes a reply's text on as it comes, and holds back whatever could still become a call.

    The result does not depend on how the text is split. While no call can be beginning, the scanner
    is "asleep": a piece then costs one search, and is only stored for the walk to read later.
    """

    def __init__(self, toolset: Toolset, posture: Posture, only_to_see: OnlyToSee = never) -> None:
        self._toolset, self._posture, self._only_to_see = toolset, posture, only_to_see
        self._openers = Openers(markup(), toolset.by_name)
        self._state = _State.OFF if not posture.allows(LEAKED_CALL) else _State.ASLEEP
        self._wakes: Callable[[str], object] = _ALWAYS
        # Text that has gone out, and that the walk has not read yet.
        self._unread_text = ""
        # The end of that text if a new line begins there, and otherwise "".
        self._line_start = "\n"
        self._released_length = len(
            OpenerWalk.BEGINNING
        )  # how much of the walk's text has gone out
        self._waiting: list[str] = []  # held text that the walk has not had
        self._characters_to_wait = 0  # how much more must come before it is worth another step

    def expect_arguments(self) -> None:
        """Before the first piece: hold all of a reply that begins as an object or a fence does."""
        if self._state is _State.ASLEEP:
            self._state = _State.BEFORE_ARGUMENTS

    def feed(self, text: str) -> str:
        """What may go out now. All that was ever returned is a prefix of all that was fed."""
        if not self._wakes(text) and len(slept := self._unread_text + text) < _MAX_UNREAD:
            self._unread_text = slept
            return text
        if self._state is _State.OFF or (
            self._state is _State.ASLEEP and self._can_stay_asleep(text)
        ):
            return text
        self._waiting.append(text)
        if self._state is _State.BEFORE_ARGUMENTS:
            if not (first := text.lstrip()[:1]):
                return ""
            self._state, self._characters_to_wait = (
                _State.AWAKE,
                sys.maxsize if first in "{`" else 0,
            )
        self._characters_to_wait -= len(text)
        return self._step(len(text)) if self._characters_to_wait <= 0 else ""

    def finish(self, ending: Ending, echoes: Echoes) -> Findings:
        """What the held text turned out to be."""
        is_holding = self._waiting or self._released_length < len(self._walk.text)
        if not (is_holding or self._walk.could_catch(self._unread_text)):
            return Findings("")
        walk = self._walk.copy()
        walk.add(self._unread_text + "".join(self._waiting))
        finder = Finder(walk.text, ending, self._toolset, self._posture, echoes, self._only_to_see)
        return finder.findings(walk, self._released_length + len(self._unread_text))

    @cached_property
    def _walk(self) -> OpenerWalk:
        return OpenerWalk(self._openers, self._posture, self._only_to_see)

    def _can_stay_asleep(self, text: str) -> bool:
        """Whether `text` holds no opener after all, in which case it is stored and may go out.

        Most pieces that match the quick search only begin a line of ordinary words.
        """
        if len(self._unread_text) + len(text) >= _MAX_UNREAD:
            return False
        probe = self._line_start + text
        found, looks = self._openers.search(probe, 0, partial=True), _LOOKS_PER_PIECE
        while found and found.what is None and (looks := looks - 1):
            found = self._openers.search(probe, found.onward, partial=True)
        if found and found.what != Undecided(len(probe), is_mark=True):
            return False
        self._unread_text += text
        self._line_start = probe[found.again :] if found else ""
        self._wakes = _ALWAYS if found else self._openers.candidate.search
        return True

    def _step(self, arrived: int) -> str:
        walk = self._walk
        walk.add(self._unread_text, is_code=self._state is _State.IN_FENCE)
        start, self._unread_text, self._line_start = (
            self._released_length + len(self._unread_text),
            "",
            "",
        )
        was_holding = start < len(walk.text)
        text = self._next_text(min(_BUSY_PER_PIECE + arrived // _CHARACTERS_PER_BUSY, _MAX_BUSY))
        walk.add(text)
        stop = walk.advance(min(_LOOKS_PER_PIECE + arrived // _CHARACTERS_PER_LOOK, _MAX_LOOKS))
        self._released_length = len(walk.text) if stop is None else max(start, stop.start)
        is_all_free = not was_holding and self._released_length == len(walk.text)
        released = text if is_all_free else walk.text[start : self._released_length]
        self._characters_to_wait = (
            _wait_before_next_step(len(walk.text) - self._released_length)
            if isinstance(stop, Stop)
            else 0
        )
        # The quoting is read now if much text has piled up, or if single tokens are arriving near a
        # code fence. Once we know that we are inside a fence, its tokens need no search for
        # openers.
        if self._released_length > _MAX_UNREAD or (
            not stop and arrived < _TOKEN and walk.is_near_a_fence()
        ):
            self._released_length -= walk.catch_up()
        self._choose_next_state(stop)
        return released

    def _next_text(self, busy: int) -> str:
        """Take the waiting text, but no more of it than holds `busy` of the characters in
        `_BUSY`."""
        text, self._waiting = "".join(self._waiting), []
        if len(text) > busy and (end := next(islice(_BUSY.finditer(text), busy, None), None)):
            text, self._waiting = text[: end.start()], [text[end.start() :]]
        return text

    def _choose_next_state(self, stop: Stop | Undecided | None) -> None:
        if stop or self._waiting:
            self._state, self._wakes = _State.AWAKE, _ALWAYS
        elif self._walk.ends_in_a_fence():
            self._state, self._wakes = _State.IN_FENCE, FENCE_MARK.search
        else:
            self._state, self._wakes = _State.ASLEEP, self._openers.candidate.search


def _wait_before_next_step(held: int) -> int:
    """How many more characters to wait for before `held` characters of an attempt are read
    again.

    The wait grows with the attempt, which keeps the total work linear. Past the horizon nothing can
    release the text early, so it is not read again until the reply ends.
    """
    return held // 4 if held < HORIZON else sys.maxsize
