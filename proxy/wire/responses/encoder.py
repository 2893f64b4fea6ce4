import re
import time
from collections.abc import Iterable
from typing import Literal

from proxy.model import Json
from proxy.model.calls import ToolCall, new_id
from proxy.model.edits import Peek
from proxy.model.errors import ApiError
from proxy.model.events import Finish, Other, Text, Thought
from proxy.model.verdict import Deliver
from proxy.wire import rawjson
from proxy.wire.encoder import ComposingEncoder, spread
from proxy.wire.framing import sse
from proxy.wire.responses import items
from proxy.wire.responses.items import Item
from proxy.wire.responses.message import EventFields, MessageItem

_SEQUENCE_NUMBER = re.compile(rb'"sequence_number": ?(\d+)')
_OWN_TEXT = {
    "output_index": None,
    "content_index": 0,
}  # it goes into the open message, or a new one
_OVER_ANY_WINDOW = 100_000_000  # tokens


class ResponsesEncoder(ComposingEncoder):
    """Items and events are renumbered, since calls go last and llama.cpp numbers nothing."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._response: Json = None
        self._final: Item = {}
        self._sequence = 0
        self._items: list[Item] = []
        self._indexes: dict[int, int] = {}  # the backend's to ours, for items that are no message
        self._message: MessageItem | None = None
        # These are about the run of deltas that is passing: their source, our event for them, and
        # their texts so far.
        self._source: Json = None
        self._delta: EventFields = {}
        self._as_sent = False
        self._texts: list[str] = []
        # The latest delta of the reasoning item that is open, and its texts so far.
        self._thought_at: EventFields = {}
        self._thoughts: list[str] = []
        self._own_thought: list[str] = []  # the texts of the reasoning item that `say` has open

    def say(self, kind: Literal["text", "reasoning"], words: str) -> bytes:
        opening = self._begin()
        if kind == "text":
            return opening + self._close_own_thought() + self._text(Text(words, b"", _OWN_TEXT))
        if not self._own_thought:
            opening += self._close_message() + self._open_own_thought()
        self._own_thought.append(words)
        return opening + self._in_own_thought("reasoning_text.delta", delta=words)

    def end_with(self, fields: dict[str, Json]) -> None:
        self._final = fields

    def composed(self, reasoning: str, conclusion: Deliver) -> dict[str, Json]:
        output = [items.reasoning(reasoning)] if reasoning else []
        return self._rewritten(self._blank() | self._final | {"output": output}, conclusion)

    def _open_own_thought(self) -> bytes:
        item = items.reasoning("")
        self._items.append(item | {"status": "in_progress", "content": []})
        added = self._last_item("added")
        return added + self._in_own_thought("content_part.added", part=item["content"][0])

    def _close_own_thought(self) -> bytes:
        if not self._own_thought:
            return b""
        text, self._own_thought = "".join(self._own_thought), []
        item = self._items[-1] = items.reasoning(text) | {"id": self._items[-1]["id"]}
        return (
            self._in_own_thought("reasoning_text.done", text=text)
            + self._in_own_thought("content_part.done", part=item["content"][0])
            + self._last_item("done")
        )

    def _in_own_thought(self, kind: str, **fields: Json) -> bytes:
        place = {"item_id": self._items[-1]["id"], "output_index": len(self._items) - 1}
        return self._event({"type": f"response.{kind}", **place, "content_index": 0, **fields})

    def _last_item(self, stage: Literal["added", "done"]) -> bytes:
        at = {"output_index": len(self._items) - 1, "item": self._items[-1]}
        return self._event({"type": f"response.output_item.{stage}", **at})

    def _blank(self) -> dict[str, Json]:
        head = {"id": f"resp_{new_id()}", "object": "response", "created_at": int(time.time())}
        return {**head, "model": self.model, "status": "in_progress", "output": [], **self._head}

    def _without_our_extras(self, body: bytes) -> bytes:
        if Peek("messages") not in self.our_edits:
            return body
        return rawjson.dumps(self._unpeeked(rawjson.members(body)))

    def _unpeeked(self, response: Item) -> Item:
        if Peek("messages") not in self.our_edits:
            return response
        return response | dict.fromkeys(response.keys() & {"input_messages", "output_messages"})

    def _rewritten(self, document: Json, conclusion: Deliver) -> dict[str, Json]:
        (delivery,) = conclusion.deliveries
        if conclusion.stored_as:  # a stream cannot do this: the SDK raises if its id changes
            document = document | {"id": conclusion.stored_as}
        output = [item for item in document["output"] if item["type"] not in items.CALL_TYPES]
        parts = [part for item in output for part in items.text_parts(item)]
        texts, rest = spread((part["text"] for part in parts), delivery)
        for part, text in zip(parts, texts, strict=True):
            part["text"] = text
        output.append(items.message(items.text_part(rest)))
        output = [item for item in output if not _is_emptied(item)]
        return _settled(document, conclusion) | {
            "output": [*output, *map(items.call_item, delivery.calls)]
        }

    def _text(self, event: Text) -> bytes:
        if not event.text:
            return b""
        opening = b"" if event.source is self._source else self._begin_text(event.source)
        self._texts.append(event.text)
        return opening + self._pass(event)

    def _begin_text(self, source: Json) -> bytes:
        opening, message = self._open_message(source["output_index"])
        number = source["content_index"]
        opening += self._events(message.open_part(number))
        delta = {"type": "response.output_text.delta", "logprobs": [], **source}
        self._follow(source, delta | message.place(number))
        self._texts = message.texts_of(number)
        return opening

    def _thought(self, event: Thought) -> bytes:
        if event.source is not self._source:
            self._follow(event.source, self._placed(event.source))
            self._thought_at = self._delta
        self._thoughts.append(event.text)
        return self._pass(event)

    def _close_thought(self) -> bytes:
        """Close a reasoning item that the backend left open, as it does when we stop its stream."""
        if not (self._thoughts and self._items):
            return b""
        index, text = self._thought_at["output_index"], "".join(self._thoughts)
        is_summary = "summary" in self._thought_at["type"]
        key, kind = ("summary", "summary_text") if is_summary else ("content", "reasoning_text")
        said = {key: [{"type": kind, "text": text}], "status": "incomplete"}
        item = self._items[index] = self._items[index] | said
        return self._event(
            {"type": "response.output_item.done", "output_index": index, "item": item}
        )

    def _follow(self, source: Json, delta: EventFields) -> None:
        self._source, self._delta = source, delta
        self._as_sent = all(source.get(key) == delta[key] for key in delta if key != "logprobs")

    def _pass(self, event: Text | Thought) -> bytes:
        """Write a delta. The backend's own bytes are used for as long as its numbering matches
        ours."""
        raw = event.raw
        if self._as_sent and (first := _SEQUENCE_NUMBER.search(raw)):
            self._as_sent = int(first[1]) == self._sequence and b'"output_index"' in raw
            if self._as_sent:
                self._sequence += raw.count(b'"sequence_number":')
                return raw
        return self._event(self._delta | {"delta": event.text})

    def _other(self, event: Other) -> bytes:
        source = event.source
        if source["type"] in items.LAST_EVENTS:
            self._final = self._identified(self._unpeeked(source["response"]))
            return b""
        if "response" in source:
            self._response = {"output": [], **self._identified(source["response"])}
            is_a_repeat = self.stand_in_id and source["type"] == "response.created"
            return b"" if is_a_repeat else self._event(source | {"response": self._response})
        if "output_index" not in source:
            return self._event(source)
        item = source.get("item")
        if item["type"] == "message" if item else source["output_index"] not in self._indexes:
            return self._message_event(source)
        return self._item_event(source)

    def _identified(self, response: Item) -> Item:
        return response | {"id": self.stand_in_id} if self.stand_in_id else response

    def _item_event(self, source: EventFields) -> bytes:
        out = b""
        if source["output_index"] not in self._indexes:
            out = self._close_message()
            self._indexes[source["output_index"]] = len(self._items)
            self._items.append(source["item"])
            if source["type"] != "response.output_item.added":
                out += self._event(self._placed(source) | {"type": "response.output_item.added"})
        if "item" in source:
            self._thoughts.clear()
            self._items[self._indexes[source["output_index"]]] = source["item"]
        return out + self._event(self._placed(source))

    def _placed(self, source: EventFields) -> EventFields:
        return source | {"output_index": self._indexes.get(source["output_index"], 0)}

    def _message_event(self, source: EventFields) -> bytes:
        origin, out = source["output_index"], b""
        if source["type"] == "response.output_item.added":
            out, self._message = self._close_message(), MessageItem(origin, source["item"])
            return out
        if self._message is None or self._message.origin != origin:
            if source["type"].endswith(".done") and _holds_only_text(source):
                return b""  # we have closed that item already
            out, self._message = self._close_message(), MessageItem(origin)
        if self._message.take(source):
            return out
        opening, message = self._open_message(origin)
        number = source.get("content_index", 0)
        return (
            out
            + opening
            + self._events([*message.open_part(number), source | message.place(number)])
        )

    def _open_message(self, origin: int | None) -> tuple[bytes, MessageItem]:
        out, message = self._begin(), self._message
        if message is None or origin not in (None, message.origin):
            out += self._close_message()
            message = self._message = MessageItem(origin)
        if message.index is None:
            opening = message.open(len(self._items))
            self._items.append(opening["item"])
            out += self._event(opening)
        return out, message

    def _close_message(self) -> bytes:
        if self._message is None:
            return b""
        opening = self._open_message(None)[0] if self._message.has_other_content() else b""
        message, self._message, self._source = self._message, None, None
        if message.index is None:
            return b""
        events = message.close()
        self._items[message.index] = events[-1]["item"]
        return opening + self._events(events)

    def pause(self) -> bytes:
        """An agent shows a message only once it is closed, and a long call would hide it."""
        return self._close_own_thought() + self._close_message()

    def _call(self, call: ToolCall) -> bytes:
        item, index = items.call_item(call), len(self._items)
        self._items.append(item)
        is_custom = call.kind == "custom"
        key = "input" if is_custom else "arguments"
        kind = (
            "response.custom_tool_call_input" if is_custom else "response.function_call_arguments"
        )
        at, opening = {"output_index": index}, item | {"status": "in_progress", key: ""}
        inside = at | {"item_id": item["id"]}
        return self._events(
            [
                {"type": "response.output_item.added", **at, "item": opening},
                {"type": f"{kind}.delta", **inside, "delta": call.arguments},
                {"type": f"{kind}.done", **inside, "name": call.name, key: call.arguments},
                {"type": "response.output_item.done", **at, "item": item},
            ]
        )

    def close(self, conclusion: Deliver) -> bytes:
        (delivery,) = conclusion.deliveries
        part = (self._source or {}).get("content_index", 0)
        rest = Text(delivery.text, b"", {"output_index": None, "content_index": part})
        out = [self._begin(), self._close_thought(), self._close_own_thought()]
        out += [self._text(rest), self._close_message()]
        out += map(self._call, delivery.calls)
        response = _settled(self._response | self._final, conclusion) | {"output": self._items}
        status = response["status"]
        kind = status if status in ("completed", "incomplete") else "failed"
        report = {"toolmend": conclusion.report} if conclusion.report else {}
        last = {"type": f"response.{kind}", "response": response | report, **report}
        return b"".join([*out, self._event(last)])

    def ask_to_compact(self, error: ApiError) -> bytes:
        """Codex exits at an error in an ordinary turn. But it compacts its history and goes on
        after a response that does not end the turn, and whose usage is over its window."""
        opening = self._begin() + self.pause()
        usage = items.usage(0, 0, 0, 0) | {"total_tokens": _OVER_ANY_WINDOW}
        full = {"status": "completed", "output": self._items, "usage": usage, "end_turn": False}
        last = {"type": "response.completed", "response": self._response | full}
        return opening + self._event(last)

    def heartbeat(self) -> bytes:
        return self._begin() + self._event(
            {"type": "response.in_progress", "response": self._response}
        )

    def relay_error(self, instead: ApiError) -> bytes:
        return (
            self._backends_error + self._failed(instead)
            if self._backends_error
            else self.fail(instead)
        )

    def fail(self, error: ApiError) -> bytes:
        """The SDKs raise on the first event, and Codex reads the second."""
        detail = {"code": error.code, "message": error.message, "param": None}
        opening = self._begin()
        return (
            opening
            + self._event({"type": "error", **detail, **self.error(error)})
            + self._failed(error)
        )

    def _failed(self, error: ApiError) -> bytes:
        opening, detail = self._begin(), {"code": error.code, "message": error.message}
        failed = self._response | {"status": "failed", "error": self._final.get("error") or detail}
        return opening + self._event({"type": "response.failed", "response": failed})

    def _begin(self) -> bytes:
        if self._response is not None:
            return b""
        self._response = self._blank()
        self.stand_in_id = self._response["id"]
        return self._event({"type": "response.created", "response": self._response})

    def _event(self, event: EventFields) -> bytes:
        self._sequence += 1
        return sse(event | {"sequence_number": self._sequence - 1}, event["type"])

    def _events(self, events: Iterable[EventFields]) -> bytes:
        return b"".join(map(self._event, events))


def _holds_only_text(event: EventFields) -> bool:
    parts = event["item"].get("content") or () if "item" in event else [event.get("part") or {}]
    return all(part.get("type", "output_text") == "output_text" for part in parts)


def _is_emptied(item: Item) -> bool:
    return item["type"] == "message" and all(p.get("text") == "" for p in item.get("content") or ())


def _settled(response: Item, conclusion: Deliver) -> Item:
    """With the status and the usage that the client gets."""
    if conclusion.deliveries[0].finish in (Finish.STOP, Finish.CALLS):
        cleared: Item = dict.fromkeys(response.keys() & {"error", "incomplete_details"})
        response = response | {"status": "completed", **cleared}
    elif (
        conclusion.deliveries[0].finish is Finish.LENGTH and response.get("status") != "incomplete"
    ):
        details = {"reason": "max_output_tokens"}
        response = response | {"status": "incomplete", "incomplete_details": details}
    if conclusion.usage:
        prompt, output = conclusion.usage.prompt or 0, conclusion.usage.output or 0
        counts = {"input_tokens": prompt, "output_tokens": output, "total_tokens": prompt + output}
        response = response | {"usage": (response.get("usage") or {}) | counts}
    return response
