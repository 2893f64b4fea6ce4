from collections.abc import Sequence

from proxy.model.calls import ToolCall
from proxy.wire.history import CallTurn, HistoryFormat, Kept, Part, Result, Said, entry_of
from proxy.wire.rawjson import text_of_value
from repair.internal import Json


class MessagesHistory(HistoryFormat):
    system_key = "system"
    result_id_key = "tool_use_id"

    def _pieces(self, entry: Json) -> list[Part | Result]:
        role, content = entry["role"], entry.get("content")
        if not isinstance(content, list):
            return [Said(role, content, entry)]
        uses = [block for block in content if block["type"] == "tool_use"]
        results = [block for block in content if block["type"] == "tool_result"]
        rest = [block for block in content if block["type"] not in ("tool_use", "tool_result")]
        said = Said(role, rest, entry)
        if uses:
            return [CallTurn(said, tuple(map(_call, uses)))]
        answers = [
            Result(block.get("tool_use_id"), block.get("content"), block) for block in results
        ]
        return [*answers, said] if rest or not answers else [*answers]

    def _entries(self, parts: Sequence[Part]) -> list[Json]:
        entries: list[Json] = []
        follows_results = False
        for part in parts:
            if isinstance(part, CallTurn):
                entries += self._call_turn(part)
            elif isinstance(part, Said) and part.role == "user" and follows_results:
                entries[-1]["content"] = self.content("user", entries[-1]["content"], part.content)
            else:
                entries.append(part.source if isinstance(part, Kept) else entry_of(part))
            follows_results = isinstance(part, CallTurn) and bool(part.results)
        return entries

    def _call_turn(self, part: CallTurn) -> list[Json]:
        content = self.content("assistant", part.said.content, [call.source for call in part.calls])
        results = [result.source | {"content": result.content or ""} for result in part.results]
        turn = [entry_of(part.said) | {"content": content}] if part.calls else []
        return [*turn, {"role": "user", "content": results}] if results else turn


def _call(use: Json) -> ToolCall:
    return ToolCall(
        str(use.get("id")), str(use["name"]), text_of_value(use.get("input")), source=use
    )
