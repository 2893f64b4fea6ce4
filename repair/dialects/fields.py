"""From tagged parameters to arguments: which characters between the tags are the value's."""

import re
from typing import NamedTuple

from repair.coaching import quoted
from repair.dialects.rules import TAG_LAYOUT, UNPAIRED_TAG
from repair.dialects.source import put
from repair.names import is_known
from repair.outcome import Refusal
from repair.reading.document import Document
from repair.reading.reader import Reader
from repair.refusals import AMBIGUOUS
from repair.schema.tool import Tool
from repair.values import Json, Sources, fold

_STRING_TYPES = ("true", "string")
_MARGIN = re.compile(r"\n([ \t]*+)\Z")
_LINE_BREAKS = ("\n", "\r\n")
# Folded keys. No path ends in a line break, and no command or query needs its indentation.
_PATH_KEY = re.compile(r"(?:path|dir|directory|filename)\Z")
_PHRASE_KEY = re.compile(r"(?:command|cmd|query|url)\Z")


class Field(NamedTuple):
    """A tagged parameter as it was written.

    `margin` is the indentation of its opening tag, or None if that tag does not start a line.
    `type` is the type that the opening tag gives, if any. It is `framed` if its format puts a line
    break at each end of a value, and `paired` if none of its tags is missing or doubled.
    """

    key: str
    text: str
    end: int
    margin: str | None
    type: str | None = None
    framed: bool = False
    paired: bool = True
    lost_its_closer: bool = False


def margin_at(text: str, pos: int) -> str | None:
    found = _MARGIN.search(text, max(pos - 64, 0), pos)
    return found[1] if found else None


def document_of(fields: list[Field], tool: Tool | None) -> Document:
    """The arguments that `fields` give. Most values stay strings, and the cascade converts them."""
    document = Document([{}])
    for field, text in zip(fields, _without_frames(fields), strict=True):
        if (bare := _without_layout(field, text, tool)) != text:
            document.rules[TAG_LAYOUT.id] = None
        put(document.values[0], field.key, _value(bare, field, tool, document.sources))
        if not field.paired:
            document.rules[UNPAIRED_TAG.id] = None
    return document


def unclear(key: str) -> Refusal:
    return Refusal(
        AMBIGUOUS, f"it is not clear where {quoted(key)} ends; close each parameter's tag once"
    )


def _without_frames(fields: list[Field]) -> list[str]:
    # Some models put a line break at each end of a value although their format has none. They do so
    # for every value, so the line breaks go only if every value has them.
    all_framed = all(len(f.text) > 1 and _has_a_frame(f.text) for f in fields)
    # Other models leave out the line breaks that their format has. Then a last line break is a part
    # of the value: <parameter=path>.nvmrc</parameter><parameter=content>22\n</parameter>
    is_compact = all(f.margin is None for f in fields) or any(
        f.paired and f.text and "\n" not in (f.text[0], f.text[-1]) for f in fields
    )

    def is_framed(field: Field) -> bool:
        if field.framed:
            return field.text.startswith(_LINE_BREAKS) or not is_compact
        return all_framed and field.type not in _STRING_TYPES

    return [unframed(field.text) if is_framed(field) else field.text for field in fields]


def _has_a_frame(text: str) -> bool:
    return text.startswith(_LINE_BREAKS) and text.endswith("\n")


def unframed(text: str) -> str:
    line_break = "\r\n" if text.startswith("\r\n") else "\n"
    return text.removeprefix(line_break).removesuffix(line_break)


def _without_layout(field: Field, text: str, tool: Tool | None) -> str:
    """`text` without the white space that only lays out the tags around it.

    Raises a Refusal if that white space could also be a part of the value.
    """
    bare, key = text.strip(), fold(field.key)
    is_one_line = "\n" not in bare
    if bare.startswith("<![CDATA[") and bare.endswith("]]>"):
        raise Refusal(AMBIGUOUS, f"write {quoted(field.key)} as it is, without CDATA around it")
    if bare == text or "\n" not in field.text:
        return text
    if is_one_line and _PATH_KEY.search(key):
        return bare
    is_indented = (  # <command>\n    ls\n  </command>
        field.margin
        and field.text.startswith(_LINE_BREAKS)
        and field.text.endswith(f"\n{field.margin}")
    )
    # <parameter name="city">Oslo\n<parameter name="days">: where did the lost closer stand?
    ends_at_the_next_line = (
        not (field.paired or field.framed)
        and field.margin is not None
        and _MARGIN.search(text[-64:])
    )
    # <parameter=city>\nOslo\n\n</function>: is the empty line the value's, or the lost closer's?
    ends_in_an_empty_line = field.framed and field.lost_its_closer and text.endswith("\n")
    if not (is_indented or ends_at_the_next_line or ends_in_an_empty_line):
        return text
    is_text = tool is None or is_known(field.key, tool.schema().text_keys)
    if not is_text or (is_one_line and _PHRASE_KEY.search(key)):
        return bare
    if ends_in_an_empty_line:
        raise unclear(field.key)
    raise Refusal(
        AMBIGUOUS, f"put {quoted(field.key)} right between its two tags, with no indentation"
    )


def _value(text: str, field: Field, tool: Tool | None, sources: Sources) -> Json:
    if field.type in _STRING_TYPES:
        return text
    if field.type:
        try:
            value, end = Reader(text, sources).value(0)
        except Refusal:
            return text
        return text if text[end:].strip() else value
    if tool is None or text not in ("null", "None"):
        return text
    shape = tool.schema().root.properties.get(field.key)
    is_nullable = shape is not None and shape.accepts(None) and not shape.accepts([{}, 0])
    return None if is_nullable else text
