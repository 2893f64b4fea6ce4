"""OpenAI Responses: its items, and the streamed response."""

import time
from collections.abc import Callable

from proxy import rawjson
from proxy.errors import ApiError
from proxy.protocols.base import Request
from proxy.protocols.deltas import Assembler, Draft
from proxy.protocols.framing import sse
from proxy.protocols.stream import Stream
from proxy.reply import Reply, Result, WireCall, new_id
from repair.values import Json

_ENDS = ("response.completed", "response.incomplete")
_TEXT_CLOSERS = ("response.output_text.done", "response.content_part.done")


def blank(model: str) -> dict[str, Json]:
    head = {"id": f"resp_{new_id()}", "object": "response", "created_at": int(time.time())}
    return {**head, "model": model, "status": "in_progress", "output": []}


def message(text: str) -> dict[str, Json]:
    part = {"type": "output_text", "text": text, "annotations": []}
    head = {"id": f"msg_{new_id()}", "type": "message", "role": "assistant"}
    return {**head, "status": "completed", "content": [part]}


def function_call(call: WireCall) -> dict[str, Json]:
    item = {"id": f"fc_{call.id}", **call.wire, "type": "function_call", "status": "completed"}
    return item | {"call_id": call.id, "name": call.name, "arguments": call.arguments}


def text_parts(item: Json) -> list[Json]:
    parts = item.get("content") or () if item["type"] == "message" else ()
    return [part for part in parts if part["type"] == "output_text"]


def read_call(reply: Reply, item: Json, data: bytes, *path: str | int) -> WireCall:
    arguments = item.get("arguments")
    if not isinstance(arguments, str | None):
        arguments = rawjson.source(data, *path, "arguments")
        reply.fixes["object-arguments"] = None
    name, opaque = str(item.get("name") or ""), bool(item.get("namespace"))
    return WireCall(item.get("call_id"), name, arguments, item, opaque)


def read_other(reply: Reply, item: Json) -> None:
    refuses = item["type"] == "message" and len(text_parts(item)) < len(item.get("content") or ())
    if refuses or item["type"] not in ("message", "reasoning"):
        reply.other_output = True
        reply.other_calls |= item["type"].endswith("_call")


def finish_of(response: Json, has_calls: bool) -> str:
    status: str = response.get("status") or "completed"
    if status == "completed":
        return "tool_calls" if has_calls else "stop"
    return "length" if status == "incomplete" else status


def settle(response: dict[str, Json], result: Result) -> None:
    finish = result.decisions[0].finish
    statuses = {"stop": "completed", "tool_calls": "completed", "length": "incomplete"}
    response["status"] = statuses.get(finish, finish)
    if result.usage:
        response["usage"] = result.usage


class ResponsesStream(Stream):
    """Items and events are renumbered, since calls go last and llama.cpp numbers nothing."""

    def __init__(self, model: str, new_reply: Callable[[], Reply], hide_logprobs: bool) -> None:
        super().__init__(model, new_reply, hide_logprobs)
        self._response: Json = None
        self._final: Json = None
        self._sequence = 0
        self._calls = Assembler(self.reply())
        self._items: list[Json] = []
        # By item id and by the backend's index: our index for the item, or the call it is.
        self._places: dict[Json, int | Draft] = {}
        self._texts: dict[tuple[int, int], list[str]] = {}  # sent, by item and part
        self._closers: list[Json] = []  # they repeat the text, so they wait while some is held

    def _error_in(self, event: Json) -> Json:
        if event.get("type") == "response.failed":
            return event["response"].get("error") or event
        return event.get("error") or (event if event.get("type") == "error" else None)

    def _event(self, frame: bytes, data: bytes, event: Json) -> None:
        kind, reply = event["type"], self.reply()
        if kind in _ENDS:
            self._final, self.answer.complete = event["response"], True
            self.answer.usage = self._final.get("usage") or {}
            self._final.setdefault("status", kind.removeprefix("response."))
            if not self._calls.drafts:
                for index, item in enumerate(self._final.get("output") or ()):
                    if item["type"] == "function_call":
                        self._call(None, read_call(reply, item, data, "response", "output", index))
            reply.finish = finish_of(self._final, bool(self._calls.drafts))
        elif "response" in event:
            self._response = event["response"]
            self._emit({**event, "response": {"output": [], **self._response}}, frame, event)
        elif (place := self._place(event, data)) is None:
            self._emit(event)
        elif isinstance(place, Draft):
            if kind.endswith(".delta"):
                place.fragments.append(event["delta"])
            elif kind == "response.function_call_arguments.done" and event.get("arguments"):
                place.fragments = [event["arguments"]]
            self._hold(len(event.get("delta") or "") + 32, len(self._calls.drafts))
        else:
            self._pass(frame, event, place)

    def _place(self, event: Json, data: bytes) -> int | Draft | None:
        item = event.get("item")
        item_id = (item.get("id") or item.get("call_id")) if item else event.get("item_id")
        keys = [key for key in (item_id, event.get("output_index")) if key is not None]
        place = next((self._places[key] for key in keys if key in self._places), None)
        if item is None:
            return place
        if event["type"].endswith(".added") and item_id not in self._places:
            place = None
        if item["type"] == "function_call":
            call = read_call(self.reply(), item, data, "item")
            place = self._call(place if isinstance(place, Draft) else None, call)
        else:
            if not isinstance(place, int):
                place = len(self._items)
                self._items.append(item)
            self._items[place] = item
            read_other(self.reply(), item)
        self._places |= dict.fromkeys(keys, place)
        return place

    def _call(self, draft: Draft | None, call: WireCall) -> Draft:
        if draft is None:
            draft = Draft(call)
            self._calls.drafts.append(draft)
        draft.call, draft.fragments = call, [call.arguments] if call.arguments else draft.fragments
        self._hold(len(call.arguments or "") + 32, len(self._calls.drafts))
        return draft

    def _pass(self, frame: bytes, original: Json, index: int) -> None:
        kind, reply = original["type"], self.reply()
        event = {**original, "output_index": index}
        if kind.startswith(("response.output_text.", "response.content_part.")):
            event.setdefault("content_index", 0)
        if kind == "response.output_text.delta":
            event["delta"] = self._say(reply, event["delta"])
            self._texts.setdefault((index, event["content_index"]), []).append(event["delta"])
            if not event["delta"]:
                return
        elif kind.startswith("response.reasoning") and kind.endswith(".delta"):
            reply.think(event["delta"])
        elif self._items[index]["type"] == "message" and kind.endswith(".done"):
            if not self._texts:  # text that came only whole
                reply.other_output = True
            if reply.withheld:
                self._closers.append(event)
                return
        self._emit(event, frame, original)

    def _emit(self, event: Json, frame: bytes = b"", original: Json = None) -> None:
        event = {**event, "sequence_number": self._sequence}
        self._sequence += 1
        self._out.append(frame if event == original else sse(event, event["type"]))

    def _begin(self) -> None:
        if self._response is None:
            self._response = blank(self.model)
            self._emit({"type": "response.created", "response": self._response})

    def _collect(self) -> None:
        self._calls.collect()

    def _close(self, result: Result) -> None:
        decision = result.decisions[0]
        self._begin()
        text = decision.text
        if text and self._texts and self._closers:
            self._text_delta(*next(reversed(self._texts)), text)
            text = ""
        for (index, number), pieces in self._texts.items():
            parts = self._items[index].setdefault("content", [])
            parts += message("")["content"] * (number + 1 - len(parts))
            parts[number] = {**parts[number], "text": "".join(pieces)}
        for event in self._closers:
            self._emit(self._agreeing(event))
        if text:
            self._add_message(text)
        for call in decision.calls:
            self._add_call(function_call(call))
        response = {**self._response, **(self._final or {}), "output": self._items}
        settle(response, result)
        report = {"toolmend": result.report} if result.report else {}
        kind = _ENDS[response["status"] == "incomplete"]
        self._emit({"type": kind, "response": response | report, **report})

    def _agreeing(self, event: Json) -> Json:
        """A closing event, with its copy of the text made the same as what was sent."""
        item = self._items[event["output_index"]]
        if event["type"] not in _TEXT_CLOSERS:
            return {**event, "item": item} if "item" in event else event
        part = item["content"][event["content_index"]]
        return {**event, "part": part} if "part" in event else {**event, "text": part["text"]}

    def _text_delta(self, index: int, number: int, text: str) -> None:
        self._texts.setdefault((index, number), []).append(text)
        fields = {"content_index": number, "delta": text, "logprobs": []}
        self._item_event("output_text.delta", index, **fields)

    def _add_message(self, text: str) -> None:
        item, index = message(text), len(self._items)
        self._items.append(item)
        part = item["content"][0]
        opening = {**item, "status": "in_progress", "content": []}
        self._item_event("output_item.added", index, item=opening)
        self._item_event("content_part.added", index, content_index=0, part={**part, "text": ""})
        self._text_delta(index, 0, text)
        self._item_event("output_text.done", index, content_index=0, text=text, logprobs=[])
        self._item_event("content_part.done", index, content_index=0, part=part)
        self._item_event("output_item.done", index, item=item)

    def _add_call(self, item: Json) -> None:
        index, arguments = len(self._items), item["arguments"]
        self._items.append(item)
        opening = {**item, "status": "in_progress", "arguments": ""}
        self._item_event("output_item.added", index, item=opening)
        self._item_event("function_call_arguments.delta", index, delta=arguments)
        self._item_event(
            "function_call_arguments.done", index, name=item["name"], arguments=arguments
        )
        self._item_event("output_item.done", index, item=item)

    def _item_event(self, kind: str, index: int, **fields: Json) -> None:
        if "item" not in fields:
            fields["item_id"] = self._items[index].get("id")
        self._emit({"type": f"response.{kind}", "output_index": index, **fields})

    def heartbeat(self) -> bytes:
        """A real event: Codex's idle timer does not count comments."""
        self._begin()
        self._emit({"type": "response.in_progress", "response": {"output": [], **self._response}})
        return self._flush()

    def fail(self, error: ApiError) -> bytes:
        """The SDKs raise on the first event, and Codex reads the second."""
        self._begin()
        detail = {"code": error.code, "message": error.message}
        self._emit({"type": "error", **detail, "param": None, **Request.error(error)})
        failed = {"output": [], **self._response, "status": "failed", "error": detail}
        self._emit({"type": "response.failed", "response": failed})
        return self._flush()
