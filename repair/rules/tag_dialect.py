"""Step 1: arguments in the tags of a model's own call format, which a server left unparsed."""

import re
from dataclasses import replace

from repair.dialects.blocks import read_block
from repair.dialects.elements import elements
from repair.dialects.openers import Opener, Openers
from repair.dialects.patterns import markup
from repair.dialects.source import Source
from repair.dialects.tagged import tagged
from repair.draft import Draft
from repair.names import is_known
from repair.outcome import Refusal
from repair.reading.document import Document
from repair.reading.leniencies import PARSE
from repair.refusals import AMBIGUOUS
from repair.registry import Example

TAGGED_ARGUMENTS = PARSE.declare(
    "tagged-arguments",
    "read arguments that were written as tags",
    "They are in a known dialect, or are elements named after the tool's parameters. Each value "
    "has one end, and any name in them is this tool's.",
    Example("t <parameter=path>a</parameter>", 't {"path":"a"}'),
)


def read_tags(text: str, draft: Draft) -> Document | None:
    """None if `text` is in no such dialect."""
    if not text.lstrip().startswith("<"):
        return None
    source = Source(text.strip(), draft.ending, draft.tools, markup())
    found = _parameters(source, draft.name) or _whole_call(source, draft.name)
    found = found or _elements(source, draft.name)
    if found is None:
        return None
    document, end = found
    if not source.is_the_end(end):
        raise Refusal(AMBIGUOUS, "text follows the last parameter; send one JSON object")
    return replace(document, rules={TAGGED_ARGUMENTS.id: None} | document.rules)


def _parameters(source: Source, name: str) -> tuple[Document, int] | None:
    if not re.match(source.markup.any_parameter, source.text):
        return None
    body = tagged(source, 0, source.tools[name], source.markup.any_closer)
    return body.document, body.end


def _elements(source: Source, name: str) -> tuple[Document, int] | None:
    """Arguments such as `<path>a.py</path>`. Elements with other names are ordinary XML."""
    declared = source.tools[name].schema().root.declared_folded
    first = source.markup.element.match(source.text)
    if first is None or not is_known(first["key"], declared):
        return None
    any_format = source.markup.rows
    opener = Opener(0, 0, 0, "elements", name, any_format, False, False, (), "", "")
    document, end, _ = elements(source, opener)
    return (document, end) if all(is_known(key, declared) for key in document.values[0]) else None


def _whole_call(source: Source, name: str) -> tuple[Document, int] | None:
    opener = Openers(source.markup, source.tools).at(source.text, 0)
    if not isinstance(opener, Opener) or opener.body not in ("tagged", "elements"):
        return None
    if source.tool(opener.name) is not source.tools[name]:
        raise Refusal(AMBIGUOUS, "the arguments hold a call to another tool")
    block = read_block(source, opener)
    return (block.calls[0].arguments, block.end) if block.calls else None
