"""Step 1: from whatever stands for the arguments to one object for each call."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from repair.coaching import quoted
from repair.outcome import Ending, Refusal
from repair.reading.document import Document, read
from repair.rules.rename import is_known
from repair.schema.shape import Schema
from repair.values import Json, Sources, fold, kind_of

NAME_KEYS = ("name", "tool", "tool_name", "tool_call", "function")
ARGUMENT_KEYS = ("arguments", "parameters", "params", "args", "input")
_MAX_LAYERS = 6


@dataclass
class Parser:
    """`names_tool` tells whether a name stands for the tool that was called."""

    schema: Schema
    names_tool: Callable[[str], bool]
    ending: Ending
    sources: Sources
    rules: dict[str, None]

    def objects(self, arguments: Json) -> list[dict[str, Json]]:
        if isinstance(arguments, Document):
            if arguments.refusal:
                raise arguments.refusal
            self.rules |= arguments.rules
            values = arguments.values
        else:
            values = self._read(self._text(arguments))
        objects = [each for value in values for each in self._peel(value, _MAX_LAYERS)]
        if len(objects) > 1:
            self.rules["glued-calls"] = None
        return objects

    def _text(self, arguments: Json) -> str:
        if arguments is None or isinstance(arguments, str):
            return arguments or ""
        self.rules["object-arguments"] = None
        try:
            return json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
        except (TypeError, ValueError, RecursionError):
            raise Refusal("syntax", "the arguments are not JSON") from None

    def _read(self, text: str) -> list[Json]:
        if not text.strip():
            return [None]
        document = read(
            text, self.sources, lambda key: is_known(key, self.schema.keys), self.ending
        )
        self.rules |= document.rules
        return document.values

    def _peel(self, value: Json, layers: int) -> list[dict[str, Json]]:
        if value is None:
            if self.ending != "stop":
                raise Refusal("cut-off", "the output ended before the arguments began")
            self.rules["empty-arguments"] = None
            return [{}]
        if layers and (layer := self._layer(value)):
            self.rules[layer[0]] = None
            return [each for inner in layer[1] for each in self._peel(inner, layers - 1)]
        if not isinstance(value, dict):
            text = f"the arguments must be one JSON object, not a bare {kind_of(value)}"
            raise Refusal("not-an-object", text)
        return [value]

    def _layer(self, value: Json) -> tuple[str, list[Json]] | None:
        """The rule that removes the outermost layer, and what is inside it."""
        if isinstance(value, str) and _holds_json(value):
            return "stringified-arguments", self._read(value)
        if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
            return "wrapper", value
        if not isinstance(value, dict):
            return None
        if sentinels := value.keys() & {"__parseError", "__rawJson"} - self.schema.root.declared:
            raw = value.get("__rawJson")
            if len(value) > len(sentinels) or not isinstance(raw, str) or not raw.strip():
                raise Refusal("syntax", "the arguments were not valid JSON")
            return "parse-sentinel", self._read(raw)
        key = self._wrapper_key(value)
        return None if key is None else ("wrapper", [value[key]])

    def _wrapper_key(self, value: dict[str, Json]) -> str | None:
        root = self.schema.root
        if not 0 < len(value) <= 4:
            return None
        names = {k: v for k, v in value.items() if k in NAME_KEYS and isinstance(v, str)}
        rest = [k for k in value if k not in names and (k, value[k]) != ("type", "function")]
        if names and "id" in rest and "id" not in root.declared:  # the whole call, id and all
            rest.remove("id")
        if len(rest) != 1 or rest[0] in root.declared or fold(rest[0]) in root.folded:
            return None
        key, inner = rest[0], value[rest[0]]
        if not (key in ARGUMENT_KEYS or key == "function" or self.names_tool(key)):
            return None
        if not (isinstance(inner, dict) or (isinstance(inner, str) and inner.lstrip()[:1] == "{")):
            return None
        if root.accepts(value) and (
            root.member(key) or (inner not in ({}, "{}") and not root.declared)
        ):
            return None  # a tool that takes any keys may well take this one
        if others := {k: name for k, name in names.items() if not self.names_tool(name)}:
            if others.keys() <= root.declared:
                return None
            other = quoted(next(iter(others.values())))
            raise Refusal("ambiguous", f"the arguments hold a call to another tool, {other}")
        return key


def _holds_json(text: str) -> bool:
    text = text.strip()
    return text in ("", "null") or text.startswith(("{", "[", '"', "```"))
