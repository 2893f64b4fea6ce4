"""One declared tool."""

from repair.posture import Posture
from repair.schema.normalise import Reading
from repair.schema.shape import Schema
from repair.values import Json


class Tool:
    def __init__(self, function: dict[str, Json]) -> None:
        self.definition = function
        self.name: str = function["name"]
        parameters = function.get("parameters")
        self.parameters: dict[str, Json] = parameters if isinstance(parameters, dict) else {}
        self._strict = function.get("strict") is True
        # Generators such as Zod write `additionalProperties: false` on every object, whether or not
        # the author wanted that. They can be recognised by the `$schema` key that they add.
        self._closed_by_generator = "$schema" in self.parameters and not self._strict
        self._schemas: dict[bool, Schema] = {}

    def schema(self, posture: Posture | None = None) -> Schema:
        mode = posture.unknown_keys if posture else "auto"
        keep_closed = not self._closed_by_generator if mode == "auto" else mode != "allow"
        if keep_closed not in self._schemas:
            self._schemas[keep_closed] = Schema(self.parameters, Reading(keep_closed, self._strict))
        return self._schemas[keep_closed]
