"""OpenAI Chat Completions: the request and the plain response."""

import time
from collections.abc import Callable

from msgspec import Struct
from msgspec.json import Decoder

from proxy import rawjson
from proxy.protocols.base import Body, Request
from proxy.protocols.chat_stream import ChatStream, absorb, wire_call
from proxy.reply import Answer, Reply, Result, WireCall, new_id
from repair.values import Json


class _Function(Struct, gc=False):
    arguments: Json = None


class _Call(Struct, gc=False):
    function: _Function | None = None


class Message(Struct, gc=False):
    role: Json = None
    tool_calls: list[_Call] | None = None


class _Body(Body):
    messages: tuple[Message, ...] = ()
    max_tokens: Json = None
    max_completion_tokens: Json = None
    n: Json = None
    response_format: Json = None
    logprobs: Json = None


_BODY = Decoder(_Body)


class ChatRequest(Request):
    name = "chat"
    path = "/chat/completions"
    output_tokens_key = "completion_tokens"
    has_logprobs = True
    stream_fields = ("stream_options",)

    def __init__(self, body: bytes) -> None:
        fields = rawjson.typed(_BODY, body)
        self._take(fields)
        self.token_limit = fields.max_completion_tokens or fields.max_tokens
        self.limit_binds_ollama = self.token_limit == fields.max_tokens
        self.choices = fields.n or 1
        self.formatted = fields.response_format not in (None, {"type": "text"})
        self.wants_logprobs = bool(fields.logprobs)
        self.after_tool_result = bool(fields.messages) and fields.messages[-1].role == "tool"
        self.poisoned = not rawjson.are_objects(earlier_arguments(fields.messages))

    def exchange(self, text: str, results: list[tuple[WireCall, str]]) -> list[Json]:
        calls = [wire_call(call) for call, _ in results]
        return [
            {"role": "assistant", "content": text, "tool_calls": calls},
            *({"role": "tool", "tool_call_id": call.id, "content": says} for call, says in results),
        ]

    def constraint(self, schema: Json) -> dict[str, Json]:
        spec = {"name": "arguments", "schema": schema}
        return {"response_format": {"type": "json_schema", "json_schema": spec}}

    def read(self, body: bytes) -> Answer:
        document = rawjson.loads(body)
        answer = Answer(usage=document.get("usage") or {}, document=document)
        answer.from_ollama = document.get("system_fingerprint") == "fp_ollama"
        for position, choice in enumerate(document["choices"]):
            reply = answer.replies[position] = Reply()
            message = choice["message"]
            absorb(reply, choice, message, peek=answer.from_ollama)
            reply.keep(message.get("content"))
            for index, wire in enumerate(message.get("tool_calls") or ()):
                function = wire.get("function") or {}
                name, arguments = function.get("name") or "", function.get("arguments")
                if not isinstance(arguments, str | None):
                    path = "choices", position, "message", "tool_calls", index, "function"
                    arguments = rawjson.source(body, *path, "arguments")
                    reply.fixes["object-arguments"] = None
                opaque = not function and wire.get("type", "function") != "function"
                if not opaque and wire.get("type") != "function":
                    reply.fixes["call-envelope"] = None
                reply.calls.append(WireCall(wire.get("id"), str(name), arguments, wire, opaque))
        return answer

    def blank(self) -> dict[str, Json]:
        choice = {"index": 0, "message": {"role": "assistant", "content": None}}
        head = {"id": f"chatcmpl-{new_id()}", "created": int(time.time()), "model": self.model}
        return {**head, "object": "chat.completion", "choices": [choice]}

    def write(self, answer: Answer, result: Result) -> None:
        for position, decision in result.decisions.items():
            if not decision.changed:
                continue
            choice = answer.document["choices"][position]
            message, choice["finish_reason"] = choice["message"], decision.finish
            if decision.text != answer.replies[position].text:
                message["content"] = decision.text or None
            message["tool_calls"] = [
                wire_call(call) | ({"index": index} if "index" in call.wire else {})
                for index, call in enumerate(decision.calls)
            ]
            if not decision.calls:
                del message["tool_calls"]
        if result.usage:
            answer.document["usage"] = result.usage

    def without_logprobs(self, document: dict[str, Json]) -> None:
        for choice in document["choices"]:
            choice.pop("logprobs", None)

    def stream(self, new_reply: Callable[[], Reply], hide_logprobs: bool = False) -> ChatStream:
        return ChatStream(self.model, new_reply, hide_logprobs)


def earlier_arguments(messages: tuple[Message, ...]) -> list[Json]:
    return [c.function.arguments for m in messages for c in m.tool_calls or () if c.function]
