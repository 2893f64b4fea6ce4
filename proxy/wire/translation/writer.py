"""Writing a chat reply in another protocol: what the two have in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal

from proxy.model import Json, rules
from proxy.model.calls import ToolCall, new_id
from proxy.model.errors import ApiError, BackendError, broken
from proxy.model.events import Finish
from proxy.wire import rawjson
from proxy.wire.chat.finish_reasons import finish_of
from proxy.wire.decoder import backend_error
from proxy.wire.framing import SSE, Framer, sse_data
from proxy.wire.translation.chat_request import ChatRequest, Fields

Kind = Literal["reasoning", "text"]


@dataclass(slots=True)
class Block:
    kind: Kind
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Writer(ABC):
    """One reply. Text goes out as it comes, in a new block for each kind, and calls last."""

    def __init__(self, request: ChatRequest) -> None:
        self.request = request
        self.blocks: list[Block] = []
        self.choice: Fields = {}  # the one with the finish reason
        self.usage: Fields = {}
        self.report: Fields = {}  # our `toolmend` object
        self._calls: dict[Json, tuple[ToolCall, list[str]]] = {}
        self._framer = Framer(SSE)
        self._open: Block | None = None
        self._has_begun = self._has_ended = False

    def whole(self, body: bytes) -> bytes:
        """Raises one of `rawjson.UNREADABLE` if `body` is no chat reply."""
        document = rawjson.loads(body)
        self._take(document, document["choices"][0]["message"])
        return rawjson.dumps(self._document() | self.report)

    def feed(self, data: bytes) -> bytes:
        try:
            frames, out, start = self._framer.feed(data), [], 0
        except ApiError as error:
            return b"" if self._has_ended else self.fail_with(error)
        while start < len(frames) and not self._has_ended:
            end = self._framer.end_of(frames, start)
            try:
                out.append(self._frame(sse_data(frames[start:end])))
            except rawjson.UNREADABLE:
                out.append(self.fail_with(broken("has an event that cannot be read")))
            start = end
        return b"".join(out)

    def end(self) -> bytes:
        """The chat stream is over."""
        return self.feed(b"\n\ndata: [DONE]\n\n")

    def heartbeat(self) -> bytes:
        return b"" if self._has_ended else self._begin() + self._heartbeat()

    def progress(self, tokens: int) -> bytes:
        return b""

    def pause(self) -> bytes:
        """A call has begun. Agents show a block only once it is closed."""
        block, self._open = self._open, None
        return self._closed(block) if block else b""

    @property
    def finish(self) -> Finish | None:
        return finish_of(self.choice.get("finish_reason"))

    @property
    def calls(self) -> list[ToolCall]:
        return [
            ToolCall(call.id or new_id(), call.name, "".join(pieces) or "{}")
            for call, pieces in self._calls.values()
        ]

    @property
    def tokens(self) -> tuple[int, int, int]:
        """The prompt's, those of them that were cached, and the output's."""
        cached = (self.usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        counts = self.usage.get("prompt_tokens"), cached, self.usage.get("completion_tokens")
        prompt, cached, output = (rawjson.count(each) or 0 for each in counts)
        return prompt, min(cached, prompt), output

    def _frame(self, data: bytes) -> bytes:
        if data.strip() == b"[DONE]":
            return self._done()
        if not data.startswith(b"{"):
            return b""
        chunk = rawjson.loads(data)
        if chunk.get("error") or chunk.get("object") == "error":
            return self._fail(backend_error(chunk, 500))
        choices = chunk.get("choices")
        return self._begin() + self._take(chunk, (choices and choices[0].get("delta")) or {})

    def _take(self, chunk: Fields, delta: Fields) -> bytes:
        if chunk.get("choices") and chunk["choices"][0].get("finish_reason"):
            self.choice = chunk["choices"][0]
        self.usage = chunk.get("usage") or self.usage
        if "toolmend" in chunk and not _is_only_of_chat(chunk["toolmend"]):
            self.report = {"toolmend": chunk["toolmend"]}
        for position, part in enumerate(delta.get("tool_calls") or ()):
            function = part.get("function") or {}
            call = ToolCall(part.get("id") or "", function.get("name") or "", "")
            _, pieces = self._calls.setdefault(part.get("index", position), (call, []))
            pieces.append(rawjson.text_of_value(function.get("arguments") or ""))
        thought = delta.get("reasoning_content") or delta.get("reasoning")
        words = delta.get("content") or delta.get("refusal")
        return self.say("reasoning", thought) + self.say("text", words)

    def say(self, kind: Kind, words: Json) -> bytes:
        if isinstance(words, list):
            words = "".join(part.get("text") or "" for part in words)
        if not words:
            return b""
        opening = b""
        if self._open is None or self._open.kind != kind:
            opening = self.pause()
            self._open = Block(kind)
            self.blocks.append(self._open)
            opening += self._opened(self._open)
        self._open.pieces.append(words)
        return opening + self._delta(self._open, words)

    def _begin(self) -> bytes:
        has_begun, self._has_begun = self._has_begun, True
        return b"" if has_begun else self._start()

    def _done(self) -> bytes:
        if self.finish is None:
            return self.fail_with(broken("stopped before its end"))
        self._has_ended = True
        return self._begin() + self.pause() + self._last()

    def fail_with(self, error: ApiError) -> bytes:
        return self._fail(BackendError(error.message, (error.code,), error.status))

    def _fail(self, error: BackendError) -> bytes:
        self._has_ended = True
        return self._begin() + self._failure(error)

    @abstractmethod
    def error(self, error: BackendError) -> Fields:
        """An error's body, in the backend's own words."""

    @abstractmethod
    def _document(self) -> Fields: ...

    @abstractmethod
    def _start(self) -> bytes: ...

    @abstractmethod
    def _opened(self, block: Block) -> bytes:
        """`block` is the last of `blocks`, here and in the next two."""

    @abstractmethod
    def _delta(self, block: Block, words: str) -> bytes: ...

    @abstractmethod
    def _closed(self, block: Block) -> bytes: ...

    @abstractmethod
    def _last(self) -> bytes:
        """The calls, and the reply's end."""

    @abstractmethod
    def _heartbeat(self) -> bytes: ...

    @abstractmethod
    def _failure(self, error: BackendError) -> bytes: ...


def _is_only_of_chat(report: Fields) -> bool:
    """The stop reason is written from the calls, so a finish that was put right changes nothing."""
    return [hint["rule"] for hint in report["hints"]] == [rules.FINISH_REASON.id]
