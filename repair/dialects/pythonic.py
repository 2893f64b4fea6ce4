"""A body that is Python: `name(key=literal)`, or a list of such calls. Nothing is evaluated."""

import re

from repair.dialects.rules import CALL_STRINGS
from repair.dialects.source import Written, cut_off, put, skip
from repair.dialects.templates import NAME
from repair.outcome import Refusal
from repair.reading.document import Document, check_size
from repair.reading.reader import Reader
from repair.refusals import SYNTAX
from repair.values import Json, Sources

_CALL = re.compile(rf"({NAME})\(")
_KEYWORD = re.compile(r"((?:[\w\-]|\\_)++)\s*+=(?!=)")
_SEPARATOR = re.compile(r"[\s,]*+")
_QUOTES = ('"', "'")


def call_list(text: str, pos: int) -> tuple[tuple[Written, ...], int]:
    """The calls in the list that starts at `pos`, and the index after it."""
    calls = []
    pos = skip(_SEPARATOR, text, pos + 1)
    while not text.startswith("]", pos):
        call, pos = _quoted_call(text, pos) if text.startswith(_QUOTES, pos) else _call(text, pos)
        calls.append(call)
        pos = skip(_SEPARATOR, text, pos)
    return tuple(calls), pos + 1


def keywords(text: str, pos: int) -> tuple[Document, int]:
    """The arguments after the parenthesis at `pos`, and the index after them."""
    arguments: dict[str, Json] = {}
    sources, start = Sources(), pos
    reader = Reader(text, sources, python=True)
    pos = reader.skip(pos + 1)
    if text.startswith("{", pos):
        arguments, pos = Reader(text, sources).value(pos)
    while not text.startswith(")", pos := reader.skip(pos)):
        if not (keyword := _KEYWORD.match(text, pos)):
            raise _unexpected(text, pos, "every argument needs its name, as in name=value")
        value, pos = reader.value(keyword.end())
        put(arguments, keyword[1], value)
        pos = reader.skip(pos)
        if not text.startswith((",", ")"), pos):
            raise reader.unexpected(pos)
        pos += text[pos] == ","
    check_size(text[start:pos])
    return Document([arguments], sources=sources), pos + 1


def _call(text: str, pos: int) -> tuple[Written, int]:
    if not (name := _CALL.match(text, pos)):
        raise _unexpected(text, pos, "the list must hold nothing but calls")
    arguments, end = keywords(text, name.end() - 1)
    return Written(name[1], arguments, text[pos:end]), end


def _quoted_call(text: str, pos: int) -> tuple[Written, int]:
    try:
        call, end = _call_in_string(text, pos)
    except Refusal:
        call, end = _call_between_quotes(text, pos)
    call.arguments.rules[CALL_STRINGS.id] = None
    return call, end


def _call_in_string(text: str, pos: int) -> tuple[Written, int]:
    string, end = Reader(text, Sources(), python=True).value(pos)
    call, call_end = _call(string, 0)
    if call_end < len(string):
        raise Refusal(SYNTAX, "each string must be one call")
    return Written(call.name, call.arguments, text[pos + 1 : end - 1]), end


def _call_between_quotes(text: str, pos: int) -> tuple[Written, int]:
    """Read `'name(key='value')'`, whose inner quotes are not escaped.

    A backslash is refused, since it could belong to the outer string or to the inner one.
    """
    call, end = _call(text, pos + 1)
    if not text.startswith(text[pos], end) or "\\" in call.spelling.replace("\\_", ""):
        raise _unexpected(text, end, "each string must be one call")
    return call, end + 1


def _unexpected(text: str, pos: int, advice: str) -> Refusal:
    return cut_off() if pos >= len(text) else Refusal(SYNTAX, advice)
