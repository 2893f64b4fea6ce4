"""Assembling calls from streamed pieces, whatever a server does to indexes, ids and names."""

import re
from dataclasses import dataclass, field

from proxy.rawjson import is_object
from proxy.reply import Reply, WireCall
from repair.values import Json

_SPACE = re.compile(r"\s+")


@dataclass(slots=True)
class Draft:
    call: WireCall
    fragments: list[str] = field(default_factory=list)

    def is_complete(self) -> bool:
        closes = bool(self.fragments) and self.fragments[-1].rstrip()[-1:] in ("}", "")
        return closes and is_object("".join(self.fragments))


class Assembler:
    def __init__(self, reply: Reply) -> None:
        self.reply = reply
        self.drafts: list[Draft] = []
        self._by_index: dict[int, Draft] = {}

    def add(self, index: Json, call_id: str, name: str, fragment: str) -> Draft:
        index = index if type(index) is int else None
        same_id = (d for d in reversed(self.drafts) if call_id and d.call.id == call_id)
        draft = self._by_index.get(index) if index is not None else None
        new_index = draft is None and index is not None
        if draft is None or (call_id and draft.call.id not in ("", call_id)):
            draft = next(same_id, draft) or (self.drafts[-1] if self.drafts else None)
        if draft is None or _opens(draft, new_index, call_id, name, fragment):
            if index != len(self.drafts):
                self.reply.fixes["call-envelope"] = None
            draft = Draft(WireCall("", "", ""))
            self.drafts.append(draft)
            if index is not None:
                self._by_index[index] = draft
        call = draft.call
        call.id = call.id or call_id
        call.name = name if name.startswith(call.name) else call.name + name
        if fragment:
            draft.fragments.append(fragment)
        return draft

    def collect(self) -> None:
        for draft in self.drafts:
            text = "".join(draft.fragments)
            stopped = self.reply.finish in ("stop", "tool_calls")
            if stopped and not is_object(text) and (snapshot := _snapshot(draft.fragments)):
                text = snapshot
                self.reply.fixes["resent-arguments"] = None
            if not text.isascii():  # a surrogate pair may have been split between two events
                text = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
            draft.call.arguments = text
            self.reply.calls.append(draft.call)


def _opens(draft: Draft, new_index: bool, call_id: str, name: str, fragment: str) -> bool:
    new_id = bool(call_id) and draft.call.id not in ("", call_id)
    if not name:
        # The name may follow, but a piece of an unfinished call is not the start of another.
        return new_id and (draft.is_complete() or (new_index and not fragment))
    if new_index or new_id:
        return True
    # Under the same name, the cascade tells a repeat from a second object.
    another_name = draft.call.name not in ("", name)
    return another_name and draft.is_complete()


def _snapshot(fragments: list[str]) -> str | None:
    """The arguments, if the pieces began again from the start and the last run is whole."""
    pieces = [_SPACE.sub("", fragment) for fragment in fragments]
    start, size = 0, 0
    for index, piece in enumerate(pieces):
        if size and piece.startswith("{") and len(piece) >= size:
            before = "".join(pieces[start:index])
            if piece.startswith((before, before.rstrip("}") + ",")):
                start, size = index, 0
        size += len(piece)
    text = "".join(fragments[start:])
    return text if start and is_object(text) else None
