"""Reading a whole text: the values in it, without the junk around and between them."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from repair import tokens
from repair.outcome import Ending, Refusal
from repair.reading.leniencies import (
    CLOSING_BRACE,
    INNER_QUOTES,
    OPENING_BRACE,
    REPEATED,
    SURROUNDING_JUNK,
)
from repair.reading.reader import Reader
from repair.refusals import AMBIGUOUS, CUT_OFF, SYNTAX, TOO_LARGE
from repair.values import JSON_SPACE, MAX_REPAIR_BYTES, Json, Sources, same

_TOKEN = rf"{tokens.CONTROL_PATTERN}|`{{3,}}+(?:json5?|python|javascript|js)?|`"
_LEADING = re.compile(rf"(?:\s++|{_TOKEN})*+", re.IGNORECASE)
_TRAILING = re.compile(rf"(?:[\s,;]++|{_TOKEN}|(?P<closer>[}}\])]))*", re.IGNORECASE)
_BRACELESS = re.compile(r"""(["']?)[\w$\-]++["']?\s*+:""")
_SPACE = re.compile(r"\s+")


@dataclass(slots=True)
class Document:
    """Values that were read, the rules that it took, or the refusal that stopped it."""

    values: list[Json]
    rules: dict[str, None] = field(default_factory=dict)
    sources: Sources = field(default_factory=Sources)
    refusal: Refusal | None = None


def read(
    text: str,
    sources: Sources,
    known: Callable[[str], bool],
    ending: Ending,
    takes_text: Callable[[str], bool] = lambda _: False,
) -> Document:
    """Read `text` as it stands and, only if that fails, with quotes taken as inner ones."""
    check_size(text)
    start = _LEADING.match(text).end()  # type: ignore[union-attr]
    rules: dict[str, None] = {SURROUNDING_JUNK.id: None} if text[:start].strip(JSON_SPACE) else {}
    if _BRACELESS.match(text, start) and text.rstrip().endswith("}"):
        text, start, ending = "{" + text[start:], 0, "unknown"
        rules[OPENING_BRACE.id] = None
    reader = Reader(text, sources, known, takes_text, may_close=ending == "stop")
    try:
        values = _values(reader, start)
    except Refusal as refusal:
        if refusal.fault.reason not in (SYNTAX.id, CUT_OFF.id):
            raise
        reader = Reader(text, sources, known, guess=True)
        try:
            values = _values(reader, start)
        except Refusal:
            raise refusal from None
    return Document(values, rules | reader.rules, sources)


def read_any(text: str) -> Document:
    """Any value, with no schema to go by. A text that has no reading gives no values."""
    try:
        return read(text, Sources(), lambda _: True, "unknown")
    except Refusal as refusal:
        return Document([], refusal=refusal)


def read_container(text: str, sources: Sources, *, lenient: bool) -> Json:
    """The array or object that is all of `text`, or None. No missing closer is added.

    Only if `lenient` may there be inner quotes, or junk after it.
    """
    if not text.lstrip().startswith(("{", "[")):
        return None
    document = read_any(text)
    sources.include(document.sources)
    doubtful = document.rules.keys() & {INNER_QUOTES.id, SURROUNDING_JUNK.id}
    return document.values[0] if len(document.values) == 1 and (lenient or not doubtful) else None


def read_list_lacking_a_brace(text: str, sources: Sources) -> Json:
    """The list that is all of `text`, if at most one of its objects is not closed. Else None."""
    if not text.lstrip().startswith("["):
        return None
    try:
        value, end = Reader(text, sources, may_close_item=True).value(0)
    except Refusal:
        return None
    return None if text[end:].strip() else value


def check_size(text: str) -> None:
    size = len(text) if text.isascii() else len(text.encode("utf-8", "surrogatepass"))
    if size > MAX_REPAIR_BYTES:
        raise Refusal(TOO_LARGE, "the arguments are invalid and too large to repair (over 1 MiB)")


def _values(reader: Reader, pos: int) -> list[Json]:
    text, rules = reader.text, reader.rules
    values: list[Json] = []
    surplus_closer = False
    while True:
        start = pos
        value, end = reader.value(start)
        if values and (value == {} or values[-1] == {} or same(value, values[-1])):
            rules[REPEATED.id] = None
            values[-1] = values[-1] or value
        else:
            values.append(value)
        junk = _TRAILING.match(text, reader.skip(end))
        assert junk is not None
        surplus_closer |= bool(junk["closer"])
        pos = junk.end()
        if junk[0].strip(JSON_SPACE):
            rules[SURROUNDING_JUNK.id] = None
        if pos == len(text):
            break
        if text[pos] != "{" or not isinstance(value, dict):
            raise reader.unexpected(pos)
        if reader.may_close and _starts_again(text, start, end, pos):
            rules[REPEATED.id] = None
            break
    # One object that was closed too early also looks like several.
    if len(values) > 1 and (surplus_closer or CLOSING_BRACE.id in rules):
        raise Refusal(AMBIGUOUS, "the braces do not match; send one JSON object for each call")
    return values


def _starts_again(text: str, start: int, end: int, pos: int) -> bool:
    """Whether all that follows `pos` is a beginning of the object before it."""
    if len(text) - pos > 2 * (end - start):
        return False
    whole, rest = text[start:end], text[pos:].rstrip()
    return whole.startswith(rest) or (
        not rest.endswith("}") and _SPACE.sub("", whole).startswith(_SPACE.sub("", rest))
    )
