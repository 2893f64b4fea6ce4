"""A body that is JSON, or nearly: where it ends, and what it holds."""

import re
from collections.abc import Callable

from repair import tokens
from repair.dialects.envelopes import ENVELOPE_KEYS, name_in
from repair.dialects.openers import Opener
from repair.dialects.source import Overrun, ParsedBody, Source, skip
from repair.names import is_known
from repair.outcome import Refusal
from repair.reading.document import Document, check_size, read
from repair.reading.leniencies import CLOSING_BRACE, INNER_QUOTES, STRING_DELIMITER_ID
from repair.reading.reader import Reader
from repair.refusals import CUT_OFF, SYNTAX
from repair.schema.tool import Tool
from repair.values import Sources

_SURPLUS = re.compile(r"(?:[ \t]*+[}\]])*+")
_SURPLUS_IN_MARKUP = re.compile(r"(?:\s*+[}\]])*+")
_NEXT_ENVELOPE = re.compile(rf"""[\s,;]*+\{{\s*+["']?{tokens.any_of(*ENVELOPE_KEYS)}\b""")
# Text after a value which shows that it was closed too early.
_MORE_OF_THE_VALUE = re.compile(
    r"""[^\sA-Z<\[`]|\s*+,?\s*+["']?[\w\-]++["']\s*+:|\s*+,\s*+["'{]|[^\n]*?["'\d]\s*+[}\]]"""
)
_STRING_AND_OBJECT_END = rf"""(?:["']|{tokens.any_of(*tokens.STRING_DELIMITERS)})\s*+\}}"""
_NAME_SEARCH = 512


def payload(source: Source, opener: Opener) -> ParsedBody:
    """Read a JSON body up to its last bracket. If that fails, read up to the call's closing tag."""
    known = _known_keys(_tool(source, opener))
    try:
        document, end = _read_to_last_bracket(source, opener, known)
    except Refusal as refusal:
        if refusal.fault.reason not in (SYNTAX.id, CUT_OFF.id):
            raise
        document, end = _read_to_closer(source, opener, known)
    if document.rules.keys() & {CLOSING_BRACE.id, INNER_QUOTES.id, STRING_DELIMITER_ID}:
        # The body's strings were not properly quoted, so what looked like its end may lie inside a
        # string. A later `"}` that nothing opened would show that.
        overrun = Overrun(r"""\{\s*+["']?[\w\-]++["']?\s*+:""", _STRING_AND_OBJECT_END)
        return ParsedBody(document, end, (overrun, closed_again(source, opener)))
    return ParsedBody(document, end, (closed_again(source, opener),))


def closed_again(source: Source, opener: Opener) -> Overrun:
    return Overrun(opener.like(source.markup), rf"[}}\])]\s*+{opener.closer}")


def _tool(source: Source, opener: Opener) -> Tool | None:
    beginning = source.text[opener.body_start : opener.body_start + _NAME_SEARCH]
    return source.tool(opener.name or name_in(beginning, source))


def _known_keys(tool: Tool | None) -> Callable[[str], bool]:
    return lambda key: key in ENVELOPE_KEYS or bool(tool and is_known(key, tool.schema().keys))


def _text_keys(tool: Tool | None) -> Callable[[str], bool]:
    return lambda key: bool(tool and is_known(key, tool.schema().text_keys))


def _read_to_last_bracket(
    source: Source, opener: Opener, known: Callable[[str], bool]
) -> tuple[Document, int]:
    text, sources = source.text, Sources()
    reader = Reader(text, sources, known, may_close=source.ending == "stop")
    value, end = reader.value(opener.body_start)
    end = skip(_SURPLUS_IN_MARKUP if opener.native else _SURPLUS, text, end)
    if _goes_on(source, opener, end):
        raise reader.unexpected(end)
    check_size(text[opener.body_start : end])
    return Document([value], reader.rules, sources), end


def _goes_on(source: Source, opener: Opener, end: int) -> bool:
    markup = source.markup
    follower = rf"\s*+(?:{markup.any_closer}|{markup.any_opener}|{tokens.CONTROL_PATTERN}|```)"
    if re.compile(follower).match(source.text, end):
        return False
    if opener.body == "envelope" and _NEXT_ENVELOPE.match(source.text, end):
        return False
    return bool(_MORE_OF_THE_VALUE.match(source.text, end))


def _read_to_closer(
    source: Source, opener: Opener, known: Callable[[str], bool]
) -> tuple[Document, int]:
    text, start = source.text, opener.body_start
    closers = rf"{opener.closer}|(?<=[}}\]])\s*+{source.markup.leftover}"
    closer = re.compile(closers).search(text, start)
    end = closer.start() if closer else len(text)
    written, takes_text = text[start:end], _text_keys(_tool(source, opener))
    for row in opener.rows:
        written = row.respell(written) if row.respell else written
    try:
        return read(written, Sources(), known, source.ending, takes_text), end
    except Refusal:
        # Without a closer, prose may follow on the next line.
        line = written.partition("\n")[0].rstrip()
        if closer or line == written.rstrip() or not line.endswith(("}", "]")):
            raise
        return read(line, Sources(), known, source.ending, takes_text), start + len(line)
