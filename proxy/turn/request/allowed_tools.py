"""A request's tools, compiled once for all the requests that repeat them."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence

from msgspec import Raw

from proxy.model.calls import AllowedTools, DeclaredTool
from proxy.turn.known.clients import Client
from repair import Toolset
from repair.internal import Json

# Compiled schemas take some tens of times the room of their text.
_MAX_ENTRIES = 64
_MAX_BYTES = 1 << 20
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
    tools: Sequence[DeclaredTool], allowlist: Allowlist, client: Client
) -> AllowedTools:
    by_name = {tool.full_name: tool for tool in tools if _is_allowed(tool, allowlist)}
    functions = (_function(tool, client) for tool in by_name.values() if tool.kind != "opaque")
    withheld = frozenset(tool.full_name for tool in tools) - by_name.keys()
    has_references = any("'$ref'" in str(tool.definition) for tool in by_name.values())
    return AllowedTools(
        Toolset({"function": each} for each in functions), by_name, withheld, has_references
    )


def _is_allowed(tool: DeclaredTool, allowlist: Allowlist) -> bool:
    return allowlist is None or not allowlist.isdisjoint(
        (tool.name, tool.full_name, tool.namespace)
    )


def _function(tool: DeclaredTool, client: Client) -> dict[str, Json]:
    """The definition by which this client really takes a call."""
    if tool.kind == "custom":
        return {"name": tool.full_name, "parameters": _ONE_STRING}
    schema = tool.definition.get("parameters")
    if not isinstance(schema, dict):
        return {**tool.definition, "name": tool.full_name}
    if client.closed_schemas == "its own too" and not tool.name.startswith("mcp__"):
        schema = {key: value for key, value in schema.items() if key != "$schema"}
    remarks = client.remarks.get(tool.name) or client.remarks.get("*")
    if remarks and schema.get("additionalProperties") is False:
        patterns: Json = {f"^(?:{'|'.join(remarks)})$": {}}
        schema = {"patternProperties": patterns, **schema}
    return {**tool.definition, "name": tool.full_name, "parameters": schema}


class AllowedToolsCache:
    """A cache, by the text of the tools and by `circumstances`: all else that an offer rests on."""

    def __init__(self) -> None:
        self._cache: OrderedDict[tuple[bytes, Hashable], AllowedTools] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()
        self._latest: tuple[Raw, Hashable, AllowedTools] | None = None

    def get(
        self, text: Raw, circumstances: Hashable, build: Callable[[], AllowedTools]
    ) -> AllowedTools:
        latest = self._latest
        # Comparing the text is far cheaper than hashing it.
        if latest and latest[0] == text and latest[1] == circumstances:
            return latest[2]
        allowed = self._cached((bytes(text), circumstances), build)
        self._latest = text.copy(), circumstances, allowed
        return allowed

    def _cached(
        self, key: tuple[bytes, Hashable], build: Callable[[], AllowedTools]
    ) -> AllowedTools:
        with self._lock:
            if key in self._cache:
                self._cache.move_to_end(key)
                return self._cache[key]
        allowed = build()
        with self._lock:
            self._bytes += 0 if key in self._cache else len(key[0])
            self._cache[key] = allowed
            while self._is_over_its_bounds():
                (text, _), _ = self._cache.popitem(last=False)
                self._bytes -= len(text)
        return allowed

    def _is_over_its_bounds(self) -> bool:
        entries = len(self._cache)
        return entries > _MAX_ENTRIES or (self._bytes > _MAX_BYTES and entries > 1)
