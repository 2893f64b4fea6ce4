from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from proxy.model import Json
from proxy.model.calls import ToolCall
from proxy.model.edits import Edit
from proxy.model.events import (
    CallDelta,
    CallDone,
    CallStart,
    End,
    Event,
    Failed,
    Finish,
    Finished,
    Other,
    Output,
    Text,
    Thought,
    Tokens,
    Usage,
)
from proxy.wire import rawjson
from proxy.wire.decoder import Decoder, Piece, backend_error
from proxy.wire.responses import items
from repair.internal import Path


@dataclass
class _Place:
    """One item of the stream."""

    index: int
    type: str
    call: ToolCall | None = None
    streamed_parts: set[int] = field(default_factory=set)


class ResponsesDecoder(Decoder):
    """Every event of an item leaves here with an `output_index`, which llama.cpp does not send."""

    counter = "sequence_number"

    def __init__(self, our_edits: Sequence[Edit] = ()) -> None:
        super().__init__(our_edits)
        self._places: list[_Place] = []
        self._by_key: dict[Json, _Place] = {}  # by item id, and by the backend's index

    def _body(self, document: Json, body: bytes) -> Iterator[Event]:
        for index, item in enumerate(document["output"]):
            place = self._new_place(item["type"])
            yield from self._item(item, place, body, ("output", index))
            if item["type"] == "reasoning":
                for part in item.get("content") or item.get("summary") or ():
                    yield Thought(part.get("text") or "")
        yield from self._outcome(document)

    def _frame(self, source: Json, data: bytes, frame: bytes) -> Iterator[Event]:
        kind = source["type"]
        if kind in items.LAST_EVENTS:
            yield from self._last(source, data, frame)
        elif "response" in source:
            self.stored_as = str(source["response"].get("id") or "")
            yield Other(frame, source)
        elif (place := self._place(source)) is None:
            yield Other(frame, source)
        elif place.type in items.CALL_TYPES:
            yield from self._call_event(source, place, data)
        else:
            placed = source | {"output_index": place.index}
            if kind.startswith(("response.output_text.", "response.content_part.")):
                placed.setdefault("content_index", 0)
            yield from self._item_event(placed, place, frame)

    def _place(self, source: Json) -> _Place | None:
        """The item that an event belongs to. Text begins one if the backend announced none."""
        item = source.get("item")
        item_id = (item.get("id") or item.get("call_id")) if item else source.get("item_id")
        keys = [key for key in (item_id, source.get("output_index")) if key is not None]
        place = next((self._by_key[key] for key in keys if key in self._by_key), None)
        if item:
            is_new = source["type"].endswith(".added") and item_id not in self._by_key
            if place is None or is_new or place.type != item["type"]:
                place = self._new_place(item["type"])
        elif source["type"].startswith(("response.output_text.", "response.content_part.")):
            latest = self._places[-1] if self._places and not keys else None
            place = place or latest
            if place is None or place.type in items.CALL_TYPES:
                place = self._new_place("message")
        if place:
            self._by_key |= dict.fromkeys(keys, place)
        return place

    def _new_place(self, kind: str) -> _Place:
        self._places.append(_Place(len(self._places), kind))
        return self._places[-1]

    def _call_event(self, source: Json, place: _Place, data: bytes) -> Iterator[Event]:
        if "item" in source:
            place.call = _call(source["item"], data, ("item",))
            is_start = source["type"].endswith(".added")
            yield (CallStart if is_start else CallDone)(place.index, place.call)
        elif source["type"].endswith(".delta"):
            yield CallDelta((source["delta"],), place.index)
        elif place.call and isinstance(whole := source.get("arguments", source.get("input")), str):
            yield CallDone(place.index, replace(place.call, arguments=whole))

    def _item_event(self, source: Json, place: _Place, frame: bytes) -> Iterator[Event]:
        kind = source["type"]
        if kind == "response.output_text.delta":
            place.streamed_parts.add(source["content_index"])
            yield Text(source["delta"], frame, source)
        elif kind.startswith("response.reasoning") and kind.endswith(".delta"):
            yield Thought(source["delta"], frame, source)
        else:
            if kind == "response.output_text.done":
                yield from _unstreamed(place, source["content_index"], source.get("text"))
            elif kind == "response.output_item.done":
                yield from self._item(source["item"], place, b"", ())
            yield Other(frame, source)

    def _item(self, item: Json, place: _Place, data: bytes, path: Path) -> Iterator[Event]:
        """What a whole item holds that no delta has brought."""
        if item["type"] in items.CALL_TYPES:
            yield CallDone(place.index, _call(item, data, path))
        elif item["type"] == "message":
            for number, part in enumerate(item.get("content") or ()):
                if part["type"] == "output_text":
                    yield from _unstreamed(place, number, part["text"])
                else:
                    yield Output("content")
        elif item["type"] == "reasoning":
            self.thought_fields = item
        else:
            yield Output("server call" if item["type"].endswith("_call") else "content")

    def _last(self, source: Json, data: bytes, frame: bytes) -> Iterator[Event]:
        """The events of the last frame. Some servers send certain kinds of item only here."""
        response = source["response"]
        response.setdefault("status", source["type"].removeprefix("response."))
        streamed = {p.type for p in self._places if p.type != "message" or p.streamed_parts}
        for index, item in enumerate(response.get("output") or ()):
            if item["type"] not in streamed:
                place = self._new_place(item["type"])
                yield from self._item(item, place, data, ("response", "output", index))
                if item["type"] not in items.CALL_TYPES:
                    done = {"type": "response.output_item.done", "output_index": place.index}
                    yield Other(b"", done | {"item": item})
        yield from self._outcome(response)
        yield from (Other(frame, source), End())

    def _outcome(self, response: Json) -> Iterator[Event]:
        finish = items.finish_in(response)
        has_calls = any(place.type in items.CALL_TYPES for place in self._places)
        yield Finished(Finish.CALLS if finish is Finish.STOP and has_calls else finish)
        usage = response.get("usage") or {}
        reasoning = (usage.get("output_tokens_details") or {}).get("reasoning_tokens")
        counts = usage.get("input_tokens"), usage.get("output_tokens"), reasoning
        yield Usage(*map(rawjson.count, counts))
        self.stored_as = str(response.get("id") or "")
        match response.get("output_messages"):
            case [{"message": str(text), "tokens": list(ids)}]:
                # The text may lack the special tokens, which the ids have.
                said = ids[:-1] if finish is Finish.STOP else ids
                yield Tokens(len(ids), text.encode("utf-8", "replace"), said)
        if finish is Finish.HALTED and response.get("error"):
            yield Failed(replace(backend_error(response["error"]), is_fatal=False))

    def _error_in(self, source: Json) -> Json:
        return source.get("error") or (source if source.get("type") == "error" else None)

    def _key_of(self, piece: Piece, source: Json) -> str:
        return "delta" if source["type"].endswith(".delta") else ""


def _unstreamed(place: _Place, number: int, text: str | None) -> Iterator[Event]:
    if text and number not in place.streamed_parts:
        place.streamed_parts.add(number)
        yield Text(text, b"", {"output_index": place.index, "content_index": number})


def _call(item: Json, data: bytes, path: Path) -> ToolCall:
    call_id, name = str(item.get("call_id") or ""), str(item.get("name") or "")
    namespace = str(item.get("namespace") or "")
    if item["type"] == "custom_tool_call":
        return ToolCall(call_id, name, item.get("input") or "", "custom", namespace, item)
    if isinstance(item.get("arguments"), str | None):
        return ToolCall(call_id, name, item.get("arguments") or "", "function", namespace, item)
    arguments = rawjson.source(data, *path, "arguments")
    return ToolCall(call_id, name, arguments, "function", namespace, item, sent_as_object=True)
