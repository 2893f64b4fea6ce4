"""Ollama's own /api/chat: one JSON object, or a line of JSON for each piece."""

from collections.abc import Callable
from datetime import UTC, datetime

from msgspec.json import Decoder

from proxy import rawjson
from proxy.errors import ApiError
from proxy.protocols.base import Body, Request
from proxy.protocols.chat import Message, earlier_arguments
from proxy.protocols.framing import LINES
from proxy.protocols.stream import Stream
from proxy.reply import Answer, Reply, Result, WireCall
from repair.values import Json


class _Body(Body):
    messages: tuple[Message, ...] = ()
    options: dict[str, Json] | None = None
    format: Json = None
    logprobs: Json = None


_BODY = Decoder(_Body)


class OllamaRequest(Request):
    name = "ollama"
    path = "/api/chat"
    arguments_are_text = False
    output_tokens_key = "eval_count"
    has_logprobs = True

    def __init__(self, body: bytes) -> None:
        fields = rawjson.typed(_BODY, body)
        self._take(fields)
        self.streamed = fields.stream is not False
        self.token_limit = (fields.options or {}).get("num_predict")
        self.formatted, self.wants_logprobs = bool(fields.format), bool(fields.logprobs)
        self.after_tool_result = bool(fields.messages) and fields.messages[-1].role == "tool"
        self.poisoned = not all(isinstance(a, dict) for a in earlier_arguments(fields.messages))

    def exchange(self, text: str, results: list[tuple[WireCall, str]]) -> list[Json]:
        calls = _wire_calls([call for call, _ in results])
        return [{"role": "assistant", "content": text, "tool_calls": calls}] + [
            {"role": "tool", "content": says, "tool_name": call.name, "tool_call_id": call.id}
            for call, says in results
        ]

    def constraint(self, schema: Json) -> dict[str, Json]:
        return {"format": schema}

    def read(self, body: bytes) -> Answer:
        answer = Answer({0: Reply()}, document=rawjson.loads(body))
        _absorb(answer, answer.document, body, peek=True)
        answer.replies[0].keep(answer.document["message"].get("content"))
        return answer

    def blank(self) -> dict[str, Json]:
        return _line(self.model) | {"done": True}

    def write(self, answer: Answer, result: Result) -> None:
        decision, message = result.decisions[0], answer.document["message"]
        message |= {"content": decision.text, "tool_calls": _wire_calls(decision.calls)}
        if not decision.calls:
            del message["tool_calls"]
        _finish(answer.document, result)

    def stream(self, new_reply: Callable[[], Reply], hide_logprobs: bool = False) -> Stream:
        return OllamaStream(self.model, new_reply, hide_logprobs)

    @staticmethod
    def error(error: ApiError) -> dict[str, Json]:
        return {"error": error.message}


class OllamaStream(Stream):
    content_type = "application/x-ndjson"
    boundary = LINES
    _last: tuple[bytes, Json] | None = None

    def _payload(self, frame: bytes) -> bytes:
        return frame

    def _event(self, frame: bytes, data: bytes, event: Json) -> None:
        reply, message = self.reply(), event.setdefault("message", {})
        _absorb(self.answer, event, data, peek=self.hide_logprobs)
        text = message.get("content") or ""
        held = [message.pop("tool_calls", None), self.hide_logprobs and event.pop("logprobs", None)]
        message["content"] = self._say(reply, text) if text else ""
        if any(held):
            self._hold(len(frame), len(reply.calls))
        edited = any(held) or message["content"] != text
        if event.get("done"):
            self._last, self.answer.complete = (b"" if edited else frame, event), True
        elif not edited:
            self._out.append(frame)
        elif message["content"] or message.get("thinking"):
            self._out.append(rawjson.dumps(event) + b"\n")

    def _collect(self) -> None:
        """Calls come whole."""

    def _close(self, result: Result) -> None:
        decision = result.decisions[0]
        frame, last = self._last or (b"", _line(self.model) | {"done": True})
        if decision.text or decision.calls:
            line = _line(self.model)
            said = last["message"].get("content") or ""
            line["message"]["content"], last["message"]["content"] = said + decision.text, ""
            if decision.calls:
                line["message"]["tool_calls"] = _wire_calls(decision.calls)
            self._out.append(rawjson.dumps(line) + b"\n")
            frame = b"" if said else frame
        if result.report:
            _finish(last, result)
            frame, last["toolmend"] = b"", result.report
        self._out.append(frame or rawjson.dumps(last) + b"\n")

    def heartbeat(self) -> bytes:
        return rawjson.dumps(_line(self.model)) + b"\n"

    def fail(self, error: ApiError) -> bytes:
        return rawjson.dumps(OllamaRequest.error(error)) + b"\n"


def _absorb(answer: Answer, line: Json, data: bytes, peek: bool) -> None:
    reply, message = answer.replies[0], line["message"]
    answer.from_ollama = True
    reply.think(message.get("thinking"))
    reply.other_output |= bool(message.get("images"))
    if peek:
        reply.peek(line.get("logprobs"))
    for index, wire in enumerate(message.get("tool_calls") or ()):
        function, arguments = wire["function"], None
        if "arguments" in function:
            arguments = rawjson.source(
                data, "message", "tool_calls", index, "function", "arguments"
            )
        # Ids are optional here, so a call without one is no fault.
        call_id = wire.get("id") or f"call{len(reply.calls):05}"
        reply.calls.append(WireCall(call_id, str(function.get("name") or ""), arguments, wire))
    if line.get("done"):
        reason = line.get("done_reason") or "stop"
        reply.finish = "tool_calls" if reason == "stop" and reply.calls else reason
        answer.usage = {k: v for k, v in line.items() if k.endswith(("_count", "_duration"))}


def _wire_calls(calls: list[WireCall]) -> list[Json]:
    return [
        call.wire
        | {"id": call.id}
        | {
            "function": call.wire.get("function", {})
            | {"index": index, "name": call.name, "arguments": rawjson.embedded(call.arguments)}
        }
        for index, call in enumerate(calls)
    ]


def _finish(line: dict[str, Json], result: Result) -> None:
    finish = result.decisions[0].finish
    line |= {"done_reason": "stop" if finish == "tool_calls" else finish, **(result.usage or {})}


def _line(model: str) -> dict[str, Json]:
    message = {"role": "assistant", "content": ""}
    now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
    return {"model": model, "created_at": now, "message": message, "done": False}
