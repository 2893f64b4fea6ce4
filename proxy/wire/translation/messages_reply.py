"""A chat reply as an Anthropic message."""

import secrets

from proxy.model.errors import BackendError
from proxy.model.events import Finish
from proxy.wire.framing import sse
from proxy.wire.messages.encoder import (
    call_events,
    error_body,
    named_event,
    progress_delta,
    progress_start,
    tool_use,
)
from proxy.wire.translation.chat_request import Fields
from proxy.wire.translation.writer import Block, Kind, Writer

_KEYS: dict[Kind, str] = {"reasoning": "thinking", "text": "text"}
_SIGNATURE = "toolmend"  # clients expect one, and no open server checks it


class MessagesWriter(Writer):
    _progress_at: int | None = None

    def progress(self, tokens: int) -> bytes:
        opening = b""
        if self._progress_at is None:
            self._progress_at = len(self.blocks)
            self.blocks.append(Block("reasoning"))
            opening = progress_start(self._progress_at)
        return opening + progress_delta(self._progress_at, tokens)

    def error(self, error: BackendError) -> Fields:
        return error_body(error.status, error.message)

    def _document(self) -> Fields:
        content = [*map(_content, self.blocks), *map(tool_use, self.calls)]
        return self._head() | self._stop() | {"content": content, "usage": self._usage()}

    def _head(self) -> Fields:
        """Claude Code merges the turns that share an id."""
        names = {"id": f"msg_{secrets.token_hex(12)}", "model": self.request.original.get("model")}
        return {"type": "message", "role": "assistant", **names}

    def _stop(self) -> Fields:
        matched = self.choice.get("stop_reason") or self.choice.get("matched_stop")
        if self.finish is Finish.LENGTH:
            reason = "max_tokens"
        elif self.finish is Finish.HALTED:
            reason = "refusal"
        elif self.calls:
            reason = "tool_use"
        elif matched in self.request.fields.get("stop", ()):
            return {"stop_reason": "stop_sequence", "stop_sequence": matched}
        else:
            reason = "end_turn"
        return {"stop_reason": reason, "stop_sequence": None}

    def _usage(self) -> Fields:
        prompt, cached, output = self.tokens
        usage = {"input_tokens": prompt - cached, "output_tokens": output}
        return usage | {"cache_read_input_tokens": cached} if cached else usage

    def _start(self) -> bytes:
        empty: Fields = {
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": self._usage(),
        }
        return named_event("message_start", message=self._head() | empty)

    def _opened(self, block: Block) -> bytes:
        return named_event(
            "content_block_start", index=len(self.blocks) - 1, content_block=_content(block)
        )

    def _delta(self, block: Block, words: str) -> bytes:
        key = _KEYS[block.kind]
        delta = {"type": f"{key}_delta", key: words}
        return named_event("content_block_delta", index=len(self.blocks) - 1, delta=delta)

    def _closed(self, block: Block) -> bytes:
        index, delta = len(self.blocks) - 1, {"type": "signature_delta", "signature": _SIGNATURE}
        signed = named_event("content_block_delta", index=index, delta=delta)
        end = named_event("content_block_stop", index=index)
        return signed + end if block.kind == "reasoning" else end

    def _last(self) -> bytes:
        calls = (call_events(n, call) for n, call in enumerate(self.calls, len(self.blocks)))
        end = named_event("message_delta", delta=self._stop(), usage=self._usage(), **self.report)
        return b"".join([*calls, end, named_event("message_stop")])

    def _heartbeat(self) -> bytes:
        return named_event("ping")

    def _failure(self, error: BackendError) -> bytes:
        return sse(self.error(error), "error")


def _content(block: Block) -> Fields:
    key = _KEYS[block.kind]
    content = {"type": key, key: block.text}
    return content | {"signature": _SIGNATURE} if block.kind == "reasoning" else content
