import re
import time

from proxy.model import Json
from proxy.model.calls import ToolCall, new_id
from proxy.model.edits import CountTokens, Peek
from proxy.model.errors import ApiError
from proxy.model.events import Finish, Other, Text, Thought, Usage, finish_of
from proxy.model.verdict import Deliver, Delivery
from proxy.wire import rawjson
from proxy.wire.chat.decoder import TokenIds
from proxy.wire.encoder import ProtocolEncoder, delivered_text
from proxy.wire.framing import sse
from proxy.wire.rawjson import without

_REASONS = {Finish.STOP: "stop", Finish.CALLS: "tool_calls", Finish.LENGTH: "length"}
_HEAD = ("id", "created", "model", "system_fingerprint")


class ChatEncoder(ProtocolEncoder):
    """Chunks with a finish reason or usage wait for the verdict, since calls go before them."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._head: dict[str, Json] = {}
        self._has_role: set[int] = set()
        self._finishes: dict[int, Other] = {}
        self._trailers: list[Other] = []
        self._backends_id: Json = None
        self._seen: Json = None  # the source that a run of events shares

    def _blank(self) -> dict[str, Json]:
        choice = {"index": 0, "message": {"role": "assistant", "content": None}}
        return self._new_head() | {"object": "chat.completion", "choices": [choice]}

    def _without_our_extras(self, body: bytes) -> bytes:
        if Peek("token ids") in self.our_edits:
            return TokenIds().sift(body)
        if Peek("logprobs") not in self.our_edits:
            return body
        document = rawjson.loads_to_rewrite(body)
        choices = [without(choice, "logprobs") for choice in document["choices"]]
        return rawjson.dumps(document | {"choices": choices})

    def _rewritten(self, document: Json, conclusion: Deliver) -> dict[str, Json]:
        pairs = zip(
            document["choices"] or self._blank()["choices"], conclusion.deliveries, strict=False
        )
        rewritten: dict[str, Json] = document | {"choices": [_choice(*pair) for pair in pairs]}
        return _with_usage(rewritten, conclusion.usage) if conclusion.usage else rewritten

    def _text(self, event: Text) -> bytes:
        if event.raw:
            return event.raw if event.source is self._seen else self._chunk(event.raw, event.source)
        choice = event.source["choices"][0]
        delta = choice["delta"] | {"content": event.text}
        return self._chunk(b"", event.source | {"choices": [choice | {"delta": delta}]})

    def _thought(self, event: Thought) -> bytes:
        return event.raw if event.source is self._seen else self._chunk(event.raw, event.source)

    def _other(self, event: Other) -> bytes:
        choices = event.source.get("choices")
        # LiteLLM's usage comes with an empty choice, and the SDK keeps the last chunk's alone.
        is_empty = choices and not (_says_something(choices[0]) or choices[0].get("finish_reason"))
        if choices and not (is_empty and self._finishes and event.source.get("usage")):
            return self._chunk(event.raw, event.source)
        if not event.source.get("usage"):
            return event.raw
        self._trailers.append(event)
        return b""

    def _chunk(self, raw: bytes, chunk: Json) -> bytes:
        """A chunk with one choice."""
        self._head = self._head or {key: chunk[key] for key in _HEAD if key in chunk}
        self._backends_id = chunk.get("id")
        choice = chunk["choices"][0]
        number, delta = choice.get("index") or 0, choice.get("delta") or {}
        if choice.get("finish_reason"):
            earlier = self._finishes.get(number)
            self._finishes[number] = Other(raw, chunk)
            return self._said_in(earlier.source) if earlier else b""
        if not raw:
            return self._said_in(chunk)
        if delta.get("role"):
            self._has_role.add(number)
        if self.stand_in_id:
            return self._identified(raw)
        self._seen = chunk
        return raw

    def _identified(self, frames: bytes) -> bytes:
        """Give frames the id of our first heartbeat, since some SDKs ignore a chunk with another
        id."""
        if not (self.stand_in_id and self._backends_id):
            return frames
        theirs = rb'"id": ?' + re.escape(rawjson.dumps(self._backends_id))
        return re.sub(theirs, b'"id":"%b"' % self.stand_in_id.encode(), frames)

    def _said_in(self, chunk: Json) -> bytes:
        """The chunk without its finish reason and usage, and with a role only the first time."""
        choice = chunk["choices"][0]
        delta = without(choice.get("delta") or {}, "role")
        if not _says_something(choice | {"delta": delta}):
            return b""
        delta = self._role(choice.get("index") or 0) | delta
        said = choice | {"delta": delta, "finish_reason": None}
        return self._identified(sse(without(chunk, "usage") | {"choices": [said]}))

    def close(self, conclusion: Deliver) -> bytes:
        out = [self._deliver(delivery, conclusion) for delivery in conclusion.deliveries]
        if CountTokens() not in self.our_edits:
            if conclusion.usage and not (self._trailers or self._finishes):  # it never came
                self._trailers.append(Other(b"", self._own_chunk(0, {}) | {"choices": []}))
            for trailer in self._trailers:
                changed = conclusion.usage and sse(_with_usage(trailer.source, conclusion.usage))
                out.append(changed or trailer.raw)
        return self._identified(b"".join([*out, self._terminator or b"data: [DONE]\n\n"]))

    def _deliver(self, delivery: Delivery, conclusion: Deliver) -> bytes:
        number = delivery.reply.choice
        finish = self._finishes.get(number) or Other(b"", self._own_chunk(number, {}))
        chunk, choice = self._without_our_usage(finish.source), finish.source["choices"][0]
        deltas: list[Json] = [{"content": delivery.text}] if delivery.text else []
        deltas += [
            {"tool_calls": [wire_call(call) | {"index": index}]}
            for index, call in enumerate(delivery.calls)
        ]
        is_intact = finish.raw and chunk == finish.source and conclusion.report is None
        if is_intact and not (deltas and _says_something(choice)):
            return b"".join([*(self._delta(number, delta) for delta in deltas), finish.raw])

        out = [self._said_in(chunk), *(self._delta(number, delta) for delta in deltas)]
        choice = _finished(without(choice, "logprobs"), delivery) | {"delta": self._role(number)}
        chunk = chunk | {"choices": [choice]}
        if conclusion.usage and chunk.get("usage"):
            chunk = _with_usage(chunk, conclusion.usage)
        if conclusion.report and delivery is conclusion.deliveries[-1]:
            chunk |= {"toolmend": conclusion.report}
        return b"".join([*out, sse(chunk)])

    def _without_our_usage(self, finish: Json) -> Json:
        """The last chunk without usage that only we asked for. Other fields of the usage chunk,
        such as timings, join it."""
        if CountTokens() not in self.our_edits:
            return finish
        beside = {k: v for trailer in self._trailers for k, v in trailer.source.items()}
        if finish.get("usage"):
            finish = without(finish, "usage")
        return without(beside, "usage") | finish

    def _delta(self, number: int, delta: Json) -> bytes:
        return sse(self._own_chunk(number, self._role(number) | delta))

    def _role(self, number: int) -> dict[str, Json]:
        """The role, for a choice's first delta only. An SDK would join a second one to the
        first."""
        first = number not in self._has_role
        self._has_role.add(number)
        return {"role": "assistant"} if first else {}

    def _own_chunk(self, number: int, delta: Json) -> dict[str, Json]:
        if not self._head:
            self._head = self._new_head()
            self.stand_in_id = self._head["id"]
        choice = {"index": number, "delta": delta, "finish_reason": None}
        return self._head | {"object": "chat.completion.chunk", "choices": [choice]}

    def _new_head(self) -> dict[str, Json]:
        return {"id": f"chatcmpl-{new_id()}", "created": int(time.time()), "model": self.model}

    def heartbeat(self) -> bytes:
        return sse(self._own_chunk(0, {}))

    def fail(self, error: ApiError) -> bytes:
        return sse(self.error(error))


def wire_call(call: ToolCall) -> dict[str, Json]:
    source: dict[str, Json] = call.source or {}
    if call.kind == "opaque":
        return source | {"id": call.id}
    if call.kind == "custom":
        custom = {"name": call.name, "input": call.arguments}
        return without(source, "function") | {"id": call.id, "type": "custom", "custom": custom}
    function = (source.get("function") or {}) | {"name": call.name, "arguments": call.arguments}
    return source | {"id": call.id, "type": "function", "function": function}


def _choice(choice: Json, delivery: Delivery) -> Json:
    """One choice of a plain response."""
    message = choice["message"]
    if delivery.text != delivery.reply.held:
        message = message | {"content": _content(message.get("content"), delivery)}
    if delivery.calls != delivery.reply.calls or delivery.reply.fixes:
        calls = [
            wire_call(call) | ({"index": index} if "index" in (call.source or ()) else {})
            for index, call in enumerate(delivery.calls)
        ]
        message = message | {"tool_calls": calls} if calls else without(message, "tool_calls")
    return _finished(choice, delivery) | {"message": message}


def _content(content: Json, delivery: Delivery) -> Json:
    if isinstance(content, list):
        return [*content, {"type": "text", "text": delivery.text}]
    return delivered_text(content if isinstance(content, str) else "", delivery) or None


def _finished(choice: Json, delivery: Delivery) -> Json:
    if delivery.finish in (finish_of(choice.get("finish_reason")), Finish.HALTED):
        return choice
    return choice | {"finish_reason": _REASONS[delivery.finish]}


def _with_usage(document: Json, usage: Usage) -> dict[str, Json]:
    prompt, output = usage.prompt or 0, usage.output or 0
    counts = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
    return {**document, "usage": (document.get("usage") or {}) | counts}


def _says_something(choice: Json) -> bool:
    return any((choice.get("delta") or {}).values()) or bool(choice.get("logprobs"))
