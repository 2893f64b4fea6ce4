"""What a schema asks of one place in the arguments, with `$ref` and `allOf` seen through."""

from collections.abc import Callable, Iterable
from functools import cached_property

from repair.schema import limits, validators
from repair.schema.nodes import Node, descend, referenced
from repair.schema.normalise import Reading, normalise
from repair.values import Json, count_values, fold, kind_of

_ALL_KINDS = frozenset(("object", "array", "string", "number", "boolean", "null"))


class Schema:
    """One tool's parameters. A schema that is over a limit takes any arguments."""

    def __init__(self, parameters: Json, reading: Reading) -> None:
        self.strict = reading.strict
        try:
            self.node, self.defs = normalise(parameters, reading)
            checks = limits.checks_per_value(self.node, self.defs)
        except limits.OverLimit:
            self.node, self.defs, checks = {}, {}, 1
        self.validators = validators.Validators(self.node, self.defs)
        self._affordable_values = limits.MAX_CHECKS // checks
        self._shapes: dict[tuple[tuple[int, ...], frozenset[int]], Shape] = {}
        self.root = self.shape([self.node])

    def shape(self, nodes: Iterable[Node], chosen: frozenset[int] = frozenset()) -> "Shape":
        by_id = {id(node): node for node in map(self._resolved, nodes)}
        key = tuple(by_id), chosen
        if key not in self._shapes:
            self._shapes[key] = Shape(self, tuple(by_id.values()), chosen)
        return self._shapes[key]

    def accepts(self, value: Json, text: str) -> bool:
        """Whether `value`, which was read from `text`, is valid. May raise `OverLimit`."""
        if len(text) > self._affordable_values:  # a shorter text cannot hold too many
            self.check_affordable(count_values(value))
        return self.validators.fits_root(value)

    def check_affordable(self, values: int) -> None:
        if values > self._affordable_values:
            raise limits.OverLimit

    @cached_property
    def keys(self) -> frozenset[str]:
        """Every property at any depth, folded."""
        return frozenset(fold(key) for key, _ in self._properties)

    @cached_property
    def text_keys(self) -> frozenset[str]:
        """Those of `keys` that are declared as a string, or a list of them, wherever they stand."""
        others = {fold(key) for key, node in self._properties if not self.shape([node]).is_text}
        return self.keys - others

    def _resolved(self, node: Node) -> Node:
        """Places that only refer to one definition share its shape."""
        while len(node) == 1 and (target := referenced(node)):
            node = self.defs[target]
        return node

    @cached_property
    def _properties(self) -> list[tuple[str, Node]]:
        nodes = descend([self.node, *self.defs.values()])
        return [pair for node in nodes for pair in node.get("properties", {}).items()]


class Shape:
    """The nodes that all apply to one value. `chosen` names the unions already split."""

    def __init__(self, schema: Schema, nodes: tuple[Node, ...], chosen: frozenset[int]) -> None:
        self.schema, self.nodes, self.chosen = schema, nodes, chosen

    @cached_property
    def accepts(self) -> Callable[[Json], bool]:
        return self.schema.validators.check_for(self.nodes)

    def complaints(self, value: Json) -> list[str]:
        """Why a container does not fit although each value in it does. It may not say."""
        parts = self._parts + self._expand(self._conditions_met(value))
        failing = (part for part in parts if not self.schema.shape([part]).accepts(value))
        return next(filter(None, (validators.complaints(part, value) for part in failing)), [])

    def keyword(self, name: str) -> list[Json]:
        return [part[name] for part in self._parts if name in part]

    def member(self, key: str) -> "Shape | None":
        """The shape of the value under `key`, or None if the schema does not speak of it."""
        if key in self.properties:
            return self.properties[key]
        nodes = self._matching(key) or self._extras
        return self.schema.shape(nodes) if nodes else None

    def item(self, index: int) -> "Shape":
        return self._items[min(index, len(self._items) - 1)]

    def leftover(self, value: dict[str, Json]) -> list[str]:
        """The keys that the schema does not speak of."""
        return [] if self._extras else self.undeclared(value)

    def undeclared(self, value: dict[str, Json]) -> list[str]:
        """The keys of `value` that no property, pattern or schema for additional properties
        describes.

        Unlike `leftover`, this includes keys that only `additionalProperties: true` allows.
        """
        if value.keys() <= self.properties.keys() or any(self._extras):
            return []
        return [key for key in value if key not in self.properties and not self._matching(key)]

    def missing(self, value: dict[str, Json]) -> list[str]:
        return [key for key in self.required if key not in value]

    @cached_property
    def branches(self) -> tuple["Shape", ...]:
        """One shape for each branch of the first union that is not split yet."""
        if not self._unions:
            return ()
        chosen = self.chosen | {id(self._unions[0])}
        return tuple(self.schema.shape((*self.nodes, node), chosen) for node in self._unions[0])

    @cached_property
    def kinds(self) -> frozenset[str]:
        """The kinds of value that may fit. An integer is a number."""
        kinds = frozenset(map(kind_of, self.enum)) or _ALL_KINDS
        for types in self.keyword("type"):
            kinds &= {"number" if name == "integer" else name for name in types}
        for options in self._options:
            kinds &= {kind for option in options for kind in option.kinds}
        return kinds

    @cached_property
    def integer(self) -> bool:
        return any("integer" in types and "number" not in types for types in self.keyword("type"))

    @cached_property
    def is_list(self) -> bool:
        return self.kinds - {"null"} == {"array"}

    @cached_property
    def is_text(self) -> bool:
        """Whether it is a string or a list of strings, or null in their place."""
        return self._content.kinds - {"null"} == {"string"}

    @cached_property
    def enum(self) -> list[Json]:
        members: list[Json] = self.keyword("const") or next(iter(self.keyword("enum")), [])
        return members

    @cached_property
    def enum_by_lower_case(self) -> dict[str, set[str]]:
        members: dict[str, set[str]] = {}
        for member in self.enum:
            if isinstance(member, str):
                members.setdefault(member.lower(), set()).add(member)
        return members

    @cached_property
    def properties(self) -> dict[str, "Shape"]:
        nodes: dict[str, list[Node]] = {}
        for properties in self.keyword("properties"):
            for key, node in properties.items():
                nodes.setdefault(key, []).append(node)
        # Keys that only `required` or a condition names are declared too.
        conditions = [node for word in ("if", "then", "else") for node in self.keyword(word)]
        conditions += [node for each in self.keyword("dependentSchemas") for node in each.values()]
        for part in self._parts + self._expand(conditions):
            for key in (*part.get("properties", ()), *part.get("required", ())):
                nodes.setdefault(key, self._extras)
        return {key: self.schema.shape(found) for key, found in nodes.items()}

    @cached_property
    def declared(self) -> frozenset[str]:
        """The properties of this shape and of all its branches."""
        in_branches = (option.declared for options in self._options for option in options)
        return frozenset(self.properties).union(*in_branches)

    @cached_property
    def declared_folded(self) -> frozenset[str]:
        return frozenset(map(fold, self.declared))

    @cached_property
    def nests(self) -> dict[str, "Shape"]:
        """For each property that holds an object with properties, or a list of them, its shape."""
        inner = {key: shape._content for key, shape in self.properties.items()}
        return {key: shape for key, shape in inner.items() if shape.declared}

    @cached_property
    def folded(self) -> dict[str, list[str]]:
        folded: dict[str, list[str]] = {}
        for key in self.properties:
            folded.setdefault(fold(key), []).append(key)
        return folded

    @cached_property
    def required(self) -> dict[str, None]:
        return dict.fromkeys(key for keys in self.keyword("required") for key in keys)

    @cached_property
    def closed(self) -> bool:
        return any(limit is False for limit in self._limits)

    @cached_property
    def _content(self) -> "Shape":
        """The shape of a list's items, or else this one, in either case without a null branch."""
        return self._not_null.item(0)._not_null if self.is_list else self._not_null

    @cached_property
    def _not_null(self) -> "Shape":
        others = [branch for branch in self.branches if branch.kinds != {"null"}]
        return others[0] if len(others) == 1 else self

    @cached_property
    def _unions(self) -> list[list[Node]]:
        unions = self.keyword("anyOf") + self.keyword("oneOf")
        return [union for union in unions if id(union) not in self.chosen]

    @cached_property
    def _options(self) -> list[list["Shape"]]:
        """The branches of each union, without the rest of this shape.

        Their number is the sum over the unions, whereas splitting by `branches` gives the product.
        """
        return [[self.schema.shape([node]) for node in union] for union in self._unions]

    @cached_property
    def _limits(self) -> list[Json]:
        return self.keyword("additionalProperties") + self.keyword("unevaluatedProperties")

    @cached_property
    def _extras(self) -> list[Node]:
        return [limit for limit in self._limits if limit is not False]

    @cached_property
    def _patterns(self) -> list[tuple[Callable[[str], bool], Node]]:
        pairs = (pair for each in self.keyword("patternProperties") for pair in each.items())
        return [(validators.matcher(pattern), node) for pattern, node in pairs]

    def _matching(self, key: str) -> list[Node]:
        return [node for matches, node in self._patterns if matches(key)]

    @cached_property
    def _items(self) -> list["Shape"]:
        """A shape for each leading position, then one for all the rest."""
        rows = [[*part.get("prefixItems", ()), part.get("items")] for part in self._parts] or [[{}]]
        columns = (
            (row[min(index, len(row) - 1)] for row in rows) for index in range(max(map(len, rows)))
        )
        return [self.schema.shape(filter(None, column)) for column in columns]

    def _conditions_met(self, value: Json) -> list[Node]:
        """The subschemas that apply only because `value` is what it is."""
        nodes = []
        for part in self._parts:
            if "if" in part:
                holds = self.schema.shape([part["if"]]).accepts(value)
                nodes.append(part.get("then" if holds else "else"))
            if isinstance(value, dict):
                nodes += [n for key, n in part.get("dependentSchemas", {}).items() if key in value]
        return list(filter(None, nodes))

    @cached_property
    def _parts(self) -> list[Node]:
        return self._expand(self.nodes)

    def _expand(self, nodes: Iterable[Node]) -> list[Node]:
        """`nodes`, and all that their `allOf` and `$ref` bring in, each once."""
        parts: dict[int, Node] = {}
        queue = list(nodes)
        for node in queue:
            if id(node) not in parts:
                parts[id(node)] = node
                queue += node.get("allOf", ())
                if target := referenced(node):
                    queue.append(self.schema.defs[target])
        return list(parts.values())
