"""Rewriting any client's schema as plain 2020-12 that refers to nothing outside itself.

Only keywords that can be evaluated are copied, so a keyword that cannot be never refuses a call.
Every `$ref` that is left points into the root's `$defs`, so there is nothing to fetch.
"""

import re
from dataclasses import dataclass

from repair.schema import assertions, limits, patterns
from repair.schema.nodes import DEFS, UNEVALUATED, Node, descend
from repair.schema.references import References
from repair.values import MAX_DEPTH, Json

_OLD_DRAFT = re.compile(r"/draft-0([3467])/")
# What a schema that names draft 7 or an earlier one does not mean as a keyword.
_AFTER_DRAFT_7 = frozenset(
    ("prefixItems", "dependentRequired", "dependentSchemas", "minContains", "maxContains")
) | {*UNEVALUATED}
# Under these keywords, making a subschema looser makes the whole schema stricter. Each is mapped to
# the keyword that must be removed if one of its subschemas was loosened.
_NEGATING = {"oneOf": "oneOf", "not": "not", "if": "if", "contains": "maxContains"}


@dataclass(frozen=True)
class Reading:
    """How to read a schema. Without `keep_closed`, objects take any key. `strict` is the tool's."""

    keep_closed: bool
    strict: bool


@dataclass(frozen=True, slots=True)
class _Negation:
    """A keyword of `_NEGATING`, and whether its subschemas were loosened or hold references."""

    node: Node
    keyword: str
    loosened: bool
    refers: bool


def normalise(schema: Json, reading: Reading) -> tuple[Node, dict[str, Node]]:
    """The root and its definitions. Raises `OverLimit` for a schema that is too much work."""
    return _Normaliser(schema, reading).run()


class _Normaliser:
    def __init__(self, root: Json, reading: Reading) -> None:
        self._root, self._reading = root, reading
        old = _OLD_DRAFT.search(str(root.get("$schema")))
        self._old_draft = bool(old)
        self._references = References(root, "id" if old and old[1] <= "4" else "$id")
        self._names: dict[int, str] = {}
        self._pending: list[tuple[str, Json]] = []
        self._negations: list[_Negation] = []
        self._size = self._loosened = self._refs = 0
        self._skipped_a_subschema = False

    def run(self) -> tuple[Node, dict[str, Node]]:
        root, defs = self._node(self._root, 0), {}
        while self._pending:
            name, target = self._pending.pop()
            defs[name] = self._node(target, 0)
        for name in defs.keys() - limits.well_founded(defs):
            defs[name] = self._skip()
        self._relax_negations()
        self._relax_unevaluated(descend([root, *defs.values()]))
        return root, defs

    def _node(self, schema: Json, depth: int) -> Node:
        self._size += depth + 1
        if self._size > limits.MAX_SUBSCHEMAS or len(self._names) > limits.MAX_DEFINITIONS:
            raise limits.OverLimit
        if isinstance(schema, bool):
            return {} if schema else {"not": {}}
        if not isinstance(schema, dict) or depth > MAX_DEPTH:
            return self._skip()
        node = self._reference(schema)
        meant = self._as_its_draft_means(schema)
        asserted = assertions.evaluable(meant)
        self._loosened += len(meant.keys() & assertions.KEYWORDS) - len(asserted)
        node |= asserted | self._members(meant, depth + 1) | self._items(meant, depth + 1)
        node |= self._extra_members(meant, depth + 1) | self._dependencies(meant, depth + 1)
        self._add_applicators(meant, node, depth + 1)
        return {"anyOf": [node, {"type": ["null"]}]} if schema.get("nullable") is True else node

    def _skip(self) -> Node:
        self._loosened += 1
        self._skipped_a_subschema = True
        return {}

    def _as_its_draft_means(self, schema: Node) -> Node:
        if not self._old_draft:
            return schema
        if "$ref" in schema:  # these drafts ignore whatever stands beside it
            return {}
        self._loosened += not _AFTER_DRAFT_7.isdisjoint(schema)
        return {keyword: held for keyword, held in schema.items() if keyword not in _AFTER_DRAFT_7}

    def _reference(self, schema: Node) -> Node:
        if "$dynamicRef" in schema or "$recursiveRef" in schema:
            self._skip()
        if "$ref" not in schema:
            return {}
        target = self._references.target(schema)
        if id(target) not in self._names:
            self._names[id(target)] = f"d{len(self._names)}"
            self._pending.append((self._names[id(target)], target))
        self._refs += 1
        return {"$ref": DEFS + self._names[id(target)]}

    def _members(self, schema: Node, depth: int) -> Node:
        node: Node = {}
        properties, required = _mapping(schema, "properties"), schema.get("required")
        if "properties" in schema:
            node["properties"] = {key: self._node(sub, depth) for key, sub in properties.items()}
        if isinstance(required, list) and all(isinstance(key, str) for key in required):
            keys = dict.fromkeys(required)
            node["required"] = [key for key in keys if not self._defaulted(properties.get(key))]
            self._loosened += len(keys) - len(node["required"])
        return node

    def _defaulted(self, schema: Json) -> bool:
        """Whether a property has a default, and so may be absent although it is required.

        Under `strict: true` a null default does not count, since the rule `strict-null` writes it
        out.
        """
        for candidate in (schema, self._references.target(schema)):
            if isinstance(candidate, dict) and "default" in candidate:
                is_null = candidate["default"] is None and _nullable(candidate)
                return not (self._reading.strict and is_null)
        return False

    def _extra_members(self, schema: Node, depth: int) -> Node:
        written = _mapping(schema, "patternProperties")
        usable = {
            spelling: self._node(sub, depth)
            for pattern, sub in written.items()
            if (spelling := patterns.usable(pattern)) is not None
        }
        node: Node = {"patternProperties": usable} if usable else {}
        if len(usable) < len(written):  # any key may be one that a skipped pattern covers
            return node | {"additionalProperties": self._skip()}
        for keyword in ("additionalProperties", "unevaluatedProperties"):
            sub = schema.get(keyword)
            if sub is True or isinstance(sub, dict):
                node[keyword] = self._node(sub, depth)
            elif sub is False and self._reading.keep_closed:
                node[keyword] = False
            elif sub is False:
                self._loosened += 1
        return node

    def _dependencies(self, schema: Node, depth: int) -> Node:
        needs = {
            key: self._node({"required": sub} if isinstance(sub, list) else sub, depth)
            for keyword in ("dependencies", "dependentRequired", "dependentSchemas")
            for key, sub in _mapping(schema, keyword).items()
        }
        return {"dependentSchemas": needs} if needs else {}

    def _items(self, schema: Node, depth: int) -> Node:
        node: Node = {}
        prefix, rest = schema.get("prefixItems"), schema.get("items")
        if isinstance(rest, list):
            prefix, rest = rest, schema.get("additionalItems")
        if isinstance(prefix, list) and prefix:
            node["prefixItems"] = [self._node(sub, depth) for sub in prefix]
        if isinstance(rest, dict | bool):
            node["items"] = self._node(rest, depth)
        return node

    def _add_applicators(self, schema: Node, node: Node, depth: int) -> None:
        """These are added in place, as `_relax_negations` may have to take them out of `node`."""
        singles = ("not", "if", "then", "else", "contains", "propertyNames", "unevaluatedItems")
        for keyword in ("allOf", "anyOf", "oneOf", *singles):
            sub, loosened, refs = schema.get(keyword), self._loosened, self._refs
            if keyword in singles and isinstance(sub, dict | bool):
                node[keyword] = self._node(sub, depth)
            elif keyword not in singles and isinstance(sub, list) and sub:
                node[keyword] = [self._node(branch, depth) for branch in sub]
            if keyword in node and _NEGATING.get(keyword) in node:
                changes = self._loosened > loosened, self._refs > refs
                self._negations.append(_Negation(node, _NEGATING[keyword], *changes))

    def _relax_negations(self) -> None:
        for each in self._negations:
            if each.loosened or (each.refers and self._loosened):
                removed = each.node.pop(each.keyword)
                if each.keyword == "oneOf":
                    each.node.setdefault("allOf", []).append({"anyOf": removed})
                self._skipped_a_subschema |= each.keyword == "if"

    def _relax_unevaluated(self, nodes: list[Node]) -> None:
        """What counts as unevaluated is only known if every subschema is evaluated."""
        uses = [(node, keyword) for node in nodes for keyword in UNEVALUATED if keyword in node]
        if uses and (self._skipped_a_subschema or len(uses) > limits.MAX_UNEVALUATED):
            for node, keyword in uses:
                del node[keyword]
            self._negations = [
                _Negation(each.node, each.keyword, loosened=True, refers=False)
                for each in self._negations
                if each.keyword in each.node
            ]
            self._relax_negations()


def _nullable(schema: Node) -> bool:
    union = schema.get("anyOf")
    types = [s.get("type") for s in union if isinstance(s, dict)] if isinstance(union, list) else []
    return schema.get("nullable") is True or "null" in str([schema.get("type"), types])


def _mapping(schema: Node, keyword: str) -> Node:
    value = schema.get(keyword)
    return value if isinstance(value, dict) else {}
