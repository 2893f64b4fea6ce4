"""A Messages request as a chat request."""

import json
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import TypedDict

from msgspec import Raw

from proxy.model import Json
from proxy.model.caching import CacheByText
from proxy.model.calls import DeclaredTool
from proxy.model.request import ChatStyle
from proxy.wire import rawjson
from proxy.wire.editor import Editor, parsed
from proxy.wire.translation import chat_request as chat
from proxy.wire.translation.chat_request import ChatRequest, ChatTools, Fields, no_form_for

# Claude Code's first system line may change in each turn, which would undo the prefix cache.
_BILLING_LINE = re.compile(r"\Ax-anthropic-billing-header.*\n?")
_SERVERS_OWN = re.compile(r"web_search|web_fetch|code_execution|tool_search_tool|advisor|mcp_")
_TOOL_CHANGES = ("tool_addition", "tool_removal")
_NO_CONTENT = ("thinking", "redacted_thinking", *_TOOL_CHANGES)
_SAYS_ERROR = re.compile(r"\W*(?:tool_use_)?error", re.IGNORECASE)
# Some templates show earlier arguments as they are spelt, so they are spelt as vLLM spells them.
_spelt = json.JSONEncoder(default=rawjson.loads).encode
_converted_tools = CacheByText[ChatTools]()
_Changes = tuple[tuple[str, str], ...]  # the type of each change, and its tool's name


class _Block(TypedDict, total=False):
    type: Json
    text: Json
    thinking: Json
    id: Json
    name: Json
    input: Json
    tool_use_id: Json
    content: Raw
    is_error: Json
    source: Json
    title: Json
    context: Json
    tool: Json
    tool_name: Json


class _Entry(TypedDict, total=False):
    role: Json
    content: str | list[_Block] | None


_read = chat.request_reader(
    *("system", "tool_choice", "max_tokens", "stop_sequences"),
    *("thinking", "output_config", "output_format"),
    messages=list[_Entry],
)


def to_chat(source: Editor, style: ChatStyle) -> ChatRequest:
    request = _read(source.body)
    entries = [{"role": "system", "content": request.get("system")}, *request["messages"]]
    _check_latest_turn(entries)
    changes = _tool_changes(entries)
    tools = _converted_tools.get(source.raw_tools, changes, lambda: _tools(source, changes))
    choice, output = (request.get(key) or {} for key in ("tool_choice", "output_config"))
    schema = output.get("format") or request.get("output_format")
    fields = chat.chat_fields(
        request,
        tools,
        messages=[message for entry in entries for message in _messages(entry, style)],
        tool_choice=_tool_choice(choice),
        parallel_tool_calls=False if choice.get("disable_parallel_tool_use") else None,
        max_tokens=request.get("max_tokens"),
        stop=request.get("stop_sequences") or None,
        response_format=schema and chat.json_schema(schema),
        **{"reasoning_effort": output.get("effort"), **_thinking(request, style)},
    )
    return ChatRequest(request, fields, tools)


def _check_latest_turn(entries: Sequence[Fields]) -> None:
    """A user who has just sent a PDF must learn that the model cannot read it.

    One that comes with a tool's result was read by the agent, and only becomes a note.
    """
    since_the_model = takewhile(lambda entry: entry["role"] != "assistant", reversed(entries))
    blocks = [b for e in since_the_model if e["role"] == "user" for b in _blocks(e.get("content"))]
    if not any(block["type"] == "tool_result" for block in blocks):
        for block in blocks:
            if _parts_if_any(block) is None and block["type"] not in _NO_CONTENT:
                raise no_form_for("a block", block["type"])


def _thinking(request: Fields, style: ChatStyle) -> Fields:
    thinking = request.get("thinking") or {}
    if thinking.get("type") in ("disabled", "between_tools"):
        return {"reasoning_effort": "none"}
    if style.thinking == "by a budget":
        return {"thinking_token_budget": thinking.get("budget_tokens") or None}
    if style.thinking == "by a switch" and thinking:
        switches = {"thinking": True, "enable_thinking": True}  # templates read one or the other
        return {"chat_template_kwargs": switches | (request.get("chat_template_kwargs") or {})}
    return {}


def _tool_changes(entries: Sequence[Fields]) -> _Changes:
    return tuple(
        (block["type"], block["tool"].get("definition", block["tool"])["name"])
        for entry in entries
        if entry["role"] == "system"
        for block in _blocks(entry.get("content"))
        if block["type"] in _TOOL_CHANGES
    )


def _tools(source: Editor, changes: _Changes) -> ChatTools:
    """A template takes one list of tools, so it has those in force at the history's end."""
    entries = rawjson.loads_to_rewrite(source.raw_tools) or []
    left_out = [each["type"] for each in entries if _SERVERS_OWN.match(each.get("type") or "")]
    latest_change = {name: kind for kind, name in changes}
    offered = {
        each["name"]: each | {"defer_loading": None} if each["name"] in latest_change else each
        for each in entries
        if each.get("type") not in left_out and latest_change.get(each["name"]) != "tool_removal"
    }
    functions = Raw(rawjson.dumps(list(map(_function, offered.values()))))
    return ChatTools(functions, {name: DeclaredTool(name) for name in offered}, left_out)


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
    if kind == "tool":
        return chat.function(choice["name"])
    return "required" if kind == "any" else kind


def _messages(entry: Fields, style: ChatStyle) -> list[Fields]:
    role, content = entry["role"], entry.get("content")
    if role == "system":
        return _system(_blocks(content), style)
    if isinstance(content, str):
        return [{"role": role, "content": content}]
    said, calls, answers, reasoning = [], [], [], ""
    for block in content or ():
        match block["type"]:
            case "text":
                said += [chat.text(block["text"])] if block["text"] else []
            case "tool_use":
                calls.append(
                    chat.call(block["id"], block["name"], _spelt(block.get("input") or {}))
                )
            case "tool_result":
                answers.append((block["tool_use_id"], _result(block, style)))
            case "thinking":
                reasoning += block["thinking"]
            case kind if kind not in _NO_CONTENT:
                said += _parts(block)
    if role == "assistant":
        return [chat.assistant(chat.content(said), reasoning, calls)]
    results = chat.results(answers, style) if answers else []
    return (
        results
        if answers and not said
        else [*results, {"role": role, "content": chat.content(said)}]
    )


def _system(blocks: Sequence[Fields], style: ChatStyle) -> list[Fields]:
    parts = (part for each in blocks if each["type"] not in _NO_CONTENT for part in _parts(each))
    texts = filter(None, (_BILLING_LINE.sub("", part["text"]) for part in parts))
    words = style.between_system_blocks.join(texts)
    return [{"role": "system", "content": words}] if words else []


def _result(block: Fields, style: ChatStyle) -> Json:
    """A tool result's content: its string as it is, or a list of parts."""
    content = chat.string_or_parsed(block.get("content"))
    needs_a_mark = block.get("is_error") and style.failed_results == "marked"
    if isinstance(content, str | Raw) and not needs_a_mark:
        return content
    parts = []
    for each in _blocks(content):
        is_kept = each["type"] == "tool_reference" and style.tool_references == "as parts"
        parts += [{"type": each["type"], "name": _referenced(each)}] if is_kept else _parts(each)
    # Chat has no flag for a call that failed, so the text must say it.
    is_marked = bool(parts) and _SAYS_ERROR.match(parts[0].get("text", ""))
    return [chat.text("Error:"), *parts] if needs_a_mark and not is_marked else parts


def _blocks(content: Json) -> list[Fields]:
    content = parsed(content)
    return [chat.text(content)] if isinstance(content, str) else content or []


def _referenced(reference: Fields) -> Json:
    return reference.get("tool_name") or reference["name"]


def _parts(block: Fields) -> list[Fields]:
    parts = _parts_if_any(block)
    return [chat.note_for(block["type"])] if parts is None else parts


def _parts_if_any(block: Fields) -> list[Fields] | None:
    """None if chat has no form for the block."""
    match block:
        case {"type": "text", "text": words}:
            return [chat.text(words)]
        case {"type": "image", "source": {"type": "url", "url": url}}:
            return [chat.image(url)]
        case {"type": "image", "source": {"media_type": kind, "data": data}}:
            return [chat.image(f"data:{kind};base64,{data}")]
        case {"type": "tool_reference"}:
            return [chat.text(f"You can now call the tool {_referenced(block)}.")]
        case {"type": "document", "source": {"type": "text", "data": content}} | {
            "type": "document",
            "source": {"type": "content", "content": content},
        }:
            return _under_headings(content, block.get("title"), block.get("context"))
        case {"type": "search_result", "content": content}:
            return _under_headings(content, block.get("title"), block.get("source"))
    return None


def _under_headings(content: Json, *headings: str | None) -> list[Fields]:
    inner = (part for block in _blocks(content) for part in _parts(block))
    return [*map(chat.text, filter(None, headings)), *inner]
