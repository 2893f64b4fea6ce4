from msgspec import Raw

from proxy.model import Json
from proxy.model.edits import Replay
from proxy.model.request import Request
from proxy.wire import rawjson
from proxy.wire.chat.editor import ChatHistory, Entry, earlier_calls, ends_in_a_result
from proxy.wire.editor import CommonFields, Editor, Fields, ends_in_equals, tool_choice
from proxy.wire.ollama.encoder import wire_calls


class _Fields(CommonFields):
    messages: tuple[Entry, ...] = ()
    options: dict[str, Json] | None = None
    format: Json = None
    logprobs: Json = None


class _OllamaHistory(ChatHistory):
    arguments_form = "object"


class OllamaEditor(Editor):
    history = _OllamaHistory()

    def _skim(self, body: bytes) -> tuple[Request, Raw]:
        fields = rawjson.skim(body, _Fields)
        call_ids, earlier = earlier_calls(fields.messages)
        request = Request(
            protocol="ollama",
            model=fields.model or "",
            streamed=fields.stream is not False,
            tool_choice=tool_choice(fields.tool_choice),
            token_limit=rawjson.count((fields.options or {}).get("num_predict")),
            formatted=bool(fields.format),
            after_tool_result=ends_in_a_result(fields.messages),
            call_ids=call_ids,
            has_broken_calls=not all(isinstance(arguments, dict) for arguments in earlier),
            repeats_a_call=ends_in_equals(earlier),
            peek_ways=("logprobs",),
            own_peeks=("logprobs",) if fields.logprobs else (),
        )
        return request, fields.tools

    def _replayed(self, replay: Replay) -> list[Json]:
        calls = wire_calls(call for call, _ in replay.results)
        results = [
            {"role": "tool", "content": result, "tool_name": call.name, "tool_call_id": call.id}
            for call, result in replay.results
        ]
        turn = {"role": "assistant", "content": replay.text, "tool_calls": calls}
        return [turn | ({"thinking": replay.reasoning} if replay.reasoning else {}), *results]

    def _constraint(self, schema: Json) -> Fields:
        return {"format": schema}
