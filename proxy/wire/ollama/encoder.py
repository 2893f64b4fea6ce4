from collections.abc import Iterable
from datetime import UTC, datetime

from proxy.model import Json
from proxy.model.calls import ToolCall
from proxy.model.edits import Peek
from proxy.model.errors import ApiError
from proxy.model.events import Finish, Other, Text, Thought
from proxy.model.verdict import Deliver, Delivery
from proxy.wire import rawjson
from proxy.wire.encoder import ProtocolEncoder, delivered_text
from proxy.wire.framing import line
from proxy.wire.rawjson import without


class OllamaEncoder(ProtocolEncoder):
    """The line with `done` waits for the verdict, since calls go before it."""

    content_type = "application/x-ndjson"
    _last: Other | None = None

    def error(self, error: ApiError) -> dict[str, Json]:
        return {"error": error.message}

    def _blank(self) -> dict[str, Json]:
        return self._own_line() | {"done": True}

    def _without_our_extras(self, body: bytes) -> bytes:
        if Peek("logprobs") not in self.our_edits:
            return body
        return rawjson.dumps(without(rawjson.members(body), "logprobs"))

    def _rewritten(self, document: Json, conclusion: Deliver) -> dict[str, Json]:
        (delivery,) = conclusion.deliveries
        text = delivered_text(document["message"].get("content") or "", delivery)
        return _finished(document, conclusion) | {"message": _message(document, text, delivery)}

    def _text(self, event: Text) -> bytes:
        if event.raw:
            return self._line(event.raw, event.source)
        message = event.source["message"] | {"content": event.text}
        return self._line(b"", event.source | {"message": message})

    def _thought(self, event: Thought) -> bytes:
        return self._line(event.raw, event.source)

    def _other(self, event: Other) -> bytes:
        return self._line(event.raw, event.source)

    def _line(self, raw: bytes, source: Json) -> bytes:
        if source.get("done"):
            self._last = Other(raw, source)
            return b""
        if raw:
            return raw
        says_something = any(without(source["message"], "role").values()) or source.get("logprobs")
        return line(source) if says_something else b""

    def close(self, conclusion: Deliver) -> bytes:
        (delivery,) = conclusion.deliveries
        last = self._last or Other(b"", self._blank())
        raw, done, before = last.raw, last.source, b""
        if delivery.text or delivery.calls:
            said, own = done["message"].get("content") or "", self._own_line()
            before = line(own | {"message": _message(own, said + delivery.text, delivery)})
            if said:
                raw, done = b"", done | {"message": done["message"] | {"content": ""}}
        if conclusion.report:
            return before + line(_finished(done, conclusion) | {"toolmend": conclusion.report})
        return before + (raw or line(done))

    def _own_line(self) -> dict[str, Json]:
        message = {"role": "assistant", "content": ""}
        now = datetime.now(UTC).isoformat().replace("+00:00", "Z")
        return {"model": self.model, "created_at": now, "message": message, "done": False}

    def heartbeat(self) -> bytes:
        return line(self._own_line())

    def fail(self, error: ApiError) -> bytes:
        return line(self.error(error))


def wire_calls(calls: Iterable[ToolCall]) -> list[Json]:
    wires = []
    for index, call in enumerate(calls):
        source = call.source or {}
        fields = {"index": index, "name": call.name, "arguments": rawjson.embedded(call.arguments)}
        wires.append(source | {"id": call.id, "function": source.get("function", {}) | fields})
    return wires


def _message(source: Json, text: str, delivery: Delivery) -> dict[str, Json]:
    calls = {"tool_calls": wire_calls(delivery.calls)} if delivery.calls else {}
    return without(source["message"], "tool_calls") | {"content": text, **calls}


def _finished(done: dict[str, Json], conclusion: Deliver) -> dict[str, Json]:
    if conclusion.deliveries[0].finish in (Finish.STOP, Finish.CALLS):
        done = done | {"done_reason": "stop"}
    elif conclusion.deliveries[0].finish is Finish.LENGTH:
        done = done | {"done_reason": "length"}
    if conclusion.usage:
        counts = {
            "prompt_eval_count": conclusion.usage.prompt,
            "eval_count": conclusion.usage.output,
        }
        done = done | {key: count or 0 for key, count in counts.items()}
    return done
