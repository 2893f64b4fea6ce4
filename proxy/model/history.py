"""A request's history as plain parts, so that one mend serves every protocol.

A part keeps the entry that it came from, so that fields we do not know survive.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from proxy.model import Json
from proxy.model.calls import ToolCall


class Said(Struct, frozen=True):
    """A message without calls. Its content is a string, a list of parts, or None."""

    role: str
    content: Json
    source: Json = None


class Result(Struct, frozen=True):
    call_id: Json
    content: Json
    source: Json


class CallTurn(Struct, frozen=True):
    """The model's turn with calls, whose `source` is their wire form, and the results for them."""

    said: Said
    calls: tuple[ToolCall, ...]
    results: tuple[Result, ...] = ()


class Kept(Struct, frozen=True):
    """An entry that no mend touches, such as a reasoning item."""

    source: Json


Part: TypeAlias = Said | CallTurn | Kept


class HistoryFormat(ABC):
    """Reads one protocol's history as parts, and writes parts back.

    A system prompt that has a field of its own is read as the first part.
    """

    key: ClassVar[str] = "messages"
    system_key: ClassVar[str] = ""
    call_id_key: ClassVar[str] = "id"
    result_id_key: ClassVar[str] = "tool_call_id"

    def read(self, entries: Sequence[Json], system: Json = None) -> list[Part]:
        parts: list[Part] = [Said("system", system)] if system else []
        for entry in entries:
            for piece in self._pieces(entry):
                parts[-1:] = self._joined(parts[-1], piece) if parts else [_alone(piece)]
        return parts

    def write(self, parts: Sequence[Part]) -> dict[str, Json]:
        """The request's fields for these parts."""
        fields = {}
        first = parts[0] if parts else None
        is_prompt = isinstance(first, Said) and first.role == "system" and first.source is None
        if self.system_key and is_prompt and isinstance(first, Said):
            fields[self.system_key], parts = first.content, parts[1:]
        return fields | {self.key: self._entries(parts)}

    def content(self, role: str, *contents: Json) -> Json:
        """One content from several. It stays a string unless one of them is a list."""
        present = [content for content in contents if content]
        if all(isinstance(content, str) for content in present):
            return "\n\n".join(present)
        lists = (c if isinstance(c, list) else [self._text_part(role, c)] for c in present)
        return [part for parts in lists for part in parts]

    def _joined(self, last: Part, piece: Part | Result) -> list[Part]:
        if isinstance(last, CallTurn) and isinstance(piece, Result):
            return [replace(last, results=(*last.results, piece))]
        return [last, _alone(piece)]

    def _text_part(self, role: str, text: str) -> Json:
        return {"type": "text", "text": text}

    @abstractmethod
    def mended_call(self, source: Json, mend: Callable[[str], str]) -> Json:
        """An earlier call's wire form. If its arguments are no object, `mend` makes them one."""

    @abstractmethod
    def _pieces(self, entry: Json) -> list[Part | Result]:
        """What one entry holds."""

    @abstractmethod
    def _entries(self, parts: Sequence[Part]) -> list[Json]: ...


def _alone(piece: Part | Result) -> Part:
    """A piece as a part of its own.

    A result may have no call before it: with `previous_response_id`, that call is on the server.
    """
    return CallTurn(Said("assistant", ""), (), (piece,)) if isinstance(piece, Result) else piece


def entry_of(said: Said) -> dict[str, Json]:
    """The wire entry for `said`. One that came without content gets no null for it."""
    entry = {**(said.source or {}), "role": said.role}
    return entry if said.content is None else entry | {"content": said.content}
