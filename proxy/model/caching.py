"""A cache for what is worked out from a request's tools, which agents resend in every turn."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from cachetools import LRUCache
from msgspec import Raw

T = TypeVar("T")
# The bounds count the text alone. Compiled schemas take some tens of times its room.
_MAX_ENTRIES = 64
_MAX_BYTES = 1 << 20


class _Entry(NamedTuple, Generic[T]):
    text: Raw
    circumstances: Hashable
    value: T


class CacheByText(Generic[T]):
    """The key is a JSON text, and `circumstances`: everything else that the value depends on.

    The latest entry is tried first, since comparing a long text is far cheaper than hashing it.
    """

    def __init__(self) -> None:
        self._cache: LRUCache[tuple[bytes, Hashable], _Entry[T]] = LRUCache(_MAX_BYTES, _room_for)
        self._lock = threading.Lock()
        self._latest: _Entry[T] | None = None

    def get(self, text: Raw, circumstances: Hashable, build: Callable[[], T]) -> T:
        entry = self._latest
        if not (entry and entry.text == text and entry.circumstances == circumstances):
            key = bytes(text), circumstances
            with self._lock:
                entry = self._cache.get(key)
            entry = entry or _Entry(Raw(key[0]), circumstances, build())
            with self._lock:
                self._cache[key] = self._latest = entry
        return entry.value


def _room_for(entry: _Entry[T]) -> int:
    return min(max(len(entry.text), _MAX_BYTES // _MAX_ENTRIES), _MAX_BYTES)
