"""The table of formats, compiled. Each pattern is built when it is first needed."""

import html
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import regex

from repair import tokens
from repair.dialects import formats
from repair.dialects.formats import Format, Tags
from repair.dialects.templates import (
    NAME,
    any_template,
    beginnings,
    branches,
    either,
    mark_of,
    pattern_of,
    without_its_start,
    word_of,
)
from repair.tokens import QUOTATIONS

_ROW = "row"
_ENTITY = re.compile("&(?:amp|quot|lt|gt);")
# Every repetition in an opener's pattern is bounded, so that a stream is never held for long by
# text that only might become an opener.
_GAP = r"\s{0,32}+"
_ENCLOSURE = either(
    [
        tokens.any_of(*QUOTATIONS, *tokens.CHANNELS, tokens.HARMONY_ANSWER),
        tokens.THOUGHT_PATTERN,
        tokens.THOUGHT_END_PATTERN,
    ]
)
_TAG_NAME = r"[\w\-]{1,64}+"
_IMPROVISED = rf"(?:<(?P<tag>{_TAG_NAME})>|<\?[^<>\n]{{0,64}}>)"
_ELEMENT = rf"(?P<namespace>{re.escape(tokens.MINIMAX_NAMESPACE)})?<(?P<key>{_TAG_NAME})>"
_INNER_FENCE = rf"(?:(?P<inner_fence>```)\w{{0,16}}+{_GAP})?"
_FENCE = r"(?:(?P<fence>`{3,8}+|~{3,8}+)[\w\-]{0,16}+\s{1,32}+)?"
# These tokens are never taken as a part of the call after them. The last one completes Kimi K3's
# `<|close|>think<|sep|>`, which a client may need in order to find the end of the thought.
_MAY_BE_IN_LEAD = rf"(?!{_ENCLOSURE}|{tokens.MESSAGE_END_PATTERN}<\||(?<=think)<\|sep\|>)"
_OBJECT = r"\{\s{0,64}+"
_FIRST_MEMBER = (
    rf"[\"']?(?P<key>{NAME})[\"']?\s{{0,8}}:\s{{0,64}}+"
    r"(?:[\"'](?P<value>[^\"'\n]{0,128}+)[\"']|[^\"'\s])"
)
_PYTHON_LIST = rf"\[{_GAP}[\"']?(?P<name>{NAME})\("


@dataclass(frozen=True, slots=True)
class Parameter:
    """The compiled patterns for one format's parameter tags, and the row that they come from."""

    row: Format
    tags: Tags
    opener: re.Pattern[str]
    closer: str
    value_opener: re.Pattern[str]
    # What is left of the opener when it has lost its first characters or its control tokens.
    damaged_opener: re.Pattern[str]


class ParameterTag(NamedTuple):
    """A parameter's opener in a text."""

    kind: Parameter
    tag: re.Match[str]

    @property
    def key(self) -> str:
        """Kimi K3 escapes a key as an XML attribute, so `q&amp;a` is `q&a`."""
        return _ENTITY.sub(lambda entity: html.unescape(entity[0]), self.tag["key"])


class Markup:
    def __init__(self, rows: tuple[Format, ...]) -> None:
        self.rows = rows
        self._openers = [each for row in rows for each in (*row.wrappers, *row.heads)]
        marks = (mark_of(head) for row in rows for head in row.bare_heads)
        self.bare_marks = tuple(dict.fromkeys(filter(None, marks)))

    @cached_property
    def candidate(self) -> re.Pattern[str]:
        """A quick pattern for places where an opener may start, even one that the text's end
        cuts.

        A match is of one of two kinds. Either it ends at the start of a line that may be a call,
        and then its only group has matched, or it starts at the first characters of some format's
        markup.
        """
        word = r"[\w.:\\\-]{1,256}+(?:[(\[<]|\s{0,32}+(?:[{<`]|\Z))"
        marks = {*map(mark_of, self._openers), *tokens.SPECIAL_MARKS, *tokens.USUAL_THOUGHT_ENDS}
        start = rf"[{{\[<]|{word}|{either(beginnings(self.bare_marks))}|\Z"
        in_a_fence = either([start, *beginnings(marks)])
        fence = rf"[`~]{{3,8}}+[\w\-]{{0,16}}+\s{{0,32}}+{in_a_fence}|[`~]{{1,2}}\Z"
        line = rf" {{0,3}}+(?={start}|{fence})()"
        line_starts = [each + line for each in branches(("\n", *tokens.USUAL_THOUGHT_ENDS))]
        return re.compile("|".join([*line_starts, *beginnings(marks)]))

    @cached_property
    def opener(self) -> regex.Pattern[str]:
        """An attempt up to the start of its body. `regex` can say that a text may grow into one.

        The group that matched last of `json`, `tagged`, `elements`, `keywords`, `envelope`,
        `python` and `other` is the start of the body, and `row3` marks markup of the fourth row.
        """
        wrapper = self._by_row(row.wrappers for row in self.rows)
        head = self._by_row(row.heads for row in self.rows)
        bare_head = self._by_row(row.bare_heads for row in self.rows)
        token = rf"{_MAY_BE_IN_LEAD}(?:{tokens.STRAY_PATTERN}|{_IMPROVISED})"
        lead = rf"(?>(?P<wrapper>{wrapper})|{token}){_GAP}"
        named = rf"(?:(?P<head>{head})|{bare_head}|(?P<name>{NAME}))"
        body = (
            r"(?<=/>)(?P<tagged>)"  # a call without arguments: <invoke name="now"/>
            rf"|(?P<keywords>\()|{_GAP}(?:{_INNER_FENCE}(?P<json>\{{|\"\{{)"
            rf"|(?P<tagged>{self.any_parameter}|(?P<empty>{self.any_closer}))"
            rf"|(?P<elements>{_ELEMENT}))"
        )
        unknown = r":?[ \t\r]{0,8}\n\s{0,32}+[^\s<{`\"\]]"
        glued = r"[a-zA-Z][^<{]{0,160}+[^{]"
        other = rf"(?P<other>(?(head)(?:{unknown}|{glued})|(?(wrapper){unknown}|(?!))))"
        envelope = rf"(?:\[{_GAP})?{_OBJECT}(?(wrapper)[\"'\w]|{_FIRST_MEMBER})"
        nameless = (
            rf"(?(wrapper){_INNER_FENCE})(?:(?P<envelope>{envelope})|(?P<python>{_PYTHON_LIST}))"
        )
        headless = (
            rf"(?(wrapper)(?P<tagged>{self.any_parameter})(?!{_GAP}{self.any_parameter})|(?!))"
        )
        thought = rf"(?P<thought>{tokens.any_of(*tokens.CHANNELS, *tokens.PREAMBLES)})"
        call = rf"(?P<call>{headless}|{named}(?:{body}|{other})|{nameless})"
        return regex.compile(rf"{_FENCE}(?:{lead}){{0,6}}?(?:{thought}|{call})")

    @cached_property
    def named_by_tag(self) -> regex.Pattern[str]:
        """The opener of `<tool_name>arguments</tool_name>`."""
        body = rf"(?P<json>\{{)|(?P<elements>{_ELEMENT})"
        call = rf"(?P<call><(?P<name>{NAME})>{_GAP}(?:{body}))"
        return regex.compile(rf"{_FENCE}(?:{tokens.STRAY_PATTERN}{_GAP}){{0,6}}+{call}")

    @cached_property
    def enclosure(self) -> re.Pattern[str]:
        """A tag of a quotation or a thought, which is never a part of a call."""
        return re.compile(_ENCLOSURE)

    @cached_property
    def element(self) -> re.Pattern[str]:
        return re.compile(rf"\s*+{_ELEMENT}")

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        return tuple(
            Parameter(
                row,
                tags,
                re.compile(pattern_of(tags.opener)),
                pattern_of(tags.closer),
                re.compile(pattern_of(tags.value_opener)),
                re.compile(rf"{pattern_of(without_its_start(tags.opener))}(?<!\w(?=\w))"),
            )
            for row in self.rows
            if (tags := row.parameters)
        )

    def parameter_at(self, text: str, pos: int) -> ParameterTag | None:
        for kind in self.parameters:
            if tag := kind.opener.match(text, pos):
                return ParameterTag(kind, tag)
        return None

    def parameters_in(self, text: str, start: int, end: int) -> Iterator[ParameterTag]:
        tags = re.compile(self.any_parameter).finditer(text, start, end)
        return filter(None, (self.parameter_at(text, tag.start()) for tag in tags))

    @cached_property
    def any_parameter(self) -> str:
        return any_template(each.tags.opener for each in self.parameters)

    @cached_property
    def parameter_words(self) -> frozenset[str]:
        """Words, such as `arg_key`, of which every parameter tag holds one. They allow a quick
        test."""
        tags = (row.parameters for row in self.rows if row.parameters)
        return frozenset(word_of(tag) for each in tags for tag in (each.opener, each.closer))

    @cached_property
    def other_closer_marks(self) -> frozenset[str]:
        """The first characters of each closer that has no angle bracket, such as `[/TOOL`."""
        tags = (row.parameters.closer for row in self.rows if row.parameters)
        closers = (*tags, *(closer for row in self.rows for closer in row.closers))
        return frozenset(mark_of(closer)[:6] for closer in closers if "<" not in closer)

    @cached_property
    def any_value_closer(self) -> str:
        return either(each.closer for each in self.parameters)

    @cached_property
    def value_opener(self) -> re.Pattern[str]:
        """Any tag or delimiter after which a raw value may begin."""
        delimiter = tokens.any_of(*tokens.STRING_DELIMITERS)
        return re.compile(f"{self.any_parameter}|{self.any_opener}|{delimiter}|<{_TAG_NAME}>")

    @cached_property
    def any_closer(self) -> str:
        return closer_of(self.rows)

    @cached_property
    def any_opener(self) -> str:
        """Any wrapper or head."""
        return any_template(self._openers)

    @cached_property
    def leftover(self) -> str:
        """A pattern for markup that may be removed with the call before it.

        That is a stray token that does not begin a call, a thought or a result, or an empty
        wrapper.
        """
        begins = f"{_ENCLOSURE}|{tokens.RESULT_PATTERN}|{self.any_opener}|{self.any_parameter}"
        begins += f"|{self.any_value_closer}"
        wrapper = any_template(each for row in self.rows for each in row.wrappers)
        empty = rf"(?:{wrapper}|<function>)(?=\s*+(?:\Z|{self.any_closer}|{wrapper}))"
        return f"(?:(?!{begins}){tokens.STRAY_PATTERN}|{empty})"

    @cached_property
    def leftovers(self) -> re.Pattern[str]:
        return re.compile(rf"(?:\s*+(?:{self.any_closer}|{self.leftover}))*+")

    def rows_in(self, groups: Iterable[str]) -> tuple[Format, ...]:
        """The rows whose markup is in an opener, from the groups that matched."""
        numbers = (group.removeprefix(_ROW) for group in groups if group.startswith(_ROW))
        return tuple(self.rows[int(number)] for number in numbers)

    @staticmethod
    def _by_row(templates: Iterable[tuple[str, ...]]) -> str:
        rows = ((n, either(map(pattern_of, each))) for n, each in enumerate(templates) if each)
        return either(f"(?P<{_ROW}{n}>{pattern})" for n, pattern in rows)


@lru_cache(maxsize=256)
def closer_of(rows: tuple[Format, ...], tags: tuple[str, ...] = ()) -> str:
    """A pattern for the closers of `rows`, and of improvised `tags`."""
    closers = (closer for row in rows for closer in row.closers)
    return any_template([*closers, *(f"</{tag}>" for tag in tags)])


def markup() -> Markup:
    return _compiled(formats.FORMATS)


_compiled = lru_cache(maxsize=2)(Markup)
