"""A Messages request as a chat request that gives the model the prompt of vLLM's own route."""

import json
import re

from proxy.model import Json
from proxy.model.calls import DeclaredTool
from proxy.wire import rawjson
from proxy.wire.translation import chat_request as chat
from proxy.wire.translation.chat_request import ChatRequest, Fields, no_form_for

_BILLING_LINE = "x-anthropic-billing-header"  # it may change each turn, and undo the prefix cache
_SERVERS_OWN = re.compile(r"web_search|web_fetch|code_execution|tool_search_tool|advisor|mcp_")
_NO_CONTENT = ("thinking", "redacted_thinking", "tool_use", "tool_result")


def to_chat(request: Fields) -> ChatRequest:
    declared = request.get("tools") or []
    left_out = [each["type"] for each in declared if _SERVERS_OWN.match(each.get("type") or "")]
    functions = [_function(each) for each in declared if each.get("type") not in left_out]
    choice, output, thinking = (
        request.get(key) or {} for key in ("tool_choice", "output_config", "thinking")
    )
    entries = [{"role": "system", "content": request.get("system")}, *request["messages"]]
    schema = output.get("format") or request.get("output_format")
    fields = chat.chat_fields(
        request,
        messages=[message for entry in entries for message in _messages(entry)],
        tools=functions,
        tool_choice=_tool_choice(choice),
        parallel_tool_calls=False if choice.get("disable_parallel_tool_use") else None,
        max_tokens=request.get("max_tokens"),
        stop=request.get("stop_sequences") or None,
        reasoning_effort="none" if thinking.get("type") == "disabled" else output.get("effort"),
        response_format=schema and chat.json_schema(schema),
    )
    names = (each["function"]["name"] for each in functions)
    tools = {name: DeclaredTool(name) for name in names}
    return ChatRequest(request, fields, tools, left_out, thinking.get("budget_tokens"))


def _function(tool: Fields) -> Fields:
    if tool.get("type") not in (None, "custom"):
        raise no_form_for("a tool", tool["type"])
    return chat.function(
        tool["name"],
        description=tool.get("description"),
        parameters=tool.get("input_schema"),
        strict=tool.get("strict"),
        defer_loading=tool.get("defer_loading"),
    )


def _tool_choice(choice: Fields) -> Json:
    kind = choice.get("type")
    return (
        chat.function(choice["name"]) if kind == "tool" else "required" if kind == "any" else kind
    )


def _messages(entry: Fields) -> list[Fields]:
    role, blocks = entry["role"], _blocks(entry.get("content"))
    if role == "system":
        words = "".join(b["text"] for b in blocks if not b["text"].startswith(_BILLING_LINE))
        return [{"role": role, "content": words}] if words else []
    parts = [_part(block) for block in blocks if block["type"] not in _NO_CONTENT]
    said = [part for part in parts if part.get("text") != ""]
    if role == "assistant":
        reasoning = "".join(block["thinking"] for block in blocks if block["type"] == "thinking")
        calls = [_call(block) for block in blocks if block["type"] == "tool_use"]
        return [chat.assistant(said, reasoning, calls)]
    answers = [
        (block["tool_use_id"], list(map(_part, _blocks(block.get("content")))))
        for block in blocks
        if block["type"] == "tool_result"
    ]
    turn = {"role": role, "content": chat.content(said)}
    return [*chat.results(answers), turn] if said or not answers else chat.results(answers)


def _blocks(content: Json) -> list[Fields]:
    return [chat.text(content)] if isinstance(content, str) else content or []


def _call(use: Fields) -> Fields:
    """Some templates show the arguments as they are spelt, so they are spelt as vLLM does."""
    arguments = json.dumps(use.get("input") or {}, default=rawjson.loads)
    return chat.call(use["id"], use["name"], arguments)


def _part(block: Fields) -> Fields:
    match block:
        case {"type": "text", "text": words}:
            return chat.text(words)
        case {"type": "image", "source": {"type": "url", "url": url}}:
            return chat.image(url)
        case {"type": "image", "source": {"media_type": kind, "data": data}}:
            return chat.image(f"data:{kind};base64,{data}")
    raise no_form_for("a block", block["type"])
