"""A request's tools, compiled once for all the requests that repeat them."""

import threading
from collections import OrderedDict
from dataclasses import dataclass

from proxy import rawjson
from proxy.protocols.base import Request
from repair import Toolset

# Compiled schemas take some tens of times the room of their text.
_MAX_ENTRIES = 64
_MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Offer:
    """The tools that the model may call."""

    toolset: Toolset
    opaque: frozenset[str]  # custom and server-side tools
    allowed: list[int] | None  # their places in the request, if the allowlist removed any


class Offers:
    def __init__(self) -> None:
        self._cache: OrderedDict[tuple[str, bytes, frozenset[str] | None], Offer | None]
        self._cache, self._bytes, self._lock = OrderedDict(), 0, threading.Lock()
        self._latest: tuple[object, Offer | None] = None, None

    def of(self, request: Request, allowlist: frozenset[str] | None) -> Offer | None:
        """None if there is nothing to check calls against: no tools, or odd ones."""
        asked, latest = (request.name, allowlist, request.tools), self._latest
        if latest[0] == asked:  # comparing the text is far cheaper than hashing it
            return latest[1]
        offer = self._cached(request, allowlist)
        self._latest = (request.name, allowlist, request.tools.copy()), offer
        return offer

    def _cached(self, request: Request, allowlist: frozenset[str] | None) -> Offer | None:
        key = request.name, bytes(request.tools), allowlist
        with self._lock:
            if key in self._cache:
                self._cache.move_to_end(key)
                return self._cache[key]
        offer = _compile(request, allowlist)
        with self._lock:
            self._bytes += 0 if key in self._cache else len(key[1])
            self._cache[key] = offer
            while len(self._cache) > _MAX_ENTRIES or (
                self._bytes > _MAX_BYTES and len(self._cache) > 1
            ):
                self._bytes -= len(self._cache.popitem(last=False)[0][1])
        return offer


def _compile(request: Request, allowlist: frozenset[str] | None) -> Offer | None:
    try:
        tools = list.copy(rawjson.loads(request.tools))
        names = [request.tool_name(tool) for tool in tools]
        kept = [i for i, name in enumerate(names) if allowlist is None or name in allowlist]
        functions = {index: request.function(tools[index]) for index in kept}
        toolset = Toolset({"function": each} for each in functions.values() if each is not None)
        others = [tools[index] for index, function in functions.items() if function is None]
        others += [inner for tool in others for inner in tool.get("tools") or ()]
        opaque = frozenset(filter(None, map(request.tool_name, others)))
    except rawjson.UNREADABLE:
        return None
    allowed = kept if len(kept) < len(tools) else None
    return Offer(toolset, opaque, allowed) if toolset.by_name or allowed is not None else None
