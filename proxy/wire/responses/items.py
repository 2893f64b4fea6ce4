"""The items of a response, and its status."""

from proxy.model import Json
from proxy.model.calls import ToolCall, new_id
from proxy.model.events import Finish, finish_of
from proxy.wire.rawjson import without

Item = dict[str, Json]
CALL_TYPES = ("function_call", "custom_tool_call")
LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def finish_in(response: Json) -> Finish | None:
    """A completed response has the finish STOP, with calls or without."""
    status = response.get("status") or "completed"
    if status != "incomplete":
        return finish_of(status)
    is_filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
    return Finish.HALTED if is_filtered else Finish.LENGTH


def text_part(text: str) -> Item:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def text_parts(item: Item) -> list[Item]:
    parts = item.get("content") or () if item["type"] == "message" else ()
    return [part for part in parts if part["type"] == "output_text"]


def message(*parts: Item) -> Item:
    head = {"id": f"msg_{new_id()}", "type": "message", "role": "assistant"}
    return {**head, "status": "completed", "content": list(parts)}


def reasoning(text: str) -> Item:
    head = {"id": f"rs_{new_id()}", "type": "reasoning", "status": "completed"}
    return {**head, "summary": [], "content": [{"type": "reasoning_text", "text": text}]}


def usage(prompt: int, cached: int, output: int, reasoning: int) -> Item:
    return {
        "input_tokens": prompt,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        "output_tokens": output,
        "output_tokens_details": {"reasoning_tokens": reasoning},
        "total_tokens": prompt + output,
    }


def call_item(call: ToolCall) -> Item:
    own = without(call.source or {}, "arguments", "input")
    fields: Item = {"status": "completed", "call_id": call.id, "name": call.name}
    if call.namespace or "namespace" in own:
        fields["namespace"] = call.namespace or None
    if call.kind == "custom":
        fields |= {"type": "custom_tool_call", "input": call.arguments}
    else:
        fields |= {"type": "function_call", "arguments": call.arguments}
    return {"id": f"fc_{call.id}", **own, **fields}
