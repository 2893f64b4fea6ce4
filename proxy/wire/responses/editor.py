from collections.abc import Iterator

from msgspec import Raw, Struct
from msgspec.structs import replace

from proxy.model.calls import DeclaredTool
from proxy.model.edits import Force, Replay
from proxy.model.request import Request
from proxy.wire import rawjson
from proxy.wire.editor import CommonFields, Editor, Fields, ToolChange, ends_in_equals, tool_choice
from proxy.wire.responses import items
from proxy.wire.responses.history import ResponsesHistory
from repair.internal import Json


class _Item(Struct, gc=False):
    type: Json = None
    arguments: Json = None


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

    def _skim(self, body: bytes) -> tuple[Request, Raw]:
        fields = rawjson.skim(body, _Fields)
        history = fields.input if isinstance(fields.input, list) else []
        earlier = [item.arguments for item in history if item.type == "function_call"]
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
            after_tool_result=bool(history) and str(history[-1].type).endswith("_output"),
            has_broken_calls=not rawjson.are_objects(earlier),
            repeats_a_call=ends_in_equals(earlier),
            peek_ways=("messages",),
            own_peeks=("messages",) if fields.enable_response_messages else (),
        )
        return request, fields.tools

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

    def _earlier_calls(self, entry: Raw) -> Iterator[Raw]:
        if rawjson.members(entry).get("type") == Raw(b'"function_call"'):
            yield entry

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
