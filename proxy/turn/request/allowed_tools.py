"""Which of a request's tools the model may call, and the schemas that calls are checked by."""

import hashlib
from collections.abc import Sequence

from proxy.model import Json
from proxy.model.calls import AllowedTools, DeclaredTool
from proxy.turn.known import clients
from proxy.turn.known.clients import Client
from repair import Toolset

# A model that calls a custom tool as a function puts its text under some one key.
_ONE_STRING = {
    "type": "object",
    "properties": {"input": {"type": "string"}},
    "additionalProperties": {"type": "string"},
    "minProperties": 1,
    "maxProperties": 1,
}
Allowlist = frozenset[str] | None


def allowed_tools(
    tools: Sequence[DeclaredTool], allowlist: Allowlist, known: Client | None
) -> AllowedTools:
    """Compile the tools that pass the allowlist. If the client is not `known`, its tools may show
    it."""
    client = known or clients.by_tools(tools)
    by_name = {tool.full_name: tool for tool in tools if _is_allowed(tool, allowlist)}
    functions = (_function(tool, client) for tool in by_name.values() if tool.kind != "opaque")
    definitions = repr([tool.definition for tool in by_name.values()])
    return AllowedTools(
        Toolset({"function": each} for each in functions),
        by_name,
        withheld=frozenset(tool.full_name for tool in tools) - by_name.keys(),
        has_references="'$ref'" in definitions,
        client=client.name,
        digest=hashlib.sha256(definitions.encode()).digest(),
    )


def _is_allowed(tool: DeclaredTool, allowlist: Allowlist) -> bool:
    return allowlist is None or not allowlist.isdisjoint(
        (tool.name, tool.full_name, tool.namespace)
    )


def _function(tool: DeclaredTool, client: Client) -> dict[str, Json]:
    """The tool's definition, changed to match what this client really accepts."""
    if tool.kind == "custom":
        description = (tool.definition or {}).get("description")
        return {"name": tool.full_name, "description": description, "parameters": _ONE_STRING}
    schema = tool.definition.get("parameters")
    if not isinstance(schema, dict):
        return {**tool.definition, "name": tool.full_name}
    if client.closed_schemas == "its own too" and not tool.name.startswith("mcp__"):
        schema = {key: value for key, value in schema.items() if key != "$schema"}
    if client.own_tool and client.own_tool[0] == tool.name:
        schema = schema | {"properties": {client.own_tool[1]: {}}}
    remarks = client.remarks.get(tool.name) or client.remarks.get("*")
    if remarks and schema.get("additionalProperties") is False:
        patterns: Json = {f"^(?:{'|'.join(remarks)})$": {}}
        schema = {"patternProperties": patterns, **schema}
    return {**tool.definition, "name": tool.full_name, "parameters": schema}
