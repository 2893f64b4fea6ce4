"""Anthropic Messages."""

from collections.abc import Callable, Iterator

from msgspec import Raw, Struct
from msgspec.json import Decoder

from proxy import rawjson
from proxy.errors import ApiError
from proxy.protocols.base import NULL, Body, Request, rewrite_texts
from proxy.protocols.deltas import Assembler
from proxy.protocols.framing import sse
from proxy.protocols.stream import Stream
from proxy.reply import Answer, Reply, Result, WireCall, new_id
from repair.values import Json

_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
_FINISHES = {reason: finish for finish, reason in _STOP_REASONS.items()}
_FINISHES |= {"stop_sequence": "stop", "model_context_window_exceeded": "length"}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 413: "request_too_large"}


class _Block(Struct, gc=False):
    type: Json = None
    input: Raw = NULL


class _Message(Struct, gc=False):
    content: str | list[_Block] | None = None


class _Body(Body):
    messages: tuple[_Message, ...] = ()
    max_tokens: Json = None
    output_config: dict[str, Json] | None = None
    output_format: Json = None


_BODY = Decoder(_Body)


class MessagesRequest(Request):
    name = "messages"
    path = "/v1/messages"
    arguments_key = "input"
    arguments_are_text = False

    def __init__(self, body: bytes) -> None:
        fields = rawjson.typed(_BODY, body)
        self._take(fields)
        self.token_limit = fields.max_tokens
        self.formatted = bool(fields.output_format or (fields.output_config or {}).get("format"))
        turns = [m.content if isinstance(m.content, list) else [] for m in fields.messages]
        self.after_tool_result = any(b.type == "tool_result" for t in turns[-1:] for b in t)
        inputs = (block.input for turn in turns for block in turn if block.type == "tool_use")
        self.poisoned = not all(rawjson.opens_with(raw, "{") for raw in inputs)

    @staticmethod
    def function(tool: Json) -> Json:
        if tool.get("type") not in (None, "custom"):
            return None
        return {**tool, "parameters": tool.get("input_schema"), "type": "function"}

    def earlier_calls(self, entry: Raw) -> Iterator[Raw]:
        content = rawjson.members(entry).get("content", NULL)
        for block in rawjson.items(content) if rawjson.opens_with(content, "[") else ():
            if rawjson.members(block).get("type") == Raw(b'"tool_use"'):
                yield block

    def exchange(self, text: str, results: list[tuple[WireCall, str]]) -> list[Json]:
        said = [{"type": "text", "text": text}] if text.strip() else []
        answers = [
            {"type": "tool_result", "tool_use_id": call.id, "content": says, "is_error": True}
            for call, says in results
        ]
        return [
            {"role": "assistant", "content": said + [_tool_use(call) for call, _ in results]},
            {"role": "user", "content": answers},
        ]

    def constraint(self, schema: Json) -> dict[str, Json]:
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}

    def read(self, body: bytes) -> Answer:
        document, reply = rawjson.loads(body), Reply()
        reply.finish = _finish(document)
        for index, block in enumerate(document["content"]):
            if block["type"] == "tool_use":
                raw = rawjson.source(body, "content", index, "input") if "input" in block else None
                reply.calls.append(WireCall(block.get("id"), str(block.get("name")), raw, block))
            elif block["type"] == "text":
                reply.keep(block["text"])
            else:
                _other(reply, block)
        return Answer({0: reply}, document.get("usage") or {}, document)

    def blank(self) -> dict[str, Json]:
        return _blank(self.model)

    def write(self, answer: Answer, result: Result) -> None:
        document, decision = answer.document, result.decisions[0]
        blocks = [block for block in document["content"] if block["type"] != "tool_use"]
        rest = rewrite_texts((block for block in blocks if block["type"] == "text"), decision.text)
        blocks.append({"type": "text", "text": rest})
        blocks = [block for block in blocks if block["type"] != "text" or block["text"]]
        document["content"] = blocks + [_tool_use(call) for call in decision.calls]
        document["usage"] = result.usage or document.get("usage")
        _stop(document, decision.finish)

    def stream(self, new_reply: Callable[[], Reply], hide_logprobs: bool = False) -> Stream:
        return MessagesStream(self.model, new_reply, hide_logprobs)

    @staticmethod
    def error(error: ApiError) -> dict[str, Json]:
        kind = "invalid_request_error" if error.status < 500 else "api_error"
        body = {"type": _ERROR_TYPES.get(error.status, kind), "message": error.message}
        return {"type": "error", "error": body}


class MessagesStream(Stream):
    """Blocks are renumbered, since calls go last. A text block opens with its first free text."""

    def __init__(self, model: str, new_reply: Callable[[], Reply], hide_logprobs: bool) -> None:
        super().__init__(model, new_reply, hide_logprobs)
        self._started = False
        self._calls = Assembler(self.reply())
        self._kinds: dict[int, str] = {}  # by the backend's index
        self._indexes: dict[int, int] = {}  # the backend's to ours
        self._count = 0
        self._text_open = False
        self._inputs: dict[int, str] = {}
        self._last: Json = {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 0}}

    def _event(self, frame: bytes, data: bytes, event: Json) -> None:
        kind = event["type"]
        if kind == "content_block_start":
            self._start(frame, data, event)
        elif kind in ("content_block_delta", "content_block_stop"):
            self._continue(frame, event)
        elif kind == "message_delta":
            self._last = event
            self.answer.usage |= {k: v for k, v in (event.get("usage") or {}).items() if v}
            self.reply().finish = _finish(event["delta"])
        elif kind == "message_stop":
            self.answer.complete = True
        else:
            if kind == "message_start":
                self._started, self.answer.usage = True, event["message"].get("usage") or {}
            self._out.append(frame)

    def _start(self, frame: bytes, data: bytes, event: Json) -> None:
        index, block = event["index"], event["content_block"]
        self._kinds[index] = block["type"]
        if block["type"] == "tool_use":
            number = len(self._calls.drafts)
            self._indexes[index] = number
            draft = self._calls.add(number, block.get("id") or "", str(block.get("name")), "")
            draft.call.wire = block
            self._inputs[number] = "{}"
            if block.get("input"):
                self._inputs[number] = rawjson.source(data, "content_block", "input")
            self._hold(len(frame), number + 1)
            return
        self._end_text()
        if block["type"] == "text":
            self._text(self._say(self.reply(), block.get("text") or ""))
        else:
            _other(self.reply(), block)
            self._indexes[index], self._count = self._count, self._count + 1
            self._forward(frame, event, self._count - 1)

    def _continue(self, frame: bytes, event: Json) -> None:
        kind, delta = self._kinds[event["index"]], event.get("delta") or {}
        if kind == "tool_use":
            if piece := delta.get("partial_json"):
                self._calls.drafts[self._indexes[event["index"]]].fragments.append(piece)
                self._hold(len(piece) + 32)
        elif kind != "text":
            self.reply().think(delta.get("thinking"))
            self._forward(frame, event, self._indexes[event["index"]])
        elif "text" in delta and (free := self._say(self.reply(), delta["text"])) != delta["text"]:
            self._text(free)
        elif delta:
            self._open_text()
            self._forward(frame, event, self._count - 1)

    def _forward(self, frame: bytes, event: Json, index: int) -> None:
        same = event["index"] == index
        self._out.append(frame if same else sse({**event, "index": index}, event["type"]))

    def _emit(self, kind: str, **fields: Json) -> None:
        self._out.append(sse({"type": kind, **fields}, kind))

    def _open_text(self) -> None:
        if not self._text_open:
            block = {"type": "text", "text": ""}
            self._emit("content_block_start", index=self._count, content_block=block)
            self._text_open, self._count = True, self._count + 1

    def _text(self, text: str) -> None:
        if text:
            self._open_text()
            delta = {"type": "text_delta", "text": text}
            self._emit("content_block_delta", index=self._count - 1, delta=delta)

    def _end_text(self) -> None:
        if self._text_open:
            self._emit("content_block_stop", index=self._count - 1)
            self._text_open = False

    def _begin(self) -> None:
        if not self._started:
            self._emit("message_start", message=_blank(self.model))
            self._started = True

    def _collect(self) -> None:
        self._calls.collect()
        for number, call in enumerate(self.reply().calls):
            if not call.arguments and (self._inputs[number] != "{}" or self.reply().finish):
                call.arguments = self._inputs[number]

    def _close(self, result: Result) -> None:
        decision = result.decisions[0]
        self._begin()
        self._text(decision.text)
        self._end_text()
        for index, call in enumerate(decision.calls, self._count):
            delta = {"type": "input_json_delta", "partial_json": call.arguments}
            block = {**_tool_use(call), "input": {}}
            self._emit("content_block_start", index=index, content_block=block)
            self._emit("content_block_delta", index=index, delta=delta)
            self._emit("content_block_stop", index=index)
        _stop(self._last["delta"], decision.finish)
        if result.usage:
            self._last["usage"] = result.usage
        if result.report:
            self._last["toolmend"] = result.report
        self._out.append(sse(self._last, "message_delta"))
        self._emit("message_stop")

    def heartbeat(self) -> bytes:
        self._begin()
        self._emit("ping")
        return self._flush()

    def fail(self, error: ApiError) -> bytes:
        return sse(MessagesRequest.error(error), "error")


def _finish(message: Json) -> str | None:
    reason: str | None = message.get("stop_reason")
    return _FINISHES.get(reason or "", reason)


def _stop(message: Json, finish: str) -> None:
    if _finish(message) != finish:
        message |= {"stop_reason": _STOP_REASONS.get(finish, finish), "stop_sequence": None}


def _other(reply: Reply, block: Json) -> None:
    reply.think(block.get("thinking"))
    reply.other_output |= block["type"] != "thinking"


def _tool_use(call: WireCall) -> dict[str, Json]:
    fields = {"type": "tool_use", "id": call.id, "name": call.name}
    return call.wire | fields | {"input": rawjson.embedded(call.arguments)}


def _blank(model: str) -> dict[str, Json]:
    head = {"id": f"msg_{new_id()}", "type": "message", "role": "assistant", "model": model}
    usage = {"input_tokens": 0, "output_tokens": 0}
    return {**head, "content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
