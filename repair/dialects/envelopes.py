"""Envelopes: JSON objects that hold both a tool's name and its arguments."""

import re
from collections.abc import Mapping
from dataclasses import replace

from repair import names
from repair.dialects.source import Source, Written, unescaped
from repair.names import is_known
from repair.outcome import Refusal
from repair.reading.document import Document
from repair.refusals import AMBIGUOUS
from repair.schema.tool import Tool
from repair.values import Json

NAME_KEYS = ("name", "tool", "tool_name", "tool_call", "function")
ARGUMENT_KEYS = ("arguments", "parameters", "params", "args", "input")
_LIST_KEY = "tool_calls"
_BOOKKEEPING = ("type", "id", "index")
_CALL_TYPES = ("function", "tool_use", "function_call", "tool_call")
ENVELOPE_KEYS = frozenset((*NAME_KEYS, *ARGUMENT_KEYS, *_BOOKKEEPING, _LIST_KEY))

_NAME = rf"""["']?\b(?:{"|".join(NAME_KEYS)})["']?\s*+(?::|=>?)\s*+["']([^"'\n]{{1,128}})["']"""
_ANY_NAME = re.compile(_NAME)
_LAST_NAME = re.compile(rf"\}}\s*+,\s*+{_NAME}\s*+\}}(?!\s*+\}})")
ARGUMENTS_KEY = re.compile(rf"""\b(?:{"|".join(ARGUMENT_KEYS)})["']?\s*+(?::|=>)""")


def may_begin_envelope(key: str, value: str | None, tools: Mapping[str, Tool]) -> bool:
    """Whether an object whose first member is `key` may be a call.

    `value` is that member's value if it is a string, and None otherwise.
    """
    if key in NAME_KEYS and value is not None:
        return names.resolve(unescaped(value), tools) is not None
    if key == "type":
        return value in _CALL_TYPES
    if key == "id":
        return (value or "").startswith(("call", "tool"))
    return key in (*NAME_KEYS, *ARGUMENT_KEYS, _LIST_KEY) or unescaped(key) in tools


def name_in(payload: str, source: Source) -> str:
    """The tool's name in an envelope that cannot be parsed, or "" if none is found.

    An argument may be called `name` too, so only a name outside the arguments counts.
    """
    arguments = ARGUMENTS_KEY.search(payload)
    first = _ANY_NAME.search(payload, 0, arguments.start() if arguments else len(payload))
    if first and (arguments or source.tool(first[1])):
        return first[1]
    last = _LAST_NAME.search(payload)
    return last[1] if last and source.tool(last[1]) else ""


def marked_calls(payload: Document, source: Source) -> tuple[Written, ...]:
    """The calls in JSON that stands in a model's own markup. Every item there was meant as a
    call."""
    return tuple(_call(item, payload, source) for item in _items(payload.values))


def unmarked_calls(payload: Document, source: Source) -> tuple[Written, ...]:
    """The calls in JSON that has no markup around it.

    It may be ordinary data, so every item must be exactly an envelope, and the first must name a
    declared tool. Otherwise there are no calls.
    """
    items = _items(payload.values)
    if not all(_is_exact(_innermost(item), source) for item in items):
        return ()
    calls = marked_calls(payload, source)
    return calls if calls and source.tool(calls[0].name) else ()


def fits(arguments: Json, tool: Tool | None) -> bool:
    """Whether `arguments` is empty, or has at least one key of `tool` or of an envelope.

    Without markup, this is what tells a call from other data that follows a tool's name.
    """
    if tool is None or not isinstance(arguments, dict):
        return False
    keys = tool.schema().keys
    return not arguments or any(
        is_known(unescaped(key), keys) or key in ENVELOPE_KEYS for key in arguments
    )


def _items(values: list[Json]) -> list[Json]:
    items = []
    for value in values:
        if isinstance(value, dict) and value.keys() == {_LIST_KEY}:
            value = value[_LIST_KEY]
        items += value if isinstance(value, list) else [value]
    return items


def _innermost(item: Json) -> dict[str, Json]:
    """The envelope inside `{"type": "function", "function": {...}}` and its like."""
    while isinstance(item, dict):
        keys = [key for key in item if key not in _BOOKKEEPING]
        if len(keys) != 1 or keys[0] not in NAME_KEYS or not isinstance(item[keys[0]], dict):
            return item
        item = item[keys[0]]
    return {}


def _call(item: Json, payload: Document, source: Source) -> Written:
    name, arguments, refusal = _unpack(_innermost(item), source)
    document = replace(payload, values=[arguments], rules=dict(payload.rules), refusal=refusal)
    return Written(name, document, payload.sources.written(item))


def _unpack(envelope: dict[str, Json], source: Source) -> tuple[str, Json, Refusal | None]:
    if key := _name_as_key(envelope):
        return key, envelope[key], None
    named = [key for key in NAME_KEYS if isinstance(envelope.get(key), str)]
    declared = [key for key in named if source.tool(envelope[key])]
    name_key = next(iter(declared or named), None)
    rest = {
        key: value
        for key, value in envelope.items()
        if key != name_key and not (key == "type" and value in _CALL_TYPES)
    }
    name = envelope[name_key] if name_key else ""
    arguments_key = next((key for key in ARGUMENT_KEYS if key in rest), None)
    if arguments_key is None or _is_parameter(arguments_key, rest, source.tool(name)):
        # The arguments stand beside the name, as in {"name": "ls", "dir": "a"}. If no tool has that
        # name, `name` may be one of the arguments, so no name is returned.
        if len(declared) > 1:
            return name, rest, Refusal(AMBIGUOUS, "it names two tools")
        return name if declared else "", rest, None
    if rest.keys() - {arguments_key, "id", "index"}:
        return name, rest, Refusal(AMBIGUOUS, 'put every argument inside "arguments"')
    return name, rest[arguments_key], None


def _name_as_key(envelope: dict[str, Json]) -> str | None:
    """The name in `{"tool_name": {arguments}}`."""
    if len(envelope) != 1:
        return None
    ((key, value),) = envelope.items()
    return key if key not in ENVELOPE_KEYS and isinstance(value, dict) else None


def _is_parameter(key: str, members: dict[str, Json], tool: Tool | None) -> bool:
    """Whether `input` or its like is the tool's own parameter, and holds no arguments."""
    value = members[key]
    holds_arguments = isinstance(value, dict) or (isinstance(value, str) and value[:1] == "{")
    return bool(tool and key in tool.schema().root.declared and not holds_arguments)


def _is_exact(envelope: dict[str, Json], source: Source) -> bool:
    name, arguments, refusal = _unpack(envelope, source)
    if refusal or not name or _is_schema(arguments):
        return False
    if _name_as_key(envelope):  # {"bash": {"git push": "ask"}} is an agent's settings
        return source.tool(name) is None or fits(arguments, source.tool(name))
    if not envelope.keys().isdisjoint(ARGUMENT_KEYS):
        return True
    # The other keys count as arguments only if they fit the tool exactly. Otherwise the object is
    # some record, or a description of the tool.
    tool = source.tool(name)
    if tool is None or not arguments.keys() - {"description"}:
        return False
    root = tool.schema().root
    return bool(root.required.keys() <= arguments.keys() <= root.declared)


def _is_schema(arguments: Json) -> bool:
    """Whether `arguments` is a JSON schema. A tool's definition looks like a call with those."""
    return (
        isinstance(arguments, dict)
        and arguments.get("type") in ("object", "dict")
        and isinstance(arguments.get("properties"), dict)
    )
