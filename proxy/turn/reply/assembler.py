"""Assembling calls from streamed pieces, whatever a server does to indexes, ids and names."""

import re
from dataclasses import dataclass, field

from msgspec.structs import replace

from proxy.model import rules
from proxy.model.calls import ToolCall
from proxy.model.events import CallDelta, Finish
from repair.internal import RULES, Rule, strict_object

_SPACE = re.compile(r"\s+")


@dataclass(slots=True)
class _Partial:
    """A call whose pieces are still coming. `call.arguments` is used only if no piece has come."""

    call: ToolCall
    pieces: list[str] = field(default_factory=list)

    def is_complete(self) -> bool:
        closes = bool(self.pieces) and self.pieces[-1].rstrip()[-1:] in ("}", "")
        return closes and strict_object("".join(self.pieces)) is not None


class Assembler:
    def __init__(self) -> None:
        self._partials: list[_Partial] = []
        self._by_index: dict[int, _Partial] = {}
        self._misnumbered = False

    def __len__(self) -> int:
        return len(self._partials)

    def state(self, index: int, call: ToolCall) -> None:
        """Take a call with a reliable index. If that index is known, this replaces what it had."""
        if index not in self._by_index:
            self._open(index, call)
            return
        partial = self._by_index[index]
        if call.arguments:
            partial.pieces.clear()
        arguments = call.arguments or partial.call.arguments
        partial.call = replace(call, arguments=arguments, source=call.source or partial.call.source)

    def add(self, delta: CallDelta) -> None:
        partial = self._continued(delta)
        if partial is None or _opens_another(partial, delta, self._is_new(delta.index)):
            self._misnumbered |= delta.index != len(self._partials)
            partial = self._open(delta.index, ToolCall("", "", "", source={}))
        if delta.id or delta.name or delta.source or delta.sent_as_object or delta.kind == "custom":
            partial.call = _updated(partial.call, delta)
        partial.pieces += filter(None, delta.pieces)

    def calls(self, finish: Finish | None) -> tuple[tuple[ToolCall, ...], list[Rule]]:
        """The calls, and the faults in how they were sent."""
        calls, fixes = [], [rules.CALL_ENVELOPE] if self._misnumbered else []
        for partial in self._partials:
            if partial.call.sent_as_object:
                fixes.append(RULES["object-arguments"])
            if not partial.pieces:
                calls.append(partial.call)
                continue
            text = "".join(partial.pieces)
            stopped = finish in (Finish.STOP, Finish.CALLS) and partial.call.kind == "function"
            if stopped and strict_object(text) is None and (again := _snapshot(partial.pieces)):
                text = again
                fixes.append(rules.RESENT_ARGUMENTS)
            if not text.isascii():  # a surrogate pair may have been split between two events
                text = text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
            calls.append(replace(partial.call, arguments=text))
        return tuple(calls), fixes

    def _is_new(self, index: int | None) -> bool:
        return index is not None and index not in self._by_index

    def _continued(self, delta: CallDelta) -> _Partial | None:
        """The call that `delta` may belong to: the one at its index, with its id, or else the
        latest."""
        partial = None if delta.index is None else self._by_index.get(delta.index)
        if partial and not _has_another_id(partial, delta):
            return partial
        same_id = (
            each for each in reversed(self._partials) if delta.id and each.call.id == delta.id
        )
        return next(same_id, partial) or (self._partials[-1] if self._partials else None)

    def _open(self, index: int | None, call: ToolCall) -> _Partial:
        self._partials.append(partial := _Partial(call))
        if index is not None:
            self._by_index[index] = partial
        return partial


def _has_another_id(partial: _Partial, delta: CallDelta) -> bool:
    return bool(delta.id) and partial.call.id not in ("", delta.id)


def _opens_another(partial: _Partial, delta: CallDelta, has_new_index: bool) -> bool:
    has_new_id = _has_another_id(partial, delta)
    if not delta.name:
        # A delta with no name may open a call whose name follows. But arguments that come while the
        # last call is unfinished belong to that call, whatever their id.
        return has_new_id and (partial.is_complete() or (has_new_index and not any(delta.pieces)))
    if has_new_index or has_new_id:
        return True
    # A delta that repeats the name is joined on. If it brings a second object, the cascade splits
    # the two.
    return partial.call.name not in ("", delta.name) and partial.is_complete()


def _updated(call: ToolCall, delta: CallDelta) -> ToolCall:
    """Add a delta's id, name and fields to the call.

    A repeated name is ignored, a longer one replaces it, and pieces of a name are joined.
    """
    return replace(
        call,
        id=call.id or delta.id,
        name=delta.name if delta.name.startswith(call.name) else call.name + delta.name,
        kind="custom" if delta.kind == "custom" else call.kind,
        source=(call.source or {}) | (delta.source or {}),
        sent_as_object=call.sent_as_object or delta.sent_as_object,
    )


def _snapshot(pieces: list[str]) -> str | None:
    """The last copy of the arguments, from a server that sends them again from the start.

    None unless the pieces did begin again, and that last copy is a whole object.
    """
    bare = [_SPACE.sub("", piece) for piece in pieces]
    start, size = 0, 0
    for index, piece in enumerate(bare):
        if size and piece.startswith("{") and len(piece) >= size:
            before = "".join(bare[start:index])
            if piece.startswith((before, before.rstrip("}") + ",")):
                start, size = index, 0
        size += len(piece)
    text = "".join(pieces[start:])
    return text if start and strict_object(text) is not None else None
