from collections.abc import Sequence

from msgspec.structs import replace

from proxy.model.calls import ToolCall, ToolKind
from proxy.wire.history import CallTurn, HistoryFormat, Kept, Part, Result, Said, entry_of
from proxy.wire.rawjson import text_of_value
from proxy.wire.responses import items
from repair.internal import Json


class ResponsesHistory(HistoryFormat):
    key = "input"
    system_key = "instructions"
    call_id_key = result_id_key = "call_id"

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
