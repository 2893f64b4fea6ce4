"""Values whose call lost its head. What looks like an attempt in one of them is only its text."""

import re
from collections.abc import Mapping

from repair import tokens
from repair.dialects.patterns import Markup
from repair.dialects.source import Overrun
from repair.schema.tool import Tool

_MAX_TAGS = 64


def with_tags_of(line: str, tags: frozenset[str], markup: Markup) -> frozenset[str]:
    """`tags`, and those in a line outside any attempt that may open a value."""
    if "<" not in line or len(tags) >= _MAX_TAGS:
        return tags
    return tags.union(markup.value_opener.findall(line))


def overruns_of(tags: frozenset[str], markup: Markup, tools: Mapping[str, Tool]) -> set[Overrun]:
    """The signs, after an attempt, that one of those values goes on around it."""
    overruns = (_overrun(tag, markup, tools) for tag in tags)
    return {overrun for overrun in overruns if overrun}


def _overrun(tag: str, markup: Markup, tools: Mapping[str, Tool]) -> Overrun | None:
    if re.match(markup.any_parameter, tag):
        return Overrun(markup.any_parameter, markup.any_value_closer)
    if re.match(markup.any_opener, tag):
        opens = f"{markup.any_parameter}|{markup.any_opener}"
        return Overrun(opens, f"{markup.any_value_closer}|{markup.any_closer}")
    if tag in tokens.STRING_DELIMITERS:
        return Overrun(f":{re.escape(tag)}", f"{re.escape(tag)}[,}}]")
    name = tag[1:-1]
    if name in tools or any(name in tool.schema().root.declared for tool in tools.values()):
        return Overrun(re.escape(tag), re.escape(f"</{name}>"))
    return None
