"""Splitting text into lines for `quoting` and `unknown_dialect`.

The lines are the same however the text was split when it arrived.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from repair.dialects.patterns import Markup
from repair.leaks.quoting import Line, Quoting
from repair.leaks.shown import NEAR
from repair.leaks.unknown_dialect import UnknownDialects

# A whole line, or a piece of a long one that ends outside any tag if it can.
_PIECE = re.compile(r"[^\n]{0,1024}+\n|(?=[^\n]{1025})(?:[^\n]{0,1023}[^!-~｜▁◁▷\n]|[^\n]{1024})")
_MAX_TAGS = 64


@dataclass(slots=True)
class Lines:
    """Feeds a reply's lines to the two readers. Of the text itself, it keeps only the unfinished
    line and the last words since the last attempt."""

    markup: Markup
    unknown: UnknownDialects
    quoting: Quoting = field(default_factory=Quoting)
    unfinished: str = ""
    # Tags seen outside any attempt that may have opened a parameter's value.
    value_tags: frozenset[str] = frozenset()
    # Whether the unfinished line holds an example of a call.
    _has_example: bool = False
    _recent_words: str = ""  # the end of the finished lines, without fenced code

    def copy(self) -> "Lines":
        return replace(self, unknown=replace(self.unknown), quoting=replace(self.quoting))

    def place(self) -> Quoting:
        """The quoting at the very end of the text so far."""
        place = replace(self.quoting)
        if self.unfinished:
            place.read(self.unfinished)
        return place

    def last_words(self) -> str:
        return self._recent_words + self.unfinished

    def read(self, text: str) -> None:
        for piece in self._pieces(text):
            self._take(piece)
            self._has_example = False

    def read_example(self, text: str) -> None:
        """Like `read`, but these lines are never taken for a call in an unknown dialect."""
        self._has_example = True
        for piece in self._pieces(text):
            self._take(piece)
        self._has_example = bool(self.unfinished)

    def skip_attempt(self) -> None:
        """Pass over an attempt, as if it were one word that ends its line.

        Its real text is not read, so that a backtick in an argument does not open a quotation.
        """
        if self.unfinished.strip() and not self._has_example and not self.place().quoted:
            # The text before the attempt on its line may be another call, which we could not read.
            self.unknown.see(self.unfinished, self._recent_words)
        self.read_example("call\n")
        self._recent_words = ""

    def _pieces(self, text: str) -> Iterator[str]:
        text, pos = self.unfinished + text, 0
        while piece := _PIECE.match(text, self._past_code(text, pos)):
            yield piece[0]
            pos = piece.end()
        self.unfinished = text[self._past_code(text, pos) :]

    def _past_code(self, text: str, pos: int) -> int:
        """The index of the next line that needs reading.

        Inside a code fence that is the next line with the fence's marker, unless the fence is in a
        list.
        """
        fence = self.quoting.fence
        if fence is None or fence.may_be_in_a_list or self.quoting.mid_line:
            return pos
        marker = text.find(fence.marker, pos)
        return max(pos, text.rfind("\n", pos, marker if marker >= 0 else len(text)) + 1)

    def _take(self, piece: str) -> None:
        was_fenced, kind = self.quoting.fence, self.quoting.read(piece)
        if kind in (Line.OPEN, Line.INDENTED) and "<" in piece and len(self.value_tags) < _MAX_TAGS:
            self.value_tags = self.value_tags.union(self.markup.value_opener.findall(piece))
        if kind is Line.ENDS_THOUGHT:
            self.unknown.forget()
        elif kind is Line.QUOTED or self._has_example:
            self.unknown.close()
        elif kind is Line.INDENTED:
            self.unknown.see_indented(piece, self._recent_words)
        else:
            self.unknown.see(piece, self._recent_words)
        if not (was_fenced or self.quoting.fence):
            self._recent_words = (self._recent_words + piece)[-NEAR:]
