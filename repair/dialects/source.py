"""What the grammars read from, and what they return."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from repair import names
from repair.coaching import quoted
from repair.dialects.patterns import Markup
from repair.outcome import Ending, Refusal
from repair.reading.document import Document
from repair.refusals import CUT_OFF, DUPLICATE_KEY
from repair.schema.tool import Tool
from repair.values import Json, same

_LINE_END = re.compile(r"[ \t\r]*+(?:\n|\Z)")
_TEXT_END = re.compile(r"\s*+\Z")


@dataclass(frozen=True, slots=True)
class Source:
    text: str
    ending: Ending
    tools: Mapping[str, Tool]
    markup: Markup

    def tool(self, name: str) -> Tool | None:
        return self.tools.get(names.resolve(unescaped(name), self.tools) or "")

    def after_leftovers(self, pos: int) -> int:
        return skip(self.markup.leftovers, self.text, pos)

    def is_the_end(self, pos: int) -> bool:
        """Whether only closers, tokens and white space are left."""
        return _TEXT_END.match(self.text, self.after_leftovers(pos)) is not None


@dataclass(frozen=True, slots=True)
class Written:
    """One call. `spelling` is its own text, without the markup that calls share."""

    name: str
    arguments: Document
    spelling: str


class Overrun(NamedTuple):
    """A test for whether a call went on after the place where it seemed to end.

    `opens` and `closes` are patterns. If the text after the call has a match of `closes` that no
    match of `opens` pairs with, then the earlier end was only a part of some value.
    """

    opens: str
    closes: str

    def last_in(self, text: str, start: int, end: int) -> int | None:
        """The index after the last unpaired closer between `start` and `end`, or None."""
        depth, last = 0, None
        for tag in re.compile(f"(?P<closes>{self.closes})|{self.opens}").finditer(text, start, end):
            if text[tag.start() - 1] == text[tag.end() : tag.end() + 1] == "`":  # a mention
                continue
            depth += -1 if tag["closes"] else 1
            if depth < 0:
                depth, last = 0, tag.end()
        return last


class ParsedBody(NamedTuple):
    """What a grammar read, and the index after it."""

    document: Document
    end: int
    overruns: tuple[Overrun, ...] = ()


def skip(run: re.Pattern[str], text: str, pos: int) -> int:
    """The index after `run`, or `pos` if it is not there."""
    found = run.match(text, pos)
    return found.end() if found else pos


def ends_line(text: str, pos: int) -> bool:
    return _LINE_END.match(text, pos) is not None


def unescaped(name: str) -> str:
    return name.replace("\\_", "_")


def put(arguments: dict[str, Json], key: str, value: Json) -> None:
    if not same(arguments.setdefault(key, value), value):
        raise Refusal(DUPLICATE_KEY, f"{quoted(key)} is given twice; give it once")


def cut_off() -> Refusal:
    return Refusal(CUT_OFF, "the text ends before the call does")
