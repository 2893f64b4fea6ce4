"""Following a `$ref` within one schema, however malformed the rest of it is. Nothing is fetched."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote, urljoin

from repair.values import Json

_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")


@dataclass
class _Index:
    """The base URI of each subschema, by its identity, and the subschemas that have a URI."""

    bases: dict[int, str] = field(default_factory=dict)
    by_uri: dict[str, Json] = field(default_factory=dict)


class References:
    """`id_keyword` is how the schema's draft spells `$id`."""

    def __init__(self, root: Json, id_keyword: str) -> None:
        self._root, self._id_keyword = root, id_keyword

    def target(self, schema: Json) -> Json:
        """What the `$ref` in `schema` points to, or None."""
        ref = schema.get("$ref") if isinstance(schema, dict) else None
        if not isinstance(ref, str):
            return None
        address, _, fragment = ref.partition("#")
        uri = _join(self._index.bases[id(schema)], address)
        if fragment and not fragment.startswith("/"):
            return self._index.by_uri.get(f"{uri}#{fragment}")
        found = follow_pointer(self._index.by_uri.get(uri), fragment)
        # Generators that give subschemas an `$id` often go on pointing into the root.
        return follow_pointer(self._root, fragment) if found is None and not address else found

    @cached_property
    def _index(self) -> _Index:
        index = _Index(by_uri={"": self._root})
        stack = [(self._root, "")]
        while stack:
            value, base = stack.pop()
            if isinstance(value, list):
                stack += [(item, base) for item in value]
            elif isinstance(value, dict) and id(value) not in index.bases:
                base, uris = self._names(value, base)
                index.bases[id(value)] = base
                for uri in uris:
                    index.by_uri.setdefault(uri, value)
                stack += [(item, base) for item in value.values()]
        return index

    def _names(self, schema: dict[str, Json], base: str) -> tuple[str, list[str]]:
        """The base URI inside `schema`, and the URIs that it goes by."""
        own = schema.get(self._id_keyword)
        address, _, old_anchor = own.partition("#") if isinstance(own, str) else ("", "", "")
        base = _join(base, address)
        anchors = (old_anchor, schema.get("$anchor"), schema.get("$dynamicAnchor"))
        uris = [f"{base}#{anchor}" for anchor in anchors if anchor and isinstance(anchor, str)]
        return base, [*uris, base] if address else uris


def _join(base: str, address: str) -> str:
    try:
        return urljoin(base, address)
    except ValueError:
        return address


def follow_pointer(value: Json, pointer: str) -> Json:
    for token in unquote(pointer).split("/")[1:]:
        if isinstance(value, dict):
            value = value.get(token.replace("~1", "/").replace("~0", "~"))
        elif isinstance(value, list) and _INDEX.fullmatch(token) and int(token) < len(value):
            value = value[int(token)]
        else:
            return None
    return value
