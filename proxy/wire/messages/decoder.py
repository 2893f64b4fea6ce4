from collections.abc import Iterator, Sequence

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
    Finished,
    Other,
    Output,
    Text,
    Thought,
    Usage,
    finish_of,
)
from proxy.wire import rawjson
from proxy.wire.decoder import Decoder, Piece

_KEYS = {Text: "text", Thought: "thinking", CallDelta: "partial_json"}


class MessagesDecoder(Decoder):
    def __init__(self, our_edits: Sequence[Edit] = ()) -> None:
        super().__init__(our_edits)
        self._kinds: dict[int, str] = {}
        self._unwritten: dict[int, ToolCall] = {}  # calls that have no input yet

    def _body(self, document: Json, body: bytes) -> Iterator[Event]:
        yield Finished(finish_of(document.get("stop_reason")))
        yield _usage(document)
        for index, block in enumerate(document["content"] or ()):
            if block["type"] == "tool_use":
                text = rawjson.source(body, "content", index, "input") if "input" in block else ""
                yield CallDone(index, _call(block, text))
            elif block["type"] == "text":
                yield Text(block["text"])
            else:
                yield self._other_block(block)

    def _frame(self, source: Json, data: bytes, frame: bytes) -> Iterator[Event]:
        kind = source["type"]
        if kind == "content_block_start":
            yield from self._start(source, data, frame)
        elif kind in ("content_block_delta", "content_block_stop"):
            yield from self._continue(source, frame)
        elif kind == "message_stop":
            yield End(frame)
        else:
            if kind == "message_start":
                yield _usage(source["message"])
            elif kind == "message_delta":
                yield from (_usage(source), Finished(finish_of(source["delta"].get("stop_reason"))))
            yield Other(frame, source)

    def _start(self, source: Json, data: bytes, frame: bytes) -> Iterator[Event]:
        index, block = source["index"], source["content_block"]
        self._kinds[index] = block["type"]
        if block["type"] == "tool_use":
            if block.get("input"):
                yield CallStart(index, _call(block, rawjson.source(data, "content_block", "input")))
            else:
                self._unwritten[index] = _call(block, "")
                yield CallStart(index, self._unwritten[index])
        elif block["type"] == "text":
            yield Other(frame, source)
            if block.get("text"):
                yield Text(block["text"])
        else:
            yield from (self._other_block(block), Other(frame, source))

    def _continue(self, source: Json, frame: bytes) -> Iterator[Event]:
        index, delta = source["index"], source.get("delta") or {}
        kind = self._kinds[index]
        if kind == "tool_use":
            if piece := delta.get("partial_json"):
                self._unwritten.pop(index, None)
                yield CallDelta((piece,), index)
            elif source["type"] == "content_block_stop" and index in self._unwritten:
                yield CallDone(
                    index, replace(self._unwritten[index], arguments="{}", is_unwritten=True)
                )
        elif kind == "text" and isinstance(delta.get("text"), str):
            yield Text(delta["text"], frame, source)
        elif isinstance(delta.get("thinking"), str):
            yield Thought(delta["thinking"], frame, source)
        else:
            self._keep_signature(delta)
            yield Other(frame, source)

    def _other_block(self, block: Json) -> Event:
        if block["type"] != "thinking":
            return Output("server call" if block["type"].endswith("_tool_use") else "content")
        self._keep_signature(block)
        return Thought(block.get("thinking") or "")

    def _keep_signature(self, part: Json) -> None:
        if part.get("signature"):
            self.thought_fields = {"signature": part["signature"]}

    def _error_in(self, source: Json) -> Json:
        is_bare = "message" in source and "code" in source  # llama.cpp's has no wrapper
        return source if is_bare else source.get("error")

    def _key_of(self, piece: Piece, source: Json) -> str:
        return _KEYS[type(piece)]


def _call(block: Json, arguments: str) -> ToolCall:
    return ToolCall(str(block.get("id") or ""), str(block.get("name")), arguments, source=block)


def _usage(message: Json) -> Usage:
    usage = message.get("usage") or {}
    return Usage(
        rawjson.count(usage.get("input_tokens")), rawjson.count(usage.get("output_tokens"))
    )
