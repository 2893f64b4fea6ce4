"""A Responses request as a chat request, in which every tool is a function of one flat name."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import TypedDict

from msgspec import Raw
from msgspec.structs import replace

from proxy.model import Json
from proxy.model.caching import CacheByText
from proxy.model.calls import DeclaredTool, full_name
from proxy.model.request import ChatStyle
from proxy.wire import rawjson
from proxy.wire.editor import Editor
from proxy.wire.responses.items import CALL_TYPES
from proxy.wire.translation import chat_request as chat
from proxy.wire.translation.chat_request import (
    ChatRequest,
    ChatTools,
    Fields,
    Untranslatable,
    no_form_for,
)
from proxy.wire.translation.reply import ECHOED

_SERVERS_OWN = re.compile(r"web_search|file_search|code_interpreter|image_generation|mcp$")
_KEPT_BY_THE_SERVER = ("previous_response_id", "conversation", "background", "prompt")
_ONE_STRING = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_ALWAYS_IN_AN_ECHO = dict.fromkeys(("description", "parameters", "strict"))
_converted_tools = CacheByText[ChatTools]()
Names = Mapping[tuple[str, str], str]  # a tool's name in chat, by its namespace and its own name


class _Item(TypedDict, total=False):
    type: Json
    role: Json
    content: Json
    summary: Json
    call_id: Json
    name: Json
    namespace: Json
    arguments: Json
    input: Json
    output: Raw


_read = chat.request_reader(
    *_KEPT_BY_THE_SERVER, *ECHOED, "reasoning", "text", input=str | list[_Item] | None
)


def to_chat(source: Editor, style: ChatStyle) -> ChatRequest:
    request = _read(source.body)
    for key in filter(request.get, _KEPT_BY_THE_SERVER):
        raise Untranslatable(f"`{key}`, which needs what a server has stored")
    tools = _converted_tools.get(source.raw_tools, style, lambda: _tools(source, style))
    names = {(tool.namespace, tool.name): name for name, tool in tools.declared.items()}
    items = request.get("input") or []
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    # The editor has put the tools of an `additional_tools` item among the request's own.
    items = [item for item in items if item.get("type") != "additional_tools"]
    _check_latest_turn(items)
    if instructions := request.get("instructions"):
        items = [{"role": "system", "content": instructions}, *items]
    fields = chat.chat_fields(
        request,
        tools,
        messages=list(_messages(items, names, style)),
        tool_choice=_tool_choice(request.get("tool_choice"), names),
        parallel_tool_calls=False if request.get("parallel_tool_calls") is False else None,
        max_tokens=request.get("max_output_tokens"),
        reasoning_effort=(request.get("reasoning") or {}).get("effort"),
        response_format=_format((request.get("text") or {}).get("format")),
    )
    return ChatRequest(request, fields, tools)


def _check_latest_turn(items: Sequence[Fields]) -> None:
    """A user who has just sent a file must learn that the model cannot read it."""
    for item in items[-1:]:
        if item.get("role") == "user" and isinstance(item["content"], list):
            for part in item["content"]:
                if _part_if_any(part) is None:
                    raise no_form_for("content", part["type"])


def _tools(source: Editor, style: ChatStyle) -> ChatTools:
    entries = rawjson.loads_to_rewrite(source.raw_tools) or []
    left_out = [each["type"] for each in entries if _SERVERS_OWN.match(each["type"])]
    own = (tool for each in entries if each["type"] not in left_out for tool in _members(each))
    declared: dict[str, DeclaredTool] = {}
    for tool in {(tool.namespace, tool.name): tool for tool in own}.values():
        name = _flat_name(tool, style.longest_name)
        declared[f"{name}_{len(declared)}" if name in declared else name] = tool
    functions = [_function(name, tool) for name, tool in declared.items()]
    echoed = [_ALWAYS_IN_AN_ECHO | each if each["type"] == "function" else each for each in entries]
    return ChatTools(Raw(rawjson.dumps(functions)), declared, left_out, Raw(rawjson.dumps(echoed)))


def _members(entry: Fields) -> list[DeclaredTool]:
    if entry["type"] == "namespace":
        inner = (tool for each in entry["tools"] for tool in _members(each))
        return [replace(tool, namespace=entry["name"]) for tool in inner]
    if entry["type"] not in ("function", "custom"):
        raise no_form_for("a tool", entry["type"])
    return [DeclaredTool(entry["name"], entry["type"], entry)]


def _flat_name(tool: DeclaredTool, longest: int | None) -> str:
    """If joining a namespace to a name makes it too long, a hash stands for the namespace."""
    if not (tool.namespace and longest and len(tool.full_name) > longest):
        return tool.full_name
    digest = hashlib.sha256(tool.full_name.encode("utf-8", "replace")).hexdigest()
    return f"n{digest[:6]}__{tool.name}"[:longest]


def _function(name: str, tool: DeclaredTool) -> Fields:
    given = tool.definition
    if tool.kind == "function":
        return chat.function(
            name, **{k: given.get(k) for k in ("description", "parameters", "strict")}
        )
    grammar = (given.get("format") or {}).get("definition")
    about = given.get("description"), grammar and f"`input` follows this grammar:\n{grammar}"
    return chat.function(name, description="\n\n".join(filter(None, about)), parameters=_ONE_STRING)


def _name(entry: Fields, names: Names) -> str:
    key = entry.get("namespace") or "", entry["name"]
    return names.get(key) or full_name(*key)


def _tool_choice(choice: Json, names: Names) -> Json:
    if not isinstance(choice, dict):
        return choice
    if choice["type"] not in ("function", "custom"):
        raise no_form_for("a `tool_choice`", choice["type"])
    return chat.function(_name(choice, names))


def _format(spec: Fields | None) -> Fields | None:
    if spec is None or spec["type"] == "text":
        return None
    return chat.json_schema(spec) if spec["type"] == "json_schema" else spec


def _messages(items: Sequence[Fields], names: Names, style: ChatStyle) -> Iterator[Fields]:
    """Several items make one turn of the model's, in any order: Codex puts the calls first."""
    for role, group in groupby(items, _role):
        if role == "assistant":
            yield _turn(list(group), names)
        elif role == "tool":
            answers = [
                (item["call_id"], _content(chat.string_or_parsed(item["output"]))) for item in group
            ]
            yield from chat.results(answers, style)
        else:
            for item in group:
                yield {"role": role, "content": chat.content(_parts_of(item))}


def _role(item: Fields) -> str:
    kind = item.get("type") or "message"
    if kind == "message":
        return "system" if item["role"] == "developer" else str(item["role"])
    if kind == "item_reference":
        raise Untranslatable("an `item_reference`, which needs what a server has stored")
    if kind.endswith("_output"):
        return "tool" if kind.removesuffix("_output") in CALL_TYPES else "user"
    return "assistant"


def _turn(items: Sequence[Fields], names: Names) -> Fields:
    words, thoughts, calls = [], [], []
    for item in items:
        if item.get("type") in CALL_TYPES:
            calls.append(_call(item, names))
        elif item.get("type") == "reasoning":
            thoughts += [part["text"] for part in item.get("content") or item.get("summary") or ()]
        else:
            words += [part["text"] for part in _parts_of(item)]
    return chat.assistant("".join(words), "".join(thoughts), calls)


def _call(item: Fields, names: Names) -> Fields:
    is_custom = item["type"] == "custom_tool_call"
    arguments = {"input": item["input"]} if is_custom else item["arguments"]
    return chat.call(item["call_id"], _name(item, names), rawjson.text_of_value(arguments))


def _parts_of(item: Fields) -> list[Fields]:
    if (item.get("type") or "message") != "message":
        return [chat.note_for(item["type"])]
    content: str | list[Fields] = _content(item["content"])
    return [chat.text(content)] if isinstance(content, str) else content


def _content(content: Json) -> Json:
    """A string, perhaps still `Raw`, or a list of chat's parts."""
    if isinstance(content, str | Raw):
        return content
    return [_part_if_any(part) or chat.note_for(part["type"]) for part in content]


def _part_if_any(part: Fields) -> Fields | None:
    """None if chat has no form for the part."""
    match part:
        case {"text": str(words)} | {"refusal": str(words)}:
            return chat.text(words)
        case {"image_url": str(url)}:
            return chat.image(url)
    return None
