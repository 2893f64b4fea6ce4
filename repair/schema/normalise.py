"""Rewriting any client's schema as plain 2020-12 that refers to nothing outside itself.

Only keywords that can be evaluated are copied, so a keyword that cannot be never refuses a call.
Every `$ref` that is left points into the root's `$defs`, so there is nothing to fetch.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from typing import TypeAlias
from urllib.parse import unquote

import jsonschema_rs

from repair.values import MAX_DEPTH, Json

Node: TypeAlias = dict[str, Json]

DEFS = "#/$defs/"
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


def _is_number(value: Json) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _is_count(value: Json) -> bool:
    return _is_number(value) and 0 <= value < 2**53 and value == int(value)


def _is_names(value: Json) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


@lru_cache(maxsize=256)
def _compiles(pattern: str) -> bool:
    try:
        compile_node({"pattern": pattern})
    except ValueError:
        return False
    return True


_PLAIN: dict[str, Callable[[Json], bool]] = {
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _is_number),
    **{m + what: _is_count for m in ("min", "max") for what in ("Length", "Items", "Properties")},
    "multipleOf": lambda value: _is_number(value) and value > 0,
    "uniqueItems": lambda value: isinstance(value, bool),
    "enum": lambda value: isinstance(value, list) and bool(value),
    "const": lambda _: True,
    "pattern": lambda value: isinstance(value, str) and _compiles(value),
}


def compile_node(node: Node) -> jsonschema_rs.Draft202012Validator:
    return jsonschema_rs.Draft202012Validator(node, validate_formats=False, offline=True)


def normalise(schema: Json, *, keep_closed: bool, strict: bool) -> tuple[Node, dict[str, Node]]:
    """The root and its definitions. Without `keep_closed`, objects take any key."""
    normaliser = _Normaliser(schema, keep_closed, strict)
    root = normaliser.node(schema, 0)
    while normaliser.pending:
        name, target = normaliser.pending.pop()
        normaliser.defs[name] = normaliser.node(target, 0)
    normaliser.relax_negations()
    return root, normaliser.defs


class _Normaliser:
    def __init__(self, root: Json, keep_closed: bool, strict: bool) -> None:
        self.root, self.keep_closed, self.strict = root, keep_closed, strict
        self.defs: dict[str, Node] = {}
        self.pending: list[tuple[str, Json]] = []
        self._names: dict[int, str] = {}
        self._loosened = self._refs = 0
        self._negations: list[tuple[Node, str, bool, bool]] = []

    def node(self, schema: Json, depth: int) -> Node:
        if schema is False:
            return {"not": {}}
        if not isinstance(schema, dict) or depth > MAX_DEPTH:
            self._loosened += schema is not True
            return {}
        node = self._assertions(schema)
        self._objects(schema, node, depth + 1)
        self._arrays(schema, node, depth + 1)
        self._combinations(schema, node, depth + 1)
        if schema.get("nullable") is True:
            return {"anyOf": [node, {"type": ["null"]}]}
        return node

    def relax_negations(self) -> None:
        """A looser subschema makes `not`, `if` and `oneOf` stricter, so those must give way."""
        for node, keyword, loosened, refers in self._negations:
            if loosened or (refers and self._loosened):
                removed = node.pop(keyword)
                if keyword == "oneOf":
                    node.setdefault("allOf", []).append({"anyOf": removed})

    def _assertions(self, schema: Node) -> Node:
        node = {key: value for key, value in schema.items() if key in _PLAIN and _PLAIN[key](value)}
        self._loosened += len(schema.keys() & _PLAIN.keys()) - len(node)
        for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
            if schema.get(exclusive) is True and bound in node:
                node[exclusive] = node.pop(bound)
        if "type" in schema:
            names = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
            types = {_TYPES.get(str(name).lower().partition("[")[0], "") for name in names}
            if types and "" not in types:
                node["type"] = sorted(types)
            else:
                self._loosened += 1
        self._loosened += "format" in schema
        return node

    def _objects(self, schema: Node, node: Node, depth: int) -> None:
        properties = _mapping(schema, "properties")
        if "properties" in schema:
            node["properties"] = {key: self.node(sub, depth) for key, sub in properties.items()}
        if _is_names(schema.get("required")):
            names = dict.fromkeys(schema["required"])
            node["required"] = [key for key in names if not self._defaulted(properties.get(key))]
            self._loosened += len(names) - len(node["required"])
        patterns = _mapping(schema, "patternProperties")
        usable = {p: self.node(sub, depth) for p, sub in patterns.items() if _compiles(p)}
        if usable:
            node["patternProperties"] = usable
        for keyword in ("additionalProperties", "unevaluatedProperties"):
            sub = schema.get(keyword, True)
            if len(usable) < len(patterns):
                node[keyword] = {}
                self._loosened += 1
            elif isinstance(sub, dict):
                node[keyword] = self.node(sub, depth)
            elif sub is False and self.keep_closed:
                node[keyword] = False
            else:
                self._loosened += sub is False
        for keyword in ("dependencies", "dependentRequired", "dependentSchemas"):
            for key, sub in _mapping(schema, keyword).items():
                needs = {"required": sub} if isinstance(sub, list) else sub
                node.setdefault("dependentSchemas", {})[key] = self.node(needs, depth)

    def _defaulted(self, schema: Json) -> bool:
        """A strict client gets its null default written out instead: see `strict-null`."""
        for candidate in (schema, self._target(schema)):
            if isinstance(candidate, dict) and "default" in candidate:
                return not (self.strict and candidate["default"] is None and _nullable(candidate))
        return False

    def _arrays(self, schema: Node, node: Node, depth: int) -> None:
        prefix, rest = schema.get("prefixItems"), schema.get("items")
        if isinstance(rest, list):
            prefix, rest = rest, schema.get("additionalItems")
        if isinstance(prefix, list) and prefix:
            node["prefixItems"] = [self.node(sub, depth) for sub in prefix]
        if isinstance(rest, dict | bool):
            node["items"] = self.node(rest, depth)
        for keyword in ("minContains", "maxContains"):
            if _is_count(schema.get(keyword)):
                node[keyword] = schema[keyword]

    def _combinations(self, schema: Node, node: Node, depth: int) -> None:
        for keyword in ("then", "else", "contains", "propertyNames", "unevaluatedItems"):
            if isinstance(schema.get(keyword), dict | bool):
                node[keyword] = self.node(schema[keyword], depth)
        for keyword in ("allOf", "anyOf", "oneOf", "not", "if"):
            sub, loosened, refs = schema.get(keyword), self._loosened, self._refs
            if keyword.endswith("Of") and isinstance(sub, list) and sub:
                node[keyword] = [self.node(branch, depth) for branch in sub]
            elif not keyword.endswith("Of") and isinstance(sub, dict | bool):
                node[keyword] = self.node(sub, depth)
            if keyword in node and keyword in ("oneOf", "not", "if"):
                self._negations.append(
                    (node, keyword, self._loosened > loosened, self._refs > refs)
                )
        target = self._target(schema)
        if isinstance(target, dict | bool):
            if id(target) not in self._names:
                self._names[id(target)] = f"d{len(self._names)}"
                self.pending.append((self._names[id(target)], target))
            node["$ref"] = DEFS + self._names[id(target)]
            self._refs += 1
        elif schema.keys() & {"$ref", "$dynamicRef", "$recursiveRef"}:
            node.pop("unevaluatedProperties", None)
            self._loosened += 1

    def _target(self, schema: Json) -> Json:
        ref = schema.get("$ref") if isinstance(schema, dict) else None
        if not isinstance(ref, str):
            return None
        base, _, pointer = ref.partition("#")
        if pointer and not pointer.startswith("/"):
            return self._labelled.get("#" + pointer)
        target = self._labelled.get(base) if base else self.root
        for token in unquote(pointer).split("/")[1:]:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            if not isinstance(target, dict):
                return None
            target = target.get(token.replace("~1", "/").replace("~0", "~"))
        return target

    @cached_property
    def _labelled(self) -> dict[str, Json]:
        return {
            prefix + schema[keyword]: schema
            for schema in _dicts(self.root)
            for keyword, prefix in (("$id", ""), ("$anchor", "#"))
            if isinstance(schema.get(keyword), str)
        }


def _nullable(schema: Node) -> bool:
    union = schema.get("anyOf")
    types = [s.get("type") for s in union if isinstance(s, dict)] if isinstance(union, list) else []
    return schema.get("nullable") is True or "null" in str([schema.get("type"), types])


def _mapping(schema: Node, keyword: str) -> Node:
    value = schema.get(keyword)
    return value if isinstance(value, dict) else {}


def _dicts(root: Json) -> Iterator[Node]:
    stack = [root]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            yield value
            stack.extend(value.values())
        elif isinstance(value, list):
            stack.extend(value)
