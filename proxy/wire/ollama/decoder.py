from collections.abc import Iterator

from proxy.model import Json
from proxy.model.calls import ToolCall
from proxy.model.edits import Peek
from proxy.model.events import (
    CallDone,
    End,
    Event,
    Finish,
    Finished,
    Other,
    Output,
    Text,
    Thought,
    Tokens,
    Usage,
    finish_of,
)
from proxy.wire import rawjson
from proxy.wire.decoder import Decoder, Piece, tokens_in
from proxy.wire.framing import LINES


class OllamaDecoder(Decoder):
    boundary = LINES
    counter = "created_at"
    _calls = 0

    def _body(self, document: Json, body: bytes) -> Iterator[Event]:
        yield from self._facts(document, body)
        yield Thought(document["message"].get("thinking") or "")
        yield Text(document["message"].get("content") or "")

    def _frame(self, source: Json, data: bytes, frame: bytes) -> Iterator[Event]:
        message = source.setdefault("message", {})
        yield from self._facts(source, data)
        if message.pop("tool_calls", None):
            frame = b""
        if Peek("logprobs") in self.our_edits and source.pop("logprobs", None):
            frame = b""
        text, thinking = message.get("content"), message.get("thinking")
        if text and thinking:
            yield Thought(thinking)
        if text:
            yield Text(text, frame, source)
        elif thinking:
            yield Thought(thinking, frame, source)
        else:
            yield Other(frame, source)
        if source.get("done"):
            yield End()

    def _facts(self, line: Json, data: bytes) -> Iterator[Event]:
        message = line["message"]
        self.fingerprint = "fp_ollama"  # as it calls itself in Chat Completions
        if message.get("images"):
            yield Output("content")
        if line.get("logprobs"):
            yield Tokens(len(line["logprobs"]), b"".join(tokens_in(line["logprobs"])))
        for position, wire in enumerate(message.get("tool_calls") or ()):
            yield CallDone(self._calls, self._call(wire, data, position))
            self._calls += 1
        if line.get("done"):
            finish = finish_of(line.get("done_reason") or "stop")
            yield Finished(Finish.CALLS if finish is Finish.STOP and self._calls else finish)
            yield Usage(*(rawjson.count(line.get(k)) for k in ("prompt_eval_count", "eval_count")))

    def _call(self, wire: Json, data: bytes, position: int) -> ToolCall:
        function, path = wire["function"], ("message", "tool_calls", position, "function")
        arguments = rawjson.source(data, *path, "arguments") if "arguments" in function else ""
        # Ids are optional here, so a call without one is no fault.
        call_id = str(wire.get("id") or f"call{self._calls:05}")
        return ToolCall(call_id, str(function.get("name") or ""), arguments, source=wire)

    def _payload(self, frame: bytes) -> bytes:
        return frame

    def _key_of(self, piece: Piece, source: Json) -> str:
        return "content" if isinstance(piece, Text) else "thinking"
