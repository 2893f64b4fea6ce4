from collections.abc import Callable, Sequence

from msgspec import Raw, Struct

from proxy.model import Json
from proxy.model.calls import DeclaredTool, ToolCall
from proxy.model.edits import Force, Replay
from proxy.model.history import CallTurn, HistoryFormat, Kept, Part, Result, Said, entry_of
from proxy.model.request import Request
from proxy.wire import rawjson
from proxy.wire.editor import (
    CommonFields,
    Editor,
    Fields,
    ends_in_equals,
    tool_choice,
    with_sound_arguments,
)
from proxy.wire.messages.encoder import tool_use
from proxy.wire.rawjson import NULL, text_of_value, without


class MessagesHistory(HistoryFormat):
    system_key = "system"
    result_id_key = "tool_use_id"

    def mended_call(self, source: Json, mend: Callable[[str], str]) -> Json:
        return with_sound_arguments(source, "input", "object", mend)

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


class _Block(Struct, gc=False):
    type: Json = None
    id: Json = None
    input: Raw = NULL
    tool: Json = None


class _Entry(Struct, gc=False):
    content: str | list[_Block] | None = None


class _Fields(CommonFields):
    messages: tuple[_Entry, ...] = ()
    max_tokens: Json = None
    output_config: dict[str, Json] | None = None
    output_format: Json = None


class MessagesEditor(Editor):
    history = MessagesHistory()
    schema_key = "input_schema"
    effort_path = ("output_config", "effort")

    def _skim(self, body: bytes) -> tuple[Request, Raw]:
        fields = rawjson.skim(body, _Fields)
        turns = [e.content if isinstance(e.content, list) else [] for e in fields.messages]
        blocks = [block for turn in turns for block in turn]
        uses = [block for block in blocks if block.type == "tool_use"]
        inputs = [block.input for block in uses]
        choice = fields.tool_choice if isinstance(fields.tool_choice, dict) else {}
        request = Request(
            protocol="messages",
            model=fields.model or "",
            streamed=bool(fields.stream),
            tool_choice=tool_choice(fields.tool_choice),
            parallel_calls=not choice.get("disable_parallel_tool_use"),
            token_limit=rawjson.count(fields.max_tokens),
            formatted=bool(fields.output_format or (fields.output_config or {}).get("format")),
            after_tool_result=any(b.type == "tool_result" for turn in turns[-1:] for b in turn),
            call_ids=[block.id for block in uses],
            has_broken_calls=not all(rawjson.opens_with(each, "{") for each in inputs),
            repeats_a_call=ends_in_equals(inputs),
        )
        # A `tool_addition` block in the history may declare a tool, as `tools` does.
        added = [b.tool["definition"] for b in blocks if b.tool and "definition" in b.tool]
        more = Raw(rawjson.dumps(added)) if added else None
        return request, rawjson.joined([fields.tools, more]) if more else fields.tools

    def _read_tool(self, entry: Json) -> DeclaredTool:
        if entry.get("type") not in (None, "custom"):
            return DeclaredTool(entry["name"], "opaque")
        definition = without(entry, "input_schema", "type")
        return DeclaredTool(
            entry["name"], definition=definition | {"parameters": entry.get("input_schema")}
        )

    def _replayed(self, replay: Replay) -> list[Json]:
        said = [{"type": "text", "text": replay.text}] if replay.text.strip() else []
        if replay.reasoning:
            thought = {"type": "thinking", "thinking": replay.reasoning, "signature": ""}
            said = [thought | replay.thought_fields, *said]
        uses = [tool_use(call) for call, _ in replay.results]
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": result, "is_error": True}
            for call, result in replay.results
        ]
        return [{"role": "assistant", "content": said + uses}, {"role": "user", "content": results}]

    def _appended(self, content: str | list[Json], note: str) -> Json:
        """Text beside a result would become a second user turn, which some templates reject."""
        if isinstance(content, str) or not content or content[-1].get("type") != "tool_result":
            return super()._appended(content, note)
        *earlier, result = content
        return [*earlier, result | {"content": self._appended(result.get("content") or "", note)}]

    def _forcing(self, force: Force) -> Fields:
        tool = {"name": force.name, "input_schema": force.schema, "strict": True}
        named = {"type": "tool", "name": force.name}
        return {
            "tools": [tool],
            "tool_choice": named if force.demand == "named" else {"type": "any"},
        }

    def _constraint(self, schema: Json) -> Fields:
        return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
