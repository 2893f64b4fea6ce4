"""Tools, and calls to them."""

import secrets
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from proxy.model import Json
from repair import Toolset

# A `custom` tool takes free text. An `opaque` one has no schema that we could check.
ToolKind = Literal["function", "custom", "opaque"]
_DECLARING_KEYS = ("properties", "additionalProperties", "$ref", "allOf", "anyOf", "oneOf")


class DeclaredTool(Struct, frozen=True):
    """A tool in a request. `definition` has the form of an OpenAI function, whatever the
    protocol."""

    name: str
    kind: ToolKind = "function"
    definition: Json = None
    namespace: str = ""

    @property
    def full_name(self) -> str:
        return full_name(self.namespace, self.name)


class AllowedTools(Struct, frozen=True):
    """The tools that the model may call, by their full names, and those that it may not."""

    toolset: Toolset
    tools: Mapping[str, DeclaredTool]
    withheld: frozenset[str] = frozenset()
    has_references: bool = False  # some schema may have a `$ref`
    client: str = "unknown"  # the client whose schemas these are
    digest: bytes = b""  # of the definitions


class ToolCall(Struct, frozen=True):
    """One call. `source` is the backend's own object for it, so that fields we do not know
    survive."""

    id: str
    name: str
    arguments: str
    kind: ToolKind = "function"
    namespace: str = ""
    source: Json = None
    sent_as_object: bool = False  # in a protocol that wants the arguments as a string
    is_unwritten: bool = False  # its `{}` is the protocol's default, and not the model's

    @property
    def full_name(self) -> str:
        return full_name(self.namespace, self.name)


def full_name(namespace: str, name: str) -> str:
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def takes_no_arguments(tool: DeclaredTool | None) -> bool:
    if tool is None or tool.kind != "function":
        return False
    schema = tool.definition.get("parameters")
    return not isinstance(schema, dict) or not any(map(schema.get, _DECLARING_KEYS))


def new_id() -> str:
    """A new id for a call. It has nine letters and digits, as Mistral's templates demand."""
    return secrets.token_hex(5)[:9]
