from typing import Literal

from proxy.model import Json
from proxy.model.calls import ToolCall, new_id
from proxy.model.errors import ApiError
from proxy.model.events import Finish, Other, Text, Thought, Usage, finish_of
from proxy.model.verdict import Deliver, Delivery
from proxy.wire import rawjson
from proxy.wire.encoder import ComposingEncoder, spread
from proxy.wire.framing import sse

_REASONS = {Finish.STOP: "end_turn", Finish.CALLS: "tool_use", Finish.LENGTH: "max_tokens"}
_SIGNATURE = "toolmend"  # clients expect one on a thought, and no open server checks it
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


class MessagesEncoder(ComposingEncoder):
    """Calls go last, so blocks are numbered anew. A text block opens only once it has text to
    send."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._started = False
        self._blocks = 0
        self._indexes: dict[int, int] = {}  # the backend's to ours, for blocks that are no text
        self._unstopped: set[int] = set()  # our indexes of those
        self._progress_at: int | None = None
        self._late_usage: Json = {}  # of a start that came after our own
        self._text_index: int | None = None  # of the text block that is open
        self._thought_index: int | None = None  # of the thinking block that `say` has open
        self._last: Json = {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 0}}

    def error(self, error: ApiError) -> dict[str, Json]:
        usual = "invalid_request_error" if error.status < 500 else "api_error"
        kind = _ERROR_TYPES.get(error.status, usual)
        return {"type": "error", "error": {"type": kind, "message": error.message}}

    def say(self, kind: Literal["text", "reasoning"], words: str) -> bytes:
        opening = self._begin()
        if kind == "text":
            return opening + self._close_thought() + self._text(Text(words))
        if self._thought_index is None:
            opening += self._close_text()
            self._thought_index = self._new_index()
            opening += _thought_start(self._thought_index)
        return opening + _delta(self._thought_index, type="thinking_delta", thinking=words)

    def end_with(self, fields: dict[str, Json]) -> None:
        self._last |= {"delta": rawjson.without(fields, "usage"), "usage": fields["usage"]}

    def composed(self, reasoning: str, conclusion: Deliver) -> dict[str, Json]:
        thought = {"type": "thinking", "thinking": reasoning, "signature": _SIGNATURE}
        ending = self._last["delta"] | {"usage": self._last["usage"]}
        content = [thought] if reasoning else []
        return self._rewritten(self._blank() | ending | {"content": content}, conclusion)

    def _blank(self) -> dict[str, Json]:
        head = {
            "id": f"msg_{new_id()}",
            "type": "message",
            "role": "assistant",
            "model": self.model,
        }
        usage = {"input_tokens": 0, "output_tokens": 0}
        rest: Json = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
        return {**head, **rest, **self._head}

    def _rewritten(self, document: Json, conclusion: Deliver) -> dict[str, Json]:
        (delivery,) = conclusion.deliveries
        blocks = [block for block in document["content"] or () if block["type"] != "tool_use"]
        texts, rest = spread((b["text"] for b in blocks if b["type"] == "text"), delivery)
        new_texts = iter(texts)
        blocks = [b | {"text": next(new_texts)} if b["type"] == "text" else b for b in blocks]
        blocks.append({"type": "text", "text": rest})
        content = [block for block in blocks if block["type"] != "text" or block["text"]]
        content += map(tool_use, delivery.calls)
        return _with_usage(_stopped(document, delivery), conclusion.usage) | {"content": content}

    def _text(self, event: Text) -> bytes:
        if event.raw and event.source["index"] == self._text_index:
            return event.raw
        if not event.text:
            return b""
        opening = self._open_text()
        if event.raw and event.source["index"] == self._text_index:
            return opening + event.raw
        return opening + _delta(self._text_index, type="text_delta", text=event.text)

    def _thought(self, event: Thought) -> bytes:
        index = self._indexes[event.source["index"]]
        if index == event.source["index"]:
            return event.raw
        return _delta(index, **event.source["delta"] | {"thinking": event.text})

    def _other(self, event: Other) -> bytes:
        kind = event.source["type"]
        if kind == "content_block_start":
            return self._close_text() + self._start(event)
        if kind in ("content_block_delta", "content_block_stop"):
            return self._continue(event)
        if kind == "message_delta":
            self._last = event.source
            return b""
        if kind == "message_start":
            started, self._started = self._started, True
            self._late_usage = (started and event.source["message"].get("usage")) or {}
            return b"" if started else event.raw
        return event.raw

    def _start(self, event: Other) -> bytes:
        if event.source["content_block"]["type"] == "text":
            return b""
        index = self._indexes[event.source["index"]] = self._new_index()
        self._unstopped.add(index)
        return _at(index, event)

    def _continue(self, event: Other) -> bytes:
        if (index := self._indexes.get(event.source["index"])) is not None:
            if event.source["type"] == "content_block_stop":
                self._unstopped.discard(index)
            return _at(index, event)
        if event.source["type"] == "content_block_stop":
            return b""  # text that is held may still belong in this block
        return self._open_text() + _at(self._text_index, event)

    def pause(self) -> bytes:
        """Claude Code shows a block only once it is closed, and a long call would hide it."""
        return self._close_thought() + self._close_text()

    def progress(self, tokens: int) -> bytes:
        """A thought with no text. It is never stopped, so Claude Code does not store it."""
        opening = b""
        if self._progress_at is None:
            self._progress_at = self._new_index()
            opening = _thought_start(self._progress_at)
        count = {"type": "thinking_delta", "thinking": "", "estimated_tokens": tokens}
        return opening + _delta(self._progress_at, **count)

    def _new_index(self) -> int:
        self._blocks += 1
        return self._blocks - 1

    def _open_text(self) -> bytes:
        if self._text_index is not None:
            return b""
        self._text_index = self._new_index()
        block = {"type": "text", "text": ""}
        return _event("content_block_start", index=self._text_index, content_block=block)

    def _close_text(self) -> bytes:
        index, self._text_index = self._text_index, None
        return b"" if index is None else _event("content_block_stop", index=index)

    def _close_thought(self) -> bytes:
        index, self._thought_index = self._thought_index, None
        if index is None:
            return b""
        signature = _delta(index, type="signature_delta", signature=_SIGNATURE)
        return signature + _event("content_block_stop", index=index)

    def _begin(self) -> bytes:
        started, self._started = self._started, True
        return b"" if started else _event("message_start", message=self._blank())

    def close(self, conclusion: Deliver) -> bytes:
        (delivery,) = conclusion.deliveries
        stops = (_event("content_block_stop", index=index) for index in self._unstopped)
        out = [self._begin(), *stops, self._close_thought()]
        out += [self._text(Text(delivery.text)), self._close_text()]
        out += [_call_events(self._new_index(), call) for call in delivery.calls]
        usage = self._late_usage | (self._last.get("usage") or {})
        last = self._last | {"delta": _stopped(self._last["delta"], delivery), "usage": usage}
        report = {"toolmend": conclusion.report} if conclusion.report else {}
        out.append(sse(_with_usage(last, conclusion.usage) | report, "message_delta"))
        return b"".join([*out, _event("message_stop")])

    def heartbeat(self) -> bytes:
        return self._begin() + _event("ping")

    def fail(self, error: ApiError) -> bytes:
        return sse(self.error(error), "error")


def _thought_start(index: int) -> bytes:
    block = {"type": "thinking", "thinking": "", "signature": ""}
    return _event("content_block_start", index=index, content_block=block)


def _delta(index: int | None, /, **delta: Json) -> bytes:
    return _event("content_block_delta", index=index, delta=delta)


def _call_events(index: int, call: ToolCall) -> bytes:
    block: Json = tool_use(call) | {"input": {}}
    return (
        _event("content_block_start", index=index, content_block=block)
        + _delta(index, type="input_json_delta", partial_json=call.arguments)
        + _event("content_block_stop", index=index)
    )


def tool_use(call: ToolCall) -> dict[str, Json]:
    fields = {"type": "tool_use", "id": call.id, "name": call.name}
    return {**(call.source or {}), **fields, "input": rawjson.embedded(call.arguments)}


def _event(kind: str, **fields: Json) -> bytes:
    return sse({"type": kind, **fields}, kind)


def _at(index: int | None, other: Other) -> bytes:
    if index == other.source["index"]:
        return other.raw
    return sse(other.source | {"index": index}, other.source["type"])


def _stopped(message: dict[str, Json], delivery: Delivery) -> dict[str, Json]:
    if delivery.finish in (finish_of(message.get("stop_reason")), Finish.HALTED):
        return message
    return message | {"stop_reason": _REASONS[delivery.finish], "stop_sequence": None}


def _with_usage(message: dict[str, Json], usage: Usage | None) -> dict[str, Json]:
    if usage is None:
        return message
    counts = {"input_tokens": usage.prompt or 0, "output_tokens": usage.output or 0}
    return message | {"usage": (message.get("usage") or {}) | counts}
