"""Whether a value fits a node."""

import json
import re
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from itertools import islice

from jsonschema_rs import Draft202012Validator

from repair.schema.nodes import IN_PLACE, INSIDE, UNEVALUATED, Node, descend, with_children
from repair.values import Json

_SURROGATE = re.compile("[\ud800-\udfff]")
# The keywords under which objects may be closed. The four that are left out only test a value, so
# closing an object there would do more than reject unknown keys.
_CLOSABLE = (IN_PLACE | INSIDE) - {"not", "if", "contains", "propertyNames"}
_DEEP = IN_PLACE | {"$ref", *UNEVALUATED}


class Validators:
    """The validators of one schema. Each is compiled when it is first needed."""

    def __init__(self, root: Node, defs: dict[str, Node]) -> None:
        self._root, self._defs = root, defs

    def fits_root(self, value: Json) -> bool:
        return _is_valid(self._whole, value)

    def fits_closed(self, value: Json) -> bool:
        """Whether `value` is valid even with every object closed: it has no key to rename."""
        return _is_valid(self._whole_closed, value)

    def check_for(self, nodes: Iterable[Node]) -> Callable[[Json], bool]:
        """A function that tells whether a value fits all of `nodes`."""
        validator, names = self._by_node, [str(id(node)) for node in nodes]
        return lambda value: _is_valid(validator, dict.fromkeys(names, value))

    @cached_property
    def _whole(self) -> Draft202012Validator:
        return _compile({**self._root, "$defs": self._defs})

    @cached_property
    def _whole_closed(self) -> Draft202012Validator:
        defs = {name: _closed(node) for name, node in self._defs.items()}
        return _compile({**_closed(self._root), "$defs": defs})

    @cached_property
    def _by_node(self) -> Draft202012Validator:
        """One validator that has every node of the schema as a property, named by the node's
        identity.

        A validator for each node would compile all the definitions again each time.
        """
        nodes = descend([self._root, *self._defs.values()])
        return _compile({"properties": {str(id(n)): n for n in nodes}, "$defs": self._defs})


def matcher(pattern: str) -> Callable[[str], bool]:
    return partial(_is_valid, _compile({"pattern": pattern}))


def complaints(node: Node, value: Json) -> list[str]:
    """The validator's messages about `node`'s own keywords and those of its direct children.

    Unions and references are left out, since listing the errors under them takes exponential time.
    """
    own = _without(node, _DEEP)
    shallow = with_children(own, lambda child: _without(child, _DEEP | INSIDE), INSIDE)
    errors = _compile(shallow).iter_errors(_without_surrogates(value))
    return [error.message for error in islice(errors, 3)]


def _without(node: Node, keywords: frozenset[str]) -> Node:
    return {keyword: held for keyword, held in node.items() if keyword not in keywords}


def _compile(node: Node) -> Draft202012Validator:
    try:
        return Draft202012Validator(node, validate_formats=False, offline=True)
    except (ValueError, RecursionError):
        return Draft202012Validator({})


def _is_valid(validator: Draft202012Validator, value: Json) -> bool:
    try:
        return validator.is_valid(value)
    except UnicodeError:
        return validator.is_valid(_without_surrogates(value))


def _closed(node: Node) -> Node:
    copy = with_children(node, _closed, _CLOSABLE)
    if "properties" in node and not node.get("additionalProperties"):
        copy["additionalProperties"] = False
    return copy


def _without_surrogates(value: Json) -> Json:
    """The validator raises on lone surrogates, so it judges a copy with U+FFFD in their place."""
    text = json.dumps(value, ensure_ascii=False, default=float)
    return json.loads(_SURROGATE.sub("\ufffd", text)) if _SURROGATE.search(text) else value
