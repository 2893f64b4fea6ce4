"""A Responses request as a chat request, in which every tool is a function of one flat name."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from proxy.model import Json
from proxy.model.calls import DeclaredTool, full_name
from proxy.wire import rawjson
from proxy.wire.responses.items import CALL_TYPES
from proxy.wire.translation import chat_request as chat
from proxy.wire.translation.chat_request import ChatRequest, Fields, Untranslatable, no_form_for

_SERVERS_OWN = re.compile(r"web_search|file_search|code_interpreter|image_generation|mcp$")
_KEPT_BY_THE_SERVER = ("previous_response_id", "conversation", "background", "prompt")
_ONE_STRING = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
Names = Mapping[tuple[str, str], str]  # in chat, by a tool's namespace and name


def to_chat(request: Fields) -> ChatRequest:
    for key in filter(request.get, _KEPT_BY_THE_SERVER):
        raise Untranslatable(f"`{key}`, which needs what a server has stored")
    declared = request.get("tools") or []
    left_out = [each["type"] for each in declared if _SERVERS_OWN.match(each["type"])]
    tools = _by_flat_name([each for each in declared if each["type"] not in left_out])
    names = {(tool.namespace, tool.name): name for name, tool in tools.items()}
    items = request.get("input") or []
    items = [{"role": "user", "content": items}] if isinstance(items, str) else items
    if instructions := request.get("instructions"):
        items = [{"role": "system", "content": instructions}, *items]
    fields = chat.chat_fields(
        request,
        messages=list(_messages(items, names)),
        tools=[_function(name, tool) for name, tool in tools.items()],
        tool_choice=_tool_choice(request.get("tool_choice"), names),
        parallel_tool_calls=False if request.get("parallel_tool_calls") is False else None,
        max_tokens=request.get("max_output_tokens"),
        reasoning_effort=(request.get("reasoning") or {}).get("effort"),
        response_format=_format((request.get("text") or {}).get("format")),
    )
    return ChatRequest(request, fields, tools, left_out)


def _by_flat_name(entries: Sequence[Fields]) -> dict[str, DeclaredTool]:
    tools: dict[str, DeclaredTool] = {}
    for entry in entries:
        namespace = entry["name"] if entry["type"] == "namespace" else ""
        for each in entry["tools"] if namespace else [entry]:
            if each["type"] not in ("function", "custom"):
                raise no_form_for("a tool", each["type"])
            tool = DeclaredTool(each["name"], each["type"], each, namespace)
            is_taken = tool.full_name in tools
            tools[f"{tool.full_name}_{len(tools)}" if is_taken else tool.full_name] = tool
    return tools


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


def _messages(items: Sequence[Fields], names: Names) -> Iterator[Fields]:
    """Several items make one turn of the model's, in any order: Codex puts the calls first."""
    for role, group in groupby(items, _role):
        if role == "assistant":
            yield _turn(list(group), names)
        elif role == "tool":
            yield from chat.results([(item["call_id"], _parts(item["output"])) for item in group])
        else:
            yield from (
                {"role": role, "content": chat.content(_parts(i["content"]))} for i in group
            )


def _role(item: Fields) -> str:
    kind = item.get("type") or "message"
    if kind == "message":
        return "system" if item["role"] == "developer" else str(item["role"])
    if kind in (*CALL_TYPES, "reasoning"):
        return "assistant"
    if kind.removesuffix("_output") in CALL_TYPES:
        return "tool"
    raise no_form_for("an item", kind)


def _turn(items: Sequence[Fields], names: Names) -> Fields:
    said = [part for item in items if "role" in item for part in _parts(item["content"])]
    thoughts = (
        part["text"]
        for item in items
        if item.get("type") == "reasoning"
        for part in item.get("content") or item.get("summary") or ()
    )
    calls = [_call(item, names) for item in items if item.get("type") in CALL_TYPES]
    words = "".join(part["text"] for part in said)
    return chat.assistant([chat.text(words)], "".join(thoughts), calls)


def _call(item: Fields, names: Names) -> Fields:
    is_custom = item["type"] == "custom_tool_call"
    arguments = {"input": item["input"]} if is_custom else item["arguments"]
    return chat.call(item["call_id"], _name(item, names), rawjson.text_of_value(arguments))


def _parts(content: Json) -> list[Fields]:
    return [chat.text(content)] if isinstance(content, str) else list(map(_part, content))


def _part(part: Fields) -> Fields:
    match part:
        case {"text": str(words)} | {"refusal": str(words)}:
            return chat.text(words)
        case {"image_url": str(url)}:
            return chat.image(url)
    raise no_form_for("content", part["type"])
