"""A tool's definition in any protocol or SDK, as an OpenAI function."""

from collections.abc import Mapping
from typing import Any

from repair.values import Json

# OpenAI's; Anthropic's; MCP's; the Agents SDK's; pydantic-ai's.
_SCHEMA_KEYS = (
    "parameters",
    "input_schema",
    "inputSchema",
    "params_json_schema",
    "parameters_json_schema",
)


def function_in(tool: Any) -> dict[str, Json] | None:
    """`tool` as an OpenAI function, or None if it takes no JSON arguments.

    Raises a ValueError if `tool` is no tool's definition at all.
    """
    fields = _fields_of(tool)
    has_a_schema = not fields.keys().isdisjoint(_SCHEMA_KEYS)
    kind = fields.get("type") or "function"
    if kind != "function" and not (kind == "custom" and has_a_schema):  # as Anthropic's may say
        return None
    function = fields.get("function", fields)
    if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
        raise ValueError("has no function name")
    schema = next((function[key] for key in _SCHEMA_KEYS if function.get(key) is not None), None)
    return {**function} if schema is None else {**function, "parameters": schema}


def _fields_of(tool: Any) -> Mapping[str, Json]:
    if isinstance(tool, Mapping):
        return tool
    fields = {key: getattr(tool, key) for key in _SCHEMA_KEYS if hasattr(tool, key)}
    if fields:
        return {"name": getattr(tool, "name", None), "strict": _is_strict(tool), **fields}
    dumped: Mapping[str, Json] = {}
    if hasattr(tool, "model_dump"):  # the SDKs' types are pydantic's
        dumped = tool.model_dump(by_alias=True, exclude_none=True)
    # An object of any other kind keeps its schema where we cannot find it. Accepting it would let
    # every call pass unchecked.
    if dumped.keys().isdisjoint(("type", "function")):
        raise ValueError("is not an object that holds a tool's name and JSON schema")
    return dumped


def _is_strict(tool: Any) -> bool:
    return any(getattr(tool, key, None) is True for key in ("strict", "strict_json_schema"))
