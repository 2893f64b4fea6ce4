from collections.abc import Callable, Sequence

from msgspec import Raw, Struct
from msgspec.structs import replace

from proxy.model import Json
from proxy.model.calls import DeclaredTool, ToolCall, ToolKind
from proxy.model.edits import Force, Replay
from proxy.model.history import CallTurn, HistoryFormat, Kept, Part, Result, Said, entry_of
from proxy.model.request import Request
from proxy.wire import rawjson
from proxy.wire.editor import (
    CommonFields,
    Editor,
    Fields,
    ToolChange,
    ends_in_equals,
    parsed,
    tool_choice,
    with_sound_arguments,
)
from proxy.wire.rawjson import text_of_value
from proxy.wire.responses import items

# Items of the history whose `tools` count as declared.
_DECLARING_ITEMS = ("additional_tools", "tool_search_output")


class ResponsesHistory(HistoryFormat):
    key = "input"
    system_key = "instructions"
    call_id_key = result_id_key = "call_id"

    def mended_call(self, source: Json, mend: Callable[[str], str]) -> Json:
        if source["type"] != "function_call":  # a custom tool takes free text
            return source
        return with_sound_arguments(source, "arguments", "text", mend)

    def _pieces(self, entry: Json) -> list[Part | Result]:
        kind = entry.get("type") or "message"
        if kind == "message":
            return [Said(entry["role"], entry.get("content"), entry)]
        if kind in items.CALL_TYPES:
            return [CallTurn(Said("assistant", ""), (_call(entry),))]
        if kind.removesuffix("_output") in items.CALL_TYPES:
            return [Result(entry.get("call_id"), entry.get("output"), entry)]
        return [Kept(entry)]

    def _joined(self, last: Part, piece: Part | Result) -> list[Part]:
        """Here one turn of the model's is several items."""
        if isinstance(piece, CallTurn):
            if isinstance(last, CallTurn) and not last.results:
                return [replace(last, calls=last.calls + piece.calls)]
            if isinstance(last, Said) and last.role == "assistant":
                return [replace(piece, said=last)]
        return super()._joined(last, piece)

    def _entries(self, parts: Sequence[Part]) -> list[Json]:
        entries: list[Json] = []
        for part in parts:
            if isinstance(part, CallTurn):
                entries += [self._message(part.said)] if part.said.content else []
                entries += [call.source for call in part.calls]
                entries += [result.source | {"output": result.content} for result in part.results]
            else:
                entries.append(part.source if isinstance(part, Kept) else self._message(part))
        return entries

    def _message(self, said: Said) -> Json:
        """llama.cpp needs the type, and servers differ on an assistant's content as a string."""
        entry = {"type": "message", **entry_of(said)}
        if said.role == "assistant" and isinstance(said.content, str):
            return items.message() | entry | {"content": [items.text_part(said.content)]}
        return entry

    def _text_part(self, role: str, text: str) -> Json:
        return (
            items.text_part(text) if role == "assistant" else {"type": "input_text", "text": text}
        )


def _call(item: Json) -> ToolCall:
    arguments = text_of_value(item.get("arguments", item.get("input")))
    namespace = item.get("namespace") or ""
    kind: ToolKind = "custom" if item["type"] == "custom_tool_call" else "function"
    return ToolCall(str(item.get("call_id")), str(item["name"]), arguments, kind, namespace, item)


class _Item(Struct, gc=False):
    type: Json = None
    call_id: Json = None
    arguments: Json = None
    tools: Raw = rawjson.NULL


class _Fields(CommonFields):
    input: str | list[_Item] | None = None
    max_output_tokens: Json = None
    parallel_tool_calls: Json = None
    text: dict[str, Json] | None = None
    include_reasoning: Json = None
    background: Json = None
    store: Json = None
    previous_response_id: Json = None
    enable_response_messages: Json = None


class ResponsesEditor(Editor):
    history = ResponsesHistory()
    effort_path = ("reasoning", "effort")
    limit_keys = ("max_output_tokens",)

    def _skim(self, body: bytes) -> tuple[Request, Raw]:
        fields = rawjson.skim(body, _Fields)
        history = fields.input if isinstance(fields.input, list) else []
        calls = [item for item in history if item.type in items.CALL_TYPES]
        earlier = [item.arguments for item in calls if item.type == "function_call"]
        request = Request(
            protocol="responses",
            model=fields.model or "",
            streamed=bool(fields.stream),
            tool_choice=tool_choice(fields.tool_choice),
            parallel_calls=fields.parallel_tool_calls is not False,
            token_limit=rawjson.count(fields.max_output_tokens),
            formatted=(fields.text or {}).get("format") not in (None, {"type": "text"}),
            hides_reasoning=fields.include_reasoning is False,
            deferred=bool(fields.background),
            builds_on=str(fields.previous_response_id or ""),
            stored=bool(fields.previous_response_id if fields.store is None else fields.store),
            may_be_stored=fields.store is not False,
            call_ids=[item.call_id for item in calls],
            after_tool_result=bool(history) and str(history[-1].type).endswith("_output"),
            has_broken_calls=not rawjson.are_objects(earlier),
            repeats_a_call=ends_in_equals(earlier),
            peek_ways=("messages",),
            own_peeks=("messages",) if fields.enable_response_messages else (),
        )
        added = [item.tools for item in history if item.type in _DECLARING_ITEMS]
        return request, rawjson.joined([fields.tools, *added]) if added else fields.tools

    def _with_tools(self, fields: Fields, change: ToolChange) -> Fields:
        """Tools that the history declares are changed too, so that an allowlist hides them."""
        changed = super()._with_tools(fields, change)
        if not any(kind.encode() in self.body for kind in _DECLARING_ITEMS):
            return changed
        history = [parsed(entry) for entry in self._entries(fields)]
        new = [
            item | {"tools": self._changed_tools(item["tools"], change)}
            if item.get("type") in _DECLARING_ITEMS
            else item
            for item in history
        ]
        return changed if new == history else changed | {"input": new}

    def _declared(self, entries: list[Json]) -> list[DeclaredTool]:
        tools = []
        for entry in entries:
            if namespace := _namespace(entry):
                inner = super()._declared(entry["tools"])
                tools += [replace(tool, namespace=namespace) for tool in inner]
            else:
                tools += super()._declared([entry])
        return tools

    def _changed_tools(self, entries: list[Json], change: ToolChange) -> list[Json]:
        changed = []
        for entry in entries:
            if namespace := _namespace(entry):
                inner = super()._changed_tools(entry["tools"], _within(namespace, change))
                changed += [entry | {"tools": inner}] if inner else []
            else:
                changed += super()._changed_tools([entry], change)
        return changed

    def _replayed(self, replay: Replay) -> list[Json]:
        said = [items.message(items.text_part(replay.text))] if replay.text.strip() else []
        calls = [items.call_item(call) for call, _ in replay.results]
        results = [
            {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": result}
            for call, (_, result) in zip(calls, replay.results, strict=True)
        ]
        thought = [replay.thought_fields] if replay.thought_fields else []
        return thought + said + calls + results

    def _noted(self, last: Json, note: str) -> list[Json]:
        if isinstance(last.get("output"), str | list):
            return [last | {"output": self._appended(last["output"], note)}]
        return super()._noted(last, note)

    def _forcing(self, force: Force) -> Fields:
        named = {"type": "function", "name": force.name}
        tools = [named | {"parameters": force.schema, "strict": True}]
        return {"tools": tools, "tool_choice": named if force.demand == "named" else "required"}

    def _constraint(self, schema: Json) -> Fields:
        return {"text": {"format": {"type": "json_schema", "name": "arguments", "schema": schema}}}


def _namespace(entry: Json) -> str:
    """The name of the namespace that an entry of `tools` is, or ""."""
    match entry:
        case {"type": "namespace", "name": str(name), "tools": list()}:
            return name
    return ""


def _within(namespace: str, change: ToolChange) -> ToolChange:
    return lambda tool, entry: change(replace(tool, namespace=namespace), entry)
