"""Reading one block of text: an opener, the calls in its body, and the closers after them."""

import re
from dataclasses import replace
from typing import NamedTuple

from repair import tokens
from repair.dialects import envelopes, pythonic
from repair.dialects.elements import elements
from repair.dialects.openers import Opener
from repair.dialects.patterns import markup
from repair.dialects.payloads import closed_again, payload
from repair.dialects.rules import LEAKED_CALL, MARKDOWN_ESCAPE, UNMARKED_CALL
from repair.dialects.source import Overrun, ParsedBody, Source, Written, put, skip, unescaped
from repair.dialects.tagged import tagged
from repair.outcome import Refusal
from repair.reading.document import Document, read
from repair.refusals import AMBIGUOUS, SYNTAX
from repair.schema.tool import Tool
from repair.values import Json, Sources

_FENCE_END = re.compile(r"\s*+```")
_EXPRESSION_GOES_ON = re.compile(r"""[ \t]*+(?:[-+*/.(\])"']|\[\d|,\s*+\w++\s*+=)""")


class Block(NamedTuple):
    """The result of reading a block. `calls` is empty if the block is ordinary data, and `end`
    is the index after its closers."""

    calls: tuple[Written, ...]
    end: int
    overruns: tuple[Overrun, ...] = ()


def read_block(source: Source, opener: Opener) -> Block:
    """Raises a Refusal if the body has no single reading."""
    block = _read_body_with_name(source, opener) if opener.body in ("envelope", "python") else None
    calls, end, overruns = block or _read_body_after_name(source, opener)
    if opener.inner_fence:
        end = skip(_FENCE_END, source.text, end)
    rules = (LEAKED_CALL.id,) if opener.native else (LEAKED_CALL.id, UNMARKED_CALL.id)
    calls = tuple(_with_rules(rules, _without_markdown(call)) for call in calls)
    return Block(calls, after_closers(source, opener, end), overruns)


def after_closers(source: Source, opener: Opener, pos: int) -> int:
    """The index after the closing tags that start at `pos`.

    An unknown closing tag is skipped if the call's own closer follows it, as in
    `</function></invocation></tool_call>`. A parameter's closer is skipped only right after a JSON
    body. After a tagged body it may show that the last value had not ended.
    """
    markup, before_own_closer = source.markup, rf"(?=\s*+{opener.closer})"
    if opener.body in ("json", "envelope"):
        pos = skip(
            re.compile(rf"\s*+{markup.any_value_closer}{before_own_closer}"), source.text, pos
        )
    telling = f"{tokens.THOUGHT_END_PATTERN}|{markup.any_value_closer}"
    surplus = f"(?!{telling}){tokens.CLOSING_TAG_PATTERN}{before_own_closer}"
    closers = rf"(?:\s*+(?:{markup.any_closer}|{opener.closer}|{surplus}))*+"
    return skip(re.compile(closers), source.text, pos)


def arguments_in_name(text: str, tool: Tool) -> Document:
    """The arguments that a server's parser left in a call's name, in any of the grammars."""
    source = Source(text.rstrip(), "stop", {tool.name: tool}, markup())
    if text.startswith("{"):
        return read(text, Sources(), lambda _: True, "unknown")
    if text.startswith("("):
        document, end = pythonic.keywords(source.text, 0)
    else:
        document, end, _ = tagged(source, 0, tool, source.markup.any_closer)
    if not source.markup.leftovers.fullmatch(source.text, end):
        raise Refusal(SYNTAX, "the tool's name has other text in it")
    return document


def _read_body_with_name(source: Source, opener: Opener) -> Block:
    """Read a body that holds the tool's name itself: a JSON envelope or a list of Python calls."""
    if opener.body == "python":
        calls, end = pythonic.call_list(source.text, opener.body_start)
        return Block(calls, _python_end(source, end), (closed_again(source, opener),))
    document, end, overruns = payload(source, opener)
    calls_in = envelopes.marked_calls if opener.native else envelopes.unmarked_calls
    # Echoes are found by a call's spelling. If the payload was respelled before it was read, use
    # the text that the model wrote instead.
    written = source.text[opener.body_start : end]
    calls = tuple(
        call if call.spelling in written else replace(call, spelling=written)
        for call in calls_in(document, source)
    )
    return Block(calls, end, overruns)


def _read_body_after_name(source: Source, opener: Opener) -> Block:
    document, end, overruns = _arguments(source, opener)
    if not (opener.native or envelopes.fits(document.values[0], source.tool(opener.name))):
        return Block((), end)
    # A call with no arguments would be spelled by its name alone, which any text may hold, so its
    # spelling includes its markup.
    start = opener.call_start if end > opener.body_start else opener.start
    return Block((Written(opener.name, document, source.text[start:end]),), end, overruns)


def _arguments(source: Source, opener: Opener) -> ParsedBody:
    text, start = source.text, opener.body_start
    match opener.body:
        case "json":
            return payload(source, opener)
        case "tagged":
            return tagged(source, start, source.tool(opener.name), opener.closer)
        case "elements":
            return elements(source, opener)
        case "keywords":
            document, end = pythonic.keywords(text, start)
            if text.startswith("[", opener.call_start) and text.startswith("]", end):
                end += 1
            return ParsedBody(document, _python_end(source, end), (closed_again(source, opener),))
    raise Refusal(SYNTAX, "the arguments are in no known form; write them as one JSON object")


def _python_end(source: Source, end: int) -> int:
    if _EXPRESSION_GOES_ON.match(source.text, end):
        raise Refusal(SYNTAX, "write each call by itself, and not in an expression")
    return end


def _without_markdown(call: Written) -> Written:
    values = call.arguments.values
    keys = values[0] if len(values) == 1 and isinstance(values[0], dict) else {}
    if not any("\\_" in name for name in (call.name, *keys)):
        return call
    arguments: dict[str, Json] = {}
    for key, value in keys.items():
        put(arguments, unescaped(key), value)
    document = replace(call.arguments, values=[arguments] if keys else values)
    if "\\\\_" in "".join(map(document.sources.dump, document.values)):
        raise Refusal(AMBIGUOUS, "a value holds \\_, which may be _; do not escape underscores")
    return _with_rules(
        (MARKDOWN_ESCAPE.id,), Written(unescaped(call.name), document, call.spelling)
    )


def _with_rules(rules: tuple[str, ...], call: Written) -> Written:
    noted = dict.fromkeys(rules) | call.arguments.rules
    return replace(call, arguments=replace(call.arguments, rules=noted))
