"""Tracking whether the next character of a reply is quoted, in a thought, or in ordinary text.

This follows CommonMark. Where a reader might see a quotation and CommonMark does not, the text
counts as quoted.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from repair import tokens
from repair.dialects.templates import branches
from repair.tokens import QUOTATIONS

_TAGS = {*QUOTATIONS, *QUOTATIONS.values(), *tokens.CHANNELS, tokens.HARMONY_ANSWER}
_INLINE = re.compile(
    "|".join(["``*", r"\\`", *branches(_TAGS)])
    + rf"|(?=[<\[◁])(?:(?P<thought_end>{tokens.THOUGHT_END_PATTERN})"
    + rf"|(?P<thought>{tokens.THOUGHT_PATTERN}))"
)
_THOUGHT_END = re.compile(tokens.THOUGHT_END_PATTERN)
_ANY_THOUGHT_END = "any end of a thought"
_BLOCK = re.compile(
    r"(?P<indent>[ \t]*+)(?:(?:[-+*]|\d{1,9}[.)])(?P<gap>[ \t]++))*+"
    r"(?:(?P<fence>`{3,}+(?!.*`)|~{3,}+)[ \t]*+(?P<info>\S*+)"
    r"|(?P<quote>[>|]|[-:| ]*?(?:-[: ]*+\||\|[: ]*+-)[-:| ]*+\s*+\Z))?"
)
_FENCE_LINE = re.compile(r"^[ \t]*+(?:```|~~~)", re.MULTILINE)
_LANGUAGE = re.compile(r"[\w{.]")
_ONLY_A_LANGUAGE = re.compile(r"\w*+[ \t\r]*+\n")
_ONLY_SPACE_AND_TOKENS = re.compile(rf"(?:\s|{tokens.STRAY_PATTERN})*+")
_PARAGRAPH_END = re.compile(r"\n[ \t\r]*+\n|\Z")
_CODE_INDENT = 4
_LONGEST_RUN = 3  # a longer run of backticks counts as one of this length


class Line(Enum):
    OPEN = auto()
    INDENTED = auto()
    QUOTED = auto()
    ENDS_THOUGHT = auto()


class Fence(NamedTuple):
    marker: str
    indent: int
    inner: int = 0  # fences that are open inside it
    # Whether a line with less indentation has come. In a list, such a line ends the fence, and what
    # looks like its closer then opens a new one. We cannot tell whether this is a list, so the text
    # counts as quoted under both readings.
    is_left: bool = False

    @property
    def may_be_in_a_list(self) -> bool:
        return self.indent > 1


@dataclass(slots=True)
class Quoting:
    """The quotations that are open after the text so far. `read` takes a line, or a piece of
    one."""

    fence: Fence | None = None
    awaited: str = ""  # the closer of the thought or quotation that we are surely in
    # A backtick or a tag in the middle of a line may be only a mention. It quotes the rest of that
    # line, and quotes later lines only if its closer turns up. The next four fields track these.
    span: str = ""  # the backticks that opened code on this line
    opened_on_line: tuple[str, ...] = ()
    unclosed_spans: frozenset[str] = frozenset()  # in this paragraph
    unclosed: tuple[str, ...] = ()
    # A fence with fences in it may have been closed too early.
    fence_in_doubt: bool = False
    quoted_paragraph: bool = False
    quoted_line: bool = False
    mid_line: bool = False
    starts_line: bool = True  # nothing is said on this line so far
    fresh: bool = True  # nothing is said so far, except in thought

    @property
    def quoted(self) -> bool:
        return bool(self.fence or self.awaited or self.quoted_paragraph or self._quoted_on_line)

    @property
    def _quoted_on_line(self) -> bool:
        return bool(self.span or self.opened_on_line or self.quoted_line)

    def closes_after(self, text: str, pos: int) -> bool:
        """Whether `text` after `pos` shows that this place was in a quotation after all."""
        if any(text.find(closer, pos) >= 0 for closer in self.unclosed):
            return True
        if self.fence_in_doubt and _FENCE_LINE.search(text, pos):
            return True
        end = _PARAGRAPH_END.search(text, pos) if self.unclosed_spans else None
        return bool(end and any(run in text[pos : end.start()] for run in self.unclosed_spans))

    def read(self, piece: str) -> Line:
        if self.fence:
            self._read_fenced(piece, self.fence)
            kind = Line.QUOTED
        else:
            kind = Line.QUOTED if self.mid_line or self.awaited else self._begin_line(piece)
            kind = Line.QUOTED if self.unclosed_spans else kind
            if not self.fence:
                kind = self._read_inline(piece) or kind
        self.mid_line = not piece.endswith("\n")
        if not self.mid_line:
            self._end_line()
        return kind

    def _end_line(self) -> None:
        if self.span:
            self.unclosed_spans |= {self.span[:_LONGEST_RUN]}
        self.span, self.opened_on_line, self.quoted_line, self.starts_line = "", (), False, True

    def _end_paragraph(self) -> None:
        self.span, self.unclosed_spans, self.quoted_paragraph = "", frozenset(), False

    def _begin_line(self, line: str) -> Line:
        if line.isspace() and line.endswith("\n"):
            self._end_paragraph()
            return Line.OPEN
        block = _BLOCK.match(line)
        assert block is not None
        if block["fence"]:
            self._open_fence(block["fence"], _width(line[: block.start("fence")]))
            self.fence_in_doubt |= block["info"].lower() in ("markdown", "md")
            return Line.QUOTED
        # A block quote or a table takes in the rest of the paragraph.
        self.quoted_paragraph |= bool(block["quote"])
        gap = block["gap"] or ""
        indented = _width(block["indent"]) >= _CODE_INDENT or len(gap) > _CODE_INDENT or "\t" in gap
        self.quoted_line = indented or bool(block["quote"])
        if self.quoted_paragraph:
            return Line.QUOTED
        return Line.INDENTED if indented else Line.OPEN

    def _open_fence(self, marker: str, indent: int) -> None:
        self._end_paragraph()
        self.fence, self.fresh = Fence(marker, indent), False

    def _read_fenced(self, line: str, fence: Fence) -> None:
        text = line.lstrip(" \t")
        indent = _width(line[: len(line) - len(text)])
        if fence.may_be_in_a_list and not self.mid_line and text.strip() and indent < fence.indent:
            fence = self.fence = fence._replace(is_left=True)
        if (
            fence.is_left
            and not self.mid_line
            and (opener := _BLOCK.match(line))
            and opener["fence"]
        ):
            self._open_fence(opener["fence"], _width(line[: opener.start("fence")]))
            self.fence_in_doubt = True
        elif fence.marker in line:
            is_fence = text.startswith(fence.marker) and indent <= max(
                fence.indent, _CODE_INDENT - 1
            )
            self._read_marker(text if is_fence and not self.mid_line else None, fence)

    def _read_marker(self, fence_line: str | None, fence: Fence) -> None:
        """Handle a line inside `fence` that holds the fence's marker.

        `fence_line` is that line if the marker starts it, and None if the marker is in other text.
        """
        if fence_line is None:
            self.fence_in_doubt = True
        elif _LANGUAGE.match(info := fence_line.lstrip(fence.marker[0]).strip()):
            self.fence, self.fence_in_doubt = fence._replace(inner=fence.inner + 1), True
        elif fence.inner:
            self.fence = fence._replace(inner=fence.inner - 1)
        elif info:
            self.fence_in_doubt = True
        else:
            self.fence = None

    def _read_inline(self, text: str) -> Line | None:
        """Read the tags and backticks in `text`. Returns the line's kind if they decide it, else
        None."""
        pos, kind = 0, None
        while not self.fence:
            if self.awaited:
                if (end := _after(self.awaited, text, pos)) is None:
                    return kind or Line.QUOTED
                pos, closer, self.awaited = end, self.awaited, ""
                if closer in (_ANY_THOUGHT_END, *tokens.CHANNELS.values()):
                    self._end_thought()
                    kind = Line.ENDS_THOUGHT
                else:
                    self.starts_line, kind = False, kind or Line.QUOTED
            mark = _INLINE.search(text, pos)
            if self.starts_line and not _ONLY_SPACE_AND_TOKENS.fullmatch(
                text, pos, mark.start() if mark else len(text)
            ):
                self.starts_line = self.fresh = False
            if mark is None:
                break
            pos, kind = mark.end(), self._read_mark(mark) or kind
        return kind

    def _read_mark(self, mark: re.Match[str]) -> Line | None:
        tag, was_quoted = mark[0], self._quoted_on_line
        if mark["thought_end"] and not was_quoted:
            self._end_thought()
            return Line.ENDS_THOUGHT
        if not was_quoted and ((mark["thought"] and self.starts_line) or tag in tokens.CHANNELS):
            self.awaited = tokens.CHANNELS.get(tag, _ANY_THOUGHT_END)
            return Line.QUOTED
        if not was_quoted and tag == tokens.HARMONY_ANSWER:
            self.awaited = tokens.HARMONY_END
            return Line.QUOTED
        opens_line, self.starts_line, self.fresh = self.starts_line, False, False
        if tag.endswith("`"):
            self._read_backticks(mark)
        elif self.span:
            return None
        elif tag in self.unclosed:
            began_earlier = tag not in self.opened_on_line
            self.unclosed = _without(tag, self.unclosed)
            self.opened_on_line = _without(tag, self.opened_on_line)
            return Line.QUOTED if began_earlier else None
        elif tag in QUOTATIONS:
            self._open_quotation(QUOTATIONS[tag], opens_line and not was_quoted)
        return None

    def _open_quotation(self, closer: str, is_sure: bool) -> None:
        if is_sure:
            self.awaited = closer
        else:
            self.unclosed = (*_without(closer, self.unclosed), closer)
            self.opened_on_line = (*_without(closer, self.opened_on_line), closer)

    def _read_backticks(self, mark: re.Match[str]) -> None:
        run = mark[0]
        if self.span:
            if run.lstrip("\\") == self.span:  # in code, a backslash escapes nothing
                self.span = ""
        elif len(run) >= 3 and not self.quoted and _ONLY_A_LANGUAGE.match(mark.string, mark.end()):
            self._open_fence(run, 0)
            self.fence_in_doubt = True
        elif not run.startswith("\\"):
            self.span = run

    def _end_thought(self) -> None:
        """Forget whatever the thought left open, since the answer starts afresh after it."""
        self._end_paragraph()
        self.unclosed = self.opened_on_line = ()
        self.quoted_line = self.fence_in_doubt = False
        self.starts_line = self.fresh = True


def _after(closer: str, text: str, pos: int) -> int | None:
    if closer == _ANY_THOUGHT_END:
        return found.end() if (found := _THOUGHT_END.search(text, pos)) else None
    return at + len(closer) if (at := text.find(closer, pos)) >= 0 else None


def _width(indent: str) -> int:
    return len(indent.expandtabs(4))


def _without(item: str, items: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(each for each in items if each != item)
