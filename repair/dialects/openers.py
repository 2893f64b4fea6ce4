"""Finding where an attempt may begin, by its first characters alone."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple, get_args

import regex

from repair import names, tokens
from repair.dialects.envelopes import may_begin_envelope
from repair.dialects.formats import Format
from repair.dialects.patterns import Markup, closer_of
from repair.dialects.source import unescaped
from repair.dialects.templates import either
from repair.schema.tool import Tool

Grammar = Literal[
    "thought", "json", "tagged", "elements", "keywords", "envelope", "python", "other"
]

_GRAMMARS = get_args(Grammar)
_LONGEST_TAG = 256
_CALL_NUMBER = re.compile(r":\d+\Z")
_WORD = re.compile(r"[\w.:\\\-]{1,256}+")


@dataclass(frozen=True, slots=True)
class Opener:
    """The beginning of a possible call, up to where its arguments start.

    The text has three parts. The lead, from `start`, is any fence, wrappers and stray tokens. The
    head, from `call_start`, names the tool, and may be empty. The body starts at `body_start`.
    """

    start: int
    call_start: int
    body_start: int
    body: Grammar
    name: str
    rows: tuple[Format, ...]
    # Whether the opener is in a model's own markup, which ordinary text does not hold.
    native: bool
    after_token: bool
    # The names of tags in the lead that belong to no known format, such as `tools` for `<tools>`.
    tags: tuple[str, ...]
    # The code fence before the lead and the one before the body, or "" where there is none.
    fence: str
    inner_fence: str

    @property
    def closer(self) -> str:
        """A pattern for what closes a call that was opened in this way."""
        return closer_of(self.rows, self.tags)

    @property
    def may_read_otherwise(self) -> bool:
        """Whether these characters may turn out to be a different opener once more text has
        come."""
        return self.body == "other" or any(row.has_loose_head for row in self.rows)

    def like(self, markup: Markup) -> str:
        """A pattern for what opens another call that may be closed in the same way."""
        return either([markup.any_opener, *(re.escape(f"<{tag}>") for tag in self.tags)])


class Undecided(NamedTuple):
    """An opener may start at `start`, but the text ends too soon to tell."""

    start: int
    # True if the text ends inside the opener's first token.
    is_mark: bool = False


class Found(NamedTuple):
    """One result of a search for openers. `what` is None if the place only resembled an opener.

    A search that starts at `again` finds the same place, and one that starts at `onward` passes it.
    """

    what: Opener | Undecided | None
    again: int
    onward: int


@lru_cache(maxsize=4)
def _group_names(pattern: regex.Pattern[str]) -> list[str]:
    """The pattern's group names in the order of `groups()`, which is far quicker than
    `groupdict()`."""
    return sorted(pattern.groupindex, key=pattern.groupindex.__getitem__)


class Openers:
    def __init__(self, markup: Markup, tools: Mapping[str, Tool]) -> None:
        self.markup, self.tools = markup, tools
        self.candidate = markup.candidate

    def search(self, text: str, pos: int, *, partial: bool) -> Found | None:
        """The next place from `pos` on where an opener may start, and what stands there.

        `partial` says that more text may follow.
        """
        while candidate := self.candidate.search(text, pos):
            at_line_start = candidate.lastindex is not None
            start = candidate.end() if at_line_start else candidate.start()
            pos = start if at_line_start else start + 1
            if partial and candidate.end() == len(text):
                return Found(Undecided(start, is_mark=True), candidate.start(), pos)
            if not at_line_start or self._may_begin_line(text, start):
                return Found(self.at(text, start, partial=partial), candidate.start(), pos)
        return None

    def next(self, text: str, pos: int) -> Opener | None:
        """The next opener in a text that is complete."""
        while found := self.search(text, pos, partial=False):
            if isinstance(found.what, Opener):
                return found.what
            pos = found.onward
        return None

    def at(self, text: str, start: int, *, partial: bool = False) -> Opener | Undecided | None:
        if start == len(text) and not partial:
            return None
        by_tag = self.markup.named_by_tag.match(text, start, partial=partial)
        if by_tag and (by_tag.partial or by_tag["name"] in self.tools):
            # A tool may be called `think`, and that tag still opens a thought.
            head_end = by_tag.end() if by_tag.partial else by_tag.end("name") + 1
            if not self.markup.enclosure.search(text, start, head_end):
                return (
                    Undecided(start) if by_tag.partial else self._opener(by_tag, (by_tag["name"],))
                )
        found = self.markup.opener.match(text, start, partial=partial)
        if found is None:
            return None
        if found.partial:
            return Undecided(start)
        opener = self._opener(found, tuple(found.captures("tag")))
        if self._may_be_attempt(opener, found):
            return opener
        is_near_the_end = partial and len(text) < found.end() + _LONGEST_TAG
        return Undecided(start) if is_near_the_end and opener.may_read_otherwise else None

    def _may_begin_line(self, text: str, start: int) -> bool:
        """A quick test of a line's first word. It is False if no tool's name or head begins so."""
        word = _WORD.match(text, start)
        if word is None or word[0].startswith(self.markup.bare_marks):
            return True
        return "\n" + unescaped(word[0]).rstrip("\\").lower() in self._first_words

    @cached_property
    def _first_words(self) -> str:
        return "\n".join(("", *self.tools, *self.markup.bare_marks)).lower()

    def _may_be_attempt(self, opener: Opener, found: regex.Match[str]) -> bool:
        if opener.body == "envelope":
            key, value = found["key"] or "", found["value"]
            return opener.native or may_begin_envelope(key, value, self.tools)
        if opener.body == "thought":
            return not opener.fence
        if found["empty"] and not found["head"]:  # as in "between <tool_call> and </tool_call>"
            return opener.native and self._declares(opener.name)
        if opener.fence and not found["wrapper"]:  # ```xml\n<function name="main">
            return self._declares(opener.name)
        # Plain elements may be ordinary XML, and a body in no known grammar may be anything. Those
        # count only if the name is a declared tool's.
        unmistakable = opener.body != "other" and (opener.body != "elements" or found["wrapper"])
        return bool(opener.native and unmistakable) or self._declares(opener.name)

    def _declares(self, name: str) -> bool:
        return names.resolve(unescaped(name), self.tools) is not None

    def _opener(self, found: regex.Match[str], tags: tuple[str, ...]) -> Opener:
        pairs = zip(_group_names(found.re), found.groups(), strict=True)
        groups = {group: text for group, text in pairs if text is not None}
        name = groups.get("name", "")
        body: Grammar = next(each for each in _GRAMMARS if each in groups)
        return Opener(
            start=found.start(),
            call_start=found.start("thought" if body == "thought" else "call"),
            body_start=found.start(body),
            body=body,
            name=name if name in self.tools else _CALL_NUMBER.sub("", name),
            rows=self.markup.rows_in(groups),
            native="wrapper" in groups or "head" in groups,
            after_token=found[0].startswith(tokens.SPECIAL_MARKS),
            tags=tags,
            fence=groups.get("fence", ""),
            inner_fence=groups.get("inner_fence", ""),
        )
