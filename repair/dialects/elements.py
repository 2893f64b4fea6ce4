"""A body of parameters whose tag is their key, as in `<path>a.py</path>`."""

import re

from repair import tokens
from repair.dialects.fields import Field, document_of, margin_at, unclear
from repair.dialects.openers import Opener
from repair.dialects.source import Overrun, ParsedBody, Source, cut_off, put
from repair.dialects.templates import either
from repair.outcome import Refusal
from repair.reading.document import Document, check_size
from repair.refusals import TOO_LARGE
from repair.values import MAX_DEPTH, Json

_NAMESPACE = tokens.MINIMAX_NAMESPACE
_LIST_ITEM = "item"
_OWN_TAG = re.compile(r"\w*(?:tool_call|arg_key|arg_value)")


def elements(source: Source, opener: Opener) -> ParsedBody:
    text, start = source.text, opener.body_start
    if text.startswith(_NAMESPACE, start):
        arguments, end = _nested(source, start, depth=0)
        document, overruns = Document([arguments]), []
    else:
        fields = _flat(source, start)
        document, end = document_of(fields, source.tool(opener.name)), fields[-1].end
        keys = either(re.escape(field.key) for field in fields)
        overruns = [Overrun(f"<{keys}>", f"</{keys}>")]
    if not re.compile(rf"\s*+{opener.closer}").match(text, end):
        if text[end:].strip():
            raise unclear(next(reversed(document.values[0])))
        if source.ending != "stop":
            raise cut_off()
    check_size(text[start:end])
    return ParsedBody(
        document, end, (*overruns, Overrun(opener.like(source.markup), opener.closer))
    )


def _flat(source: Source, pos: int) -> list[Field]:
    """Read elements whose values are plain text. Any tags inside a value are a part of it."""
    fields = []
    while tag := source.markup.element.match(source.text, pos):
        key = tag["key"]
        if _OWN_TAG.fullmatch(key):  # a format's own tag, in a call that has lost some others
            raise unclear(key)
        end = source.text.find(f"</{key}>", tag.end())
        if end < 0:
            raise cut_off()
        value, pos = source.text[tag.end() : end], end + len(f"</{key}>")
        # The value opens an element of the same name, so the closer that we found may belong to
        # that.
        if re.search(rf"<{re.escape(key)}[\s>]", value):
            raise unclear(key)
        if value.endswith(_NAMESPACE):  # only some of MiniMax's tags have kept their token
            raise unclear(key)
        fields.append(Field(key, value, pos, margin_at(source.text, tag.start("key") - 1)))
    return fields


def _nested(source: Source, pos: int, depth: int) -> tuple[Json, int]:
    """Read MiniMax M3's elements, whose values may be objects and lists.

    The model writes a control token before each tag, so a tag cannot be confused with text.
    """
    if depth == MAX_DEPTH:
        raise Refusal(TOO_LARGE, "the parameters are nested too deeply")
    members: dict[str, Json] = {}
    items = []
    while (tag := source.markup.element.match(source.text, pos)) and tag["namespace"]:
        value, pos = _nested_value(source, tag, depth)
        if depth and tag["key"] == _LIST_ITEM:
            items.append(value)
        else:
            put(members, tag["key"], value)
    if items and members:
        raise unclear(_LIST_ITEM)
    return items or members, pos


def _nested_value(source: Source, tag: re.Match[str], depth: int) -> tuple[Json, int]:
    text, closer = source.text, f"{_NAMESPACE}</{tag['key']}>"
    inner = source.markup.element.match(text, tag.end())
    is_container = bool(inner and inner["namespace"])
    value, pos = _nested(source, tag.end(), depth + 1) if is_container else (None, tag.end())
    end = text.find(_NAMESPACE, pos)
    if end < 0:
        raise cut_off()
    if not text.startswith(closer, end) or (is_container and text[pos:end].strip()):
        raise unclear(tag["key"])
    return value if is_container else text[pos:end], end + len(closer)
