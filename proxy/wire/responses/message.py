"""A message item on its way out. Its closing events repeat its text, so we write them ourselves."""

from dataclasses import dataclass, field

from proxy.model import Json
from proxy.wire.responses import items
from proxy.wire.responses.items import Item

EventFields = dict[str, Json]


@dataclass
class _Part:
    fields: Item
    number: int | None = None  # ours, once the client has heard of it
    sent: list[str] = field(default_factory=list)
    logprobs: Json = field(default_factory=list)


class MessageItem:
    """The item is announced only with its first content, so one that held only a call never
    shows."""

    def __init__(self, origin: int | None, item: Item | None = None) -> None:
        self.origin = origin  # the backend's index for it
        self.index: int | None = None  # ours
        self._item = items.message() | (item or {})
        self._parts: dict[int, _Part] = {}  # by the backend's number

    def take(self, event: EventFields) -> bool:
        """Keep what the backend says of the item or a part. False for an event that must pass."""
        kind = event["type"].removeprefix("response.")
        if kind == "output_item.done":
            self._item = self._item | event["item"] | {"id": self._item["id"]}
            for number, fields in enumerate(event["item"].get("content") or ()):
                self._part(number).fields = fields
        elif kind in ("content_part.added", "content_part.done"):
            self._part(event["content_index"]).fields = event["part"]
        elif kind == "output_text.done":
            self._part(event["content_index"]).logprobs = event.get("logprobs") or []
        else:
            return False
        return True

    def has_other_content(self) -> bool:
        return any(part.fields["type"] != "output_text" for part in self._parts.values())

    def open(self, index: int) -> EventFields:
        self.index = index
        item = self._item | {"status": "in_progress", "content": []}
        return {"type": "response.output_item.added", "output_index": index, "item": item}

    def open_part(self, number: int) -> list[EventFields]:
        part = self._part(number)
        if part.number is not None:
            return []
        part.number = sum(each.number is not None for each in self._parts.values())
        fields = part.fields | ({"text": ""} if "text" in part.fields else {})
        return [self._event("content_part.added", part, part=fields)]

    def place(self, number: int) -> EventFields:
        """Where the events of one part belong, in the client's numbers."""
        part = self._part(number)
        return {
            "item_id": self._item["id"],
            "output_index": self.index,
            "content_index": part.number,
        }

    def texts_of(self, number: int) -> list[str]:
        """The list to which each text that goes out must be added."""
        return self._part(number).sent

    def close(self) -> list[EventFields]:
        """The last of these events holds the whole item."""
        events, content = [], []
        for number, part in self._parts.items():
            if part.fields["type"] != "output_text":
                events += self.open_part(number)
        opened = [part for part in self._parts.values() if part.number is not None]
        for part in sorted(opened, key=lambda each: each.number or 0):
            fields = part.fields
            if fields["type"] == "output_text":
                text = "".join(part.sent)
                fields = fields | {"text": text}
                done = self._event("output_text.done", part, text=text, logprobs=part.logprobs)
                events.append(done)
            events.append(self._event("content_part.done", part, part=fields))
            content.append(fields)
        status = "incomplete" if self._item.get("status") == "incomplete" else "completed"
        item = self._item | {"status": status, "content": content}
        done = {"type": "response.output_item.done", "output_index": self.index, "item": item}
        return [*events, done]

    def _part(self, number: int) -> _Part:
        return self._parts.get(number) or self._parts.setdefault(number, _Part(items.text_part("")))

    def _event(self, kind: str, of: _Part, **fields: Json) -> EventFields:
        place = {
            "item_id": self._item["id"],
            "output_index": self.index,
            "content_index": of.number,
        }
        return {"type": f"response.{kind}", **place, **fields}
