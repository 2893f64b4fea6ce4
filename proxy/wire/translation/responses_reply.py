"""A chat reply as a response, with each call in the form in which its tool was declared."""

import secrets
import time

from msgspec.structs import replace

from proxy.model import Json
from proxy.model.calls import ToolCall
from proxy.model.errors import BackendError
from proxy.model.events import CUTS, Finish
from proxy.wire.framing import sse
from proxy.wire.responses import items
from proxy.wire.translation.chat_request import ChatRequest, Fields
from proxy.wire.translation.writer import Block, Kind, Writer
from repair.internal import strict_object

ID_PREFIX = "resp_translated_"
_PARTS: dict[Kind, str] = {"reasoning": "reasoning_text", "text": "output_text"}
# A response repeats these, and typed clients insist on the first three.
_ECHOED: Fields = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
_ECHOED |= dict.fromkeys(("model", "temperature", "top_p", "max_output_tokens", "metadata"))


class ResponsesWriter(Writer):
    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request)
        self._id, self._created, self._events = secrets.token_hex(12), int(time.time()), 0

    def error(self, error: BackendError) -> Fields:
        kind = "invalid_request_error" if error.status < 500 else "api_error"
        code = next((each for each in reversed(error.kinds) if not each.isdigit()), None)
        return {"error": {"message": error.message, "type": kind, "param": None, "code": code}}

    def _document(self) -> Fields:
        output = [self._item(index, block) for index, block in enumerate(self.blocks)]
        output += map(self._call_item, self.calls)
        response = self._head("completed") | {"output": output, "usage": self._usage()}
        if self.finish not in CUTS:
            return response
        reason = "max_output_tokens" if self.finish is Finish.LENGTH else "content_filter"
        return response | {"status": "incomplete", "incomplete_details": {"reason": reason}}

    def _head(self, status: str) -> Fields:
        echoed = {key: self.request.original.get(key, usual) for key, usual in _ECHOED.items()}
        names = {"id": ID_PREFIX + self._id, "object": "response", "created_at": self._created}
        return names | echoed | {"status": status, "store": False, "output": []}

    def _usage(self) -> Fields:
        prompt, cached, output = self.tokens
        thought = (self.usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        return {
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": cached},
            "output_tokens": output,
            "output_tokens_details": {"reasoning_tokens": thought or 0},
            "total_tokens": prompt + output,
        }

    def _item_id(self, index: int, block: Block) -> str:
        return f"{'msg' if block.kind == 'text' else 'rs'}_{self._id}_{index}"

    def _item(self, index: int, block: Block) -> Fields:
        thought = {"type": "reasoning", "summary": [], "content": [_part(block)]}
        item = items.message(_part(block)) if block.kind == "text" else thought
        return item | {"id": self._item_id(index, block)}

    def _call_item(self, call: ToolCall) -> Fields:
        if tool := self.request.tools.get(call.name):
            call = replace(call, name=tool.name, namespace=tool.namespace)
            text = (strict_object(call.arguments) or {}).get("input")
            if tool.kind == "custom" and isinstance(text, str):
                call = replace(call, kind="custom", arguments=text)
        return items.call_item(call)

    def _event(self, kind: str, **fields: Json) -> bytes:
        self._events += 1
        return sse({"type": kind, "sequence_number": self._events - 1, **fields}, kind)

    def _place(self, block: Block) -> Fields:
        index = len(self.blocks) - 1
        return {"item_id": self._item_id(index, block), "output_index": index, "content_index": 0}

    def _start(self) -> bytes:
        return self._event("response.created", response=self._head("in_progress"))

    def _opened(self, block: Block) -> bytes:
        index = len(self.blocks) - 1
        item = self._item(index, block) | {"content": [], "status": "in_progress"}
        added = self._event("response.output_item.added", output_index=index, item=item)
        return added + self._event(
            "response.content_part.added", **self._place(block), part=_part(block)
        )

    def _delta(self, block: Block, words: str) -> bytes:
        kind = f"response.{_PARTS[block.kind]}.delta"
        return self._event(kind, **self._place(block), delta=words, logprobs=[])

    def _closed(self, block: Block) -> bytes:
        place, index = self._place(block), len(self.blocks) - 1
        return (
            self._event(
                f"response.{_PARTS[block.kind]}.done", **place, text=block.text, logprobs=[]
            )
            + self._event("response.content_part.done", **place, part=_part(block))
            + self._event(
                "response.output_item.done", output_index=index, item=self._item(index, block)
            )
        )

    def _last(self) -> bytes:
        response, first = self._document(), len(self.blocks)
        calls = [self._call(*each) for each in enumerate(response["output"][first:], first)]
        end = self._event(f"response.{response['status']}", response=response, **self.report)
        return b"".join([*calls, end])

    def _call(self, index: int, item: Fields) -> bytes:
        key = "input" if "input" in item else "arguments"
        stem, place = (
            f"response.{item['type']}_{key}",
            {"item_id": item["id"], "output_index": index},
        )
        begun = item | {key: "", "status": "in_progress"}
        return (
            self._event("response.output_item.added", output_index=index, item=begun)
            + self._event(f"{stem}.delta", **place, delta=item[key])
            + self._event(f"{stem}.done", **place, name=item["name"], **{key: item[key]})
            + self._event("response.output_item.done", output_index=index, item=item)
        )

    def _heartbeat(self) -> bytes:
        return self._event("response.in_progress", response=self._head("in_progress"))

    def _failure(self, error: BackendError) -> bytes:
        fields = self.error(error)["error"]
        failure = {"code": fields["code"] or "server_error", "message": error.message}
        failed = self._head("failed") | {"error": failure}
        # The SDKs raise on the first event, and Codex reads the second.
        first = self._event("error", **failure, param=None, error=fields)
        return first + self._event("response.failed", response=failed)


def _part(block: Block) -> Fields:
    thought = {"type": "reasoning_text", "text": block.text}
    return items.text_part(block.text) if block.kind == "text" else thought
