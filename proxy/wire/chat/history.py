from collections.abc import Sequence

from proxy.model.calls import ToolCall
from proxy.wire.history import CallTurn, HistoryFormat, Kept, Part, Result, Said, entry_of
from proxy.wire.rawjson import text_of_value, without
from repair.internal import Json


class ChatHistory(HistoryFormat):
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
    return ToolCall(str(wire.get("id")), str(function["name"]), arguments, source=wire)
