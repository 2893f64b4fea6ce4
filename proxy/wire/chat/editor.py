from collections.abc import Callable, Sequence
from typing import ClassVar, Literal

from msgspec import Raw, Struct

from proxy.model import Json
from proxy.model.calls import ToolCall
from proxy.model.edits import Replay
from proxy.model.history import CallTurn, HistoryFormat, Kept, Part, Result, Said, entry_of
from proxy.model.request import PeekWay, Request
from proxy.wire import rawjson
from proxy.wire.chat.encoder import wire_call
from proxy.wire.editor import (
    CommonFields,
    Editor,
    Fields,
    ends_in_equals,
    tool_choice,
    with_sound_arguments,
)
from proxy.wire.rawjson import text_of_value, without


class ChatHistory(HistoryFormat):
    arguments_form: ClassVar[Literal["text", "object"]] = "text"

    def mended_call(self, source: Json, mend: Callable[[str], str]) -> Json:
        if not source.get("function"):  # a custom tool takes free text
            return source
        function = with_sound_arguments(source["function"], "arguments", self.arguments_form, mend)
        return source | {"function": function}

    def _pieces(self, entry: Json) -> list[Part | Result]:
        if entry["role"] == "tool":
            return [Result(entry.get("tool_call_id"), entry.get("content"), entry)]
        said = Said(entry["role"], entry.get("content"), without(entry, "tool_calls"))
        calls = tuple(map(_call, entry.get("tool_calls") or ()))
        return [CallTurn(said, calls) if calls else said]

    def _entries(self, parts: Sequence[Part]) -> list[Json]:
        entries: list[Json] = []
        for part in parts:
            if isinstance(part, CallTurn):
                calls = [call.source for call in part.calls]
                entries += [entry_of(part.said) | {"tool_calls": calls}] if calls else []
                entries += [result.source | {"content": result.content} for result in part.results]
            else:
                entries.append(part.source if isinstance(part, Kept) else entry_of(part))
        return entries


def _call(wire: Json) -> ToolCall:
    function = wire.get("function") or wire["custom"]
    arguments = text_of_value(function.get("arguments", function.get("input")))
    return ToolCall(str(wire.get("id")), str(function.get("name")), arguments, source=wire)


class _Function(Struct, gc=False):
    arguments: Json = None


class _Call(Struct, gc=False):
    id: Json = None
    function: _Function | None = None


class Entry(Struct, gc=False):
    role: Json = None
    tool_calls: list[_Call] | None = None


class _Fields(CommonFields):
    messages: tuple[Entry, ...] = ()
    max_tokens: Json = None
    max_completion_tokens: Json = None
    n: Json = None
    parallel_tool_calls: Json = None
    response_format: Json = None
    logprobs: Json = None
    include_reasoning: Json = None
    return_token_ids: Json = None
    stream_options: dict[str, Json] | None = None


class ChatEditor(Editor):
    history = ChatHistory()
    usage_is_optional = True

    def _skim(self, body: bytes) -> tuple[Request, Raw]:
        fields = rawjson.skim(body, _Fields)
        limit = fields.max_completion_tokens or fields.max_tokens
        options = fields.stream_options or {}
        call_ids, earlier = earlier_calls(fields.messages)
        peeks: dict[PeekWay, Json] = {
            "token ids": fields.return_token_ids,
            "logprobs": fields.logprobs,
        }
        request = Request(
            protocol="chat",
            model=fields.model or "",
            streamed=bool(fields.stream),
            tool_choice=tool_choice(fields.tool_choice),
            choices=rawjson.count(fields.n) or 1,
            parallel_calls=fields.parallel_tool_calls is not False,
            token_limit=rawjson.count(limit),
            limit_is_max_tokens=limit == fields.max_tokens,
            formatted=fields.response_format not in (None, {"type": "text"}),
            hides_reasoning=fields.include_reasoning is False,
            after_tool_result=ends_in_a_result(fields.messages),
            call_ids=call_ids,
            has_broken_calls=not rawjson.are_objects(earlier),
            repeats_a_call=ends_in_equals(earlier),
            reports_usage=not fields.stream or bool(options.get("include_usage")),
            peek_ways=tuple(peeks),
            own_peeks=tuple(way for way, asked in peeks.items() if asked),
        )
        return request, fields.tools

    def _replayed(self, replay: Replay) -> list[Json]:
        calls = [wire_call(call) for call, _ in replay.results]
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": result}
            for call, result in replay.results
        ]
        turn = {"role": "assistant", "content": replay.text, "tool_calls": calls}
        return [turn | dict.fromkeys(replay.thought_fields, replay.reasoning), *results]

    def _constraint(self, schema: Json) -> Fields:
        spec = {"name": "arguments", "schema": schema}
        return {"response_format": {"type": "json_schema", "json_schema": spec}}


def earlier_calls(entries: tuple[Entry, ...]) -> tuple[list[Json], list[Json]]:
    """The ids of the history's calls, and the arguments of those that call a function."""
    calls = [call for entry in entries if entry.tool_calls for call in entry.tool_calls]
    return [call.id for call in calls], [call.function.arguments for call in calls if call.function]


def ends_in_a_result(entries: tuple[Entry, ...]) -> bool:
    return bool(entries) and entries[-1].role == "tool"
