"""OpenAI Responses: the request and the plain response."""

from collections.abc import Callable, Iterator

from msgspec import Raw, Struct
from msgspec.json import Decoder

from proxy import rawjson
from proxy.protocols import responses_stream as wire
from proxy.protocols.base import NULL, Body, Request, rewrite_texts
from proxy.protocols.stream import Stream
from proxy.reply import Answer, Reply, Result, WireCall
from repair.values import Json


class _Item(Struct, gc=False):
    type: Json = None
    arguments: Json = None


class _Body(Body):
    input: str | list[_Item] | None = None
    max_output_tokens: Json = None
    text: dict[str, Json] | None = None
    background: Json = None


_BODY = Decoder(_Body)


class ResponsesRequest(Request):
    name = "responses"
    path = "/responses"
    history_key = "input"
    text_type = "input_text"
    stream_fields = ("stream_options",)

    def __init__(self, body: bytes) -> None:
        fields = rawjson.typed(_BODY, body)
        self._take(fields)
        # A background response is fetched later, from a route that we only relay.
        self.tools = NULL if fields.background else fields.tools
        self.token_limit = fields.max_output_tokens
        self.formatted = (fields.text or {}).get("format") not in (None, {"type": "text"})
        items = fields.input if isinstance(fields.input, list) else []
        self.after_tool_result = bool(items) and str(items[-1].type).endswith("_output")
        arguments = [item.arguments for item in items if item.type == "function_call"]
        self.poisoned = not rawjson.are_objects(arguments)

    def earlier_calls(self, entry: Raw) -> Iterator[Raw]:
        if rawjson.members(entry).get("type") == Raw(b'"function_call"'):
            yield entry

    def exchange(self, text: str, results: list[tuple[WireCall, str]]) -> list[Json]:
        return [
            *([{"role": "assistant", "content": text}] if text.strip() else []),
            *(wire.function_call(call) for call, _ in results),
            *({"type": "function_call_output", "call_id": c.id, "output": t} for c, t in results),
        ]

    def with_note(self, last: Json, note: str) -> list[Json]:
        if isinstance(last.get("output"), str):
            return [{**last, "output": f"{last['output']}\n\n{note}"}]
        return super().with_note(last, note)

    def constraint(self, schema: Json) -> dict[str, Json]:
        return {"text": {"format": {"type": "json_schema", "name": "arguments", "schema": schema}}}

    def read(self, body: bytes) -> Answer:
        document, reply = rawjson.loads(body), Reply()
        for index, item in enumerate(document["output"]):
            if item["type"] == "function_call":
                reply.calls.append(wire.read_call(reply, item, body, "output", index))
                continue
            wire.read_other(reply, item)
            for part in wire.text_parts(item):
                reply.keep(part["text"])
            if item["type"] == "reasoning":
                for part in item.get("content") or item.get("summary") or ():
                    reply.think(part.get("text"))
        reply.finish = wire.finish_of(document, bool(reply.calls))
        return Answer({0: reply}, document.get("usage") or {}, document)

    def blank(self) -> dict[str, Json]:
        return wire.blank(self.model)

    def write(self, answer: Answer, result: Result) -> None:
        document, decision = answer.document, result.decisions[0]
        items = [item for item in document["output"] if item["type"] != "function_call"]
        parts = [part for item in items for part in wire.text_parts(item)]
        if rest := rewrite_texts(parts, decision.text):
            items.append(wire.message(rest))
        document["output"] = [item for item in items if not _is_emptied(item)]
        document["output"] += map(wire.function_call, decision.calls)
        wire.settle(document, result)

    def stream(self, new_reply: Callable[[], Reply], hide_logprobs: bool = False) -> Stream:
        return wire.ResponsesStream(self.model, new_reply, hide_logprobs)


def _is_emptied(item: Json) -> bool:
    return item["type"] == "message" and all(part.get("text") == "" for part in item["content"])
