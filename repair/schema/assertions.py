"""The keywords that judge a value by itself, with no subschema."""

import math
from collections.abc import Callable

from repair.schema import patterns
from repair.schema.nodes import Node
from repair.values import Json

_TYPE_NAMES = {
    "string": "string str text varchar char uuid",
    "integer": "integer int int32 int64 long short bigint uint",
    "number": "number float double decimal num float32 float64",
    "boolean": "boolean bool",
    "array": "array list tuple set arr",
    "object": "object dict map",
    "null": "null none nonetype",
}
_TYPES = {alias: name for name, aliases in _TYPE_NAMES.items() for alias in aliases.split()}
_COUNTED = ("Length", "Items", "Properties", "Contains")


def _is_number(value: Json) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_count(value: Json) -> bool:
    return _is_number(value) and 0 <= value < 2**53 and value == int(value)


# Keywords that are copied as they are, if their value passes this test.
_COPIED: dict[str, Callable[[Json], bool]] = {
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **{bound + what: _is_count for bound in ("min", "max") for what in _COUNTED},
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "uniqueItems": lambda value: isinstance(value, bool),
    "enum": lambda value: isinstance(value, list) and bool(value),
    "const": lambda _: True,
}
KEYWORDS = frozenset((*_COPIED, "type", "pattern", "format"))


def evaluable(schema: Node) -> Node:
    """Those of the schema's `KEYWORDS` that can be evaluated, as 2020-12 spells them."""
    node = {key: value for key, value in schema.items() if key in _COPIED and _COPIED[key](value)}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if schema.get(exclusive) is True and bound in node:
            node[exclusive] = node.pop(bound)
    if types := _types(schema.get("type", [])):
        node["type"] = types
    if isinstance(schema.get("pattern"), str) and (pattern := patterns.usable(schema["pattern"])):
        node["pattern"] = pattern
    return node


def _types(declared: Json) -> list[str]:
    """The JSON Schema names for a `type` keyword. If one is unknown the list is empty: any type
    fits."""
    names = declared if isinstance(declared, list) else [declared]
    types = {_TYPES.get(str(name).lower().partition("[")[0], "") for name in names}
    return [] if "" in types else sorted(types)
