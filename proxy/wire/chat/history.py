from collections.abc import Sequence

from proxy.model.calls import Call
from proxy.wire.history import Exchange, History, Kept, Part, Result, Said, entry_of
from proxy.wire.rawjson import text_of_value, without
from repair.internal import Json


class ChatHistory(History):
    def _pieces(self, entry: Json) -> list[Part | Result]:
        if entry["role"] == "tool":
            return [Result(entry.get("tool_call_id"), entry.get("content"), entry)]
        said = Said(entry["role"], entry.get("content"), without(entry, "tool_calls"))
        calls = tuple(map(_call, entry.get("tool_calls") or ()))
        return [Exchange(said, calls) if calls else said]

    def _entries(self, parts: Sequence[Part]) -> list[Json]:
        entries: list[Json] = []
        for part in parts:
            if isinstance(part, Exchange):
                calls = [call.source for call in part.calls]
                entries += [entry_of(part.said) | {"tool_calls": calls}] if calls else []
                entries += [result.source | {"content": result.content} for result in part.results]
            else:
                entries.append(part.source if isinstance(part, Kept) else entry_of(part))
        return entries


def _call(wire: Json) -> Call:
    function = wire.get("function") or wire["custom"]
    arguments = text_of_value(function.get("arguments", function.get("input")))
    return Call(str(wire.get("id")), str(function["name"]), arguments, source=wire)
