"""Finding the markup that a server's parser left at the start or the end of a string value.

A parser that stops a little early or late leaves `Oslo</arg_value>`, `Oslo\\n</parameter` or
`<|Oslo<|`. This module only finds such residue. `repair.rules.markup` decides what to do with it.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import regex

from repair import tokens
from repair.dialects.patterns import Markup
from repair.dialects.templates import beginnings, either, mark_of

# The closers of a value, a call and a run of calls together are shorter than this.
_LONGEST_RUN = 256
# Shorter beginnings of a closer, such as `</p` or `[END`, also occur in ordinary text.
_SURE_LENGTH = 6
# Some servers escape the quote in Gemma's delimiter twice.
_DELIMITER = either(
    [re.escape(tokens.GEMMA_QUOTE).replace('"', r'\\?"'), re.escape(tokens.MINIMAX_NAMESPACE)]
)
# `<|` begins a cut delimiter only if it is not an operator or the start of some other token.
_LEADING_DELIMITER = re.compile(
    rf'(?P<whole>{_DELIMITER})|<\|(?:\\?"\|?|(?![^<>\s]{{0,40}}>)(?=[^\s|]))'
)
_TAG_NAME = re.compile(r"</([\w:|｜]++)")
_OTHER_MARKUP = re.compile(
    f"{tokens.CALL_TAG_PATTERN}|{tokens.SPECIAL_PATTERN}|{_DELIMITER}|<escape>"
)
# A tag after a space, an opening quote or a pattern's operator is the last word of the value.
_BEFORE_A_MENTION = re.compile(r"""(?:[ \t|^(=\\]|\s["'`])\Z""")
_VALUE_START = re.compile(r"[\w/~]")


@dataclass(frozen=True, slots=True)
class Residue:
    """A value in three parts: the markup at its `start`, its `bare` text, and that at its `end`."""

    start: str
    bare: str
    end: str
    is_delimiter: bool  # the markup is a string delimiter, and not a tag
    is_cut: bool  # some of the markup is only the beginning of a token
    is_faint: bool  # so little of a tag is left that it cannot be told from the value's own text
    swallows_more: bool  # the next parameter begins in the markup, so the parser has lost it

    @property
    def is_enclosed(self) -> bool:
        """Whether a string delimiter stands at both ends, as quotes would."""
        return self.is_delimiter and bool(self.start and self.end)

    @property
    def has_one_reading(self) -> bool:
        """Whether `bare` is surely the value, given that the markup is not a part of it."""
        # In `<|"|"Oslo<|`, the second quote may be the delimiter's or the value's.
        edges = self.bare[0] + self.bare[-1]
        may_keep_a_piece = self.is_cut and self.is_delimiter and not set(edges).isdisjoint('"|>')
        # Gemma also writes its delimiter for a quote inside a string, as in `5<|"|><|"|>`.
        may_end_in_a_quote = self.end.count(tokens.GEMMA_QUOTE) > 1
        is_unclear = self.is_faint or may_keep_a_piece or may_end_in_a_quote
        return not (is_unclear or self.swallows_more or "\n" in self.bare)


class _Edge(NamedTuple):
    text: str = ""
    is_delimiter: bool = False
    is_cut: bool = False
    is_faint: bool = False
    swallows_more: bool = False


def residue_in(text: str, markup: Markup) -> Residue | None:
    """None if `text` has no markup at its edges, or if it also has markup elsewhere."""
    if "<" not in text and "[" not in text:
        return None
    start, end = _edges(text, markup)
    bare = text[len(start.text) : len(text) - len(end.text)]
    if not (start.text or end.text) or not bare.strip() or _OTHER_MARKUP.search(bare):
        return None
    is_delimiter = start.is_delimiter or end.is_delimiter
    if any(f"<{name}" in bare for name in _TAG_NAME.findall(end.text)):
        return None  # the value opens the element that it closes
    if not start.text and _BEFORE_A_MENTION.search(bare[-2:]):
        return None
    if not is_delimiter and bare.endswith("\n"):  # the line breaks that frame a tagged value
        bare = bare.removesuffix("\n").removesuffix("\r").removeprefix("\r").removeprefix("\n")
    is_cut = start.is_cut or end.is_cut
    return Residue(
        start.text, bare, end.text, is_delimiter, is_cut, end.is_faint, end.swallows_more
    )


def _edges(text: str, markup: Markup) -> tuple[_Edge, _Edge]:
    # One `<escape>` is a key's name in an editor's macro, so this delimiter counts only in pairs.
    for delimiter in tokens.STRING_DELIMITERS:
        if text.startswith(delimiter) and text.endswith(delimiter, len(delimiter)):
            return _Edge(delimiter, is_delimiter=True), _Edge(delimiter, is_delimiter=True)
    start = _start_of(text, markup)
    return start, _end_of(text, len(start.text), markup)


def _start_of(text: str, markup: Markup) -> _Edge:
    patterns = _patterns(markup)
    if (tag := patterns.leading_tags.match(text)) and _VALUE_START.match(text, tag.end()):
        return _Edge(tag[0])
    if text.startswith("<|") and re.match(markup.any_closer, text):
        return _Edge()
    if found := _LEADING_DELIMITER.match(text):
        return _Edge(found[0], is_delimiter=True, is_cut=not found["whole"])
    return _Edge()


def _end_of(text: str, pos: int, markup: Markup) -> _Edge:
    """The longest run of closers that ends `text`. The last of them may be cut short."""
    patterns, end = _patterns(markup), len(text.rstrip())
    # Only the first closer is tried. If the run starts at a later one, the value holds markup.
    mark = patterns.closer_start.search(text, max(pos, end - _LONGEST_RUN), end)
    tail = text[mark.start() : end] if mark else ""
    if mark and len(tail) > 1 and patterns.closers_and_more.fullmatch(tail, partial=True):
        is_cut = not patterns.closers_and_more.fullmatch(tail)
        is_faint = is_cut and len(tail) < _SURE_LENGTH and not tail.startswith(tokens.SPECIAL_MARKS)
        if not is_faint or tail.startswith("</"):
            is_delimiter = regex.match(_DELIMITER, tail, partial=True) is not None
            swallows_more = not patterns.closers.fullmatch(tail, partial=True)
            return _Edge(text[mark.start() :], is_delimiter, is_cut, is_faint, swallows_more)
    if text.endswith(tokens.KIMI_TAG_END, pos):
        # In `a.pyargument<|sep|>` the tag has lost its first token, so its start is unknown.
        return _Edge(tokens.KIMI_TAG_END, is_faint=True)
    return _Edge()


class _Patterns(NamedTuple):
    leading_tags: re.Pattern[str]
    closer_start: re.Pattern[str]
    closers: regex.Pattern[str]
    closers_and_more: regex.Pattern[str]  # perhaps with the beginning of the next parameter


@lru_cache(maxsize=2)
def _patterns(markup: Markup) -> _Patterns:
    tag = f"(?:{markup.any_value_closer}|{markup.any_closer})>?"
    closer = rf"(?:{tag}|{_DELIMITER}[,}}\]]{{0,8}})"
    more = rf"(?:\s*+(?>{closer}|{tokens.CLOSING_TAG_PATTERN})){{0,7}}"
    next_parameter = rf"\s*+{markup.any_parameter}|(?<=>,) ?\w++:.*"  # the second is Gemma's
    value_openers = (each.value_opener.pattern for each in markup.parameters)
    templates = [each.tags.closer for each in markup.parameters]
    templates += [each for row in markup.rows for each in row.closers]
    marks = {mark_of(each) for each in templates if not each[0].isalpha()}
    marks |= {"</|", tokens.MINIMAX_NAMESPACE, *tokens.SPECIAL_MARKS}
    return _Patterns(
        re.compile(either([f"{tag}{more}", *filter(None, value_openers)])),
        re.compile(either(beginnings(marks))),
        regex.compile(closer + more),
        regex.compile(f"{closer}{more}(?:{next_parameter})?"),
    )
