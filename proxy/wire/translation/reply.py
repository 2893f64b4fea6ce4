"""Handing a chat reply to the encoder of the client's protocol.

That encoder writes all the events. This file only works out what chat says in another way: the
usage, why the reply stopped, and the form in which each called tool was declared.
"""

import secrets
import time
from abc import abstractmethod

from msgspec.structs import replace

from proxy.model import Json, rules
from proxy.model.calls import ToolCall
from proxy.model.errors import ApiError, broken
from proxy.model.events import CallDelta, CallDone, Event, Finish, Other, Text, Thought, Usage
from proxy.model.verdict import Deliver
from proxy.wire import rawjson
from proxy.wire.encoder import ComposingEncoder, Encoder, with_all_its_text
from proxy.wire.responses import items
from proxy.wire.translation.chat_request import ChatRequest, Fields
from repair.internal import strict_object

ID_PREFIX = "resp_translated_"
_BY_A_POLICY = ("content_filter", "refusal")
# A response repeats these fields of its request. Typed clients insist on all of them, so each has
# the value that stands if the request has none.
ECHOED: Fields = {
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "truncation": "disabled",
    "temperature": 1,
    "top_p": 1,
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "top_logprobs": 0,
    "service_tier": "default",
    "metadata": {},
    **dict.fromkeys(("instructions", "max_output_tokens", "max_tool_calls")),
    **dict.fromkeys(("safety_identifier", "prompt_cache_key")),
}
_UNSET = dict.fromkeys(("completed_at", "incomplete_details", "previous_response_id", "error"))


class TranslatedReply(Encoder):
    """It takes the place of the chat encoder, and drives the client's encoder, `target`.

    `whole` and `close` raise an ApiError for a generation that crashed, since neither protocol
    has a finish reason for that.
    """

    def __init__(self, target: ComposingEncoder, request: ChatRequest) -> None:
        super().__init__(target.model)
        self._target, self._request = target, request
        self._choice: Fields = {}  # the one that has the finish reason
        self._usage: Fields = {}
        self._report: Json = None  # from another toolmend behind us
        self._noted: Json = None  # the chunk that a run of events shares
        target.begin_with(self._head())

    def write(self, event: Event) -> bytes:
        if not isinstance(event, Text | Thought | Other):
            return self.pause() if isinstance(event, CallDelta | CallDone) else b""
        other_words = ""
        if event.source is not None and event.source is not self._noted:
            self._noted = event.source
            other_words = self._note(event.source, "delta")
        if isinstance(event, Thought):
            return self._target.say("reasoning", event.text) if event.text else b""
        words = other_words + (event.text if isinstance(event, Text) else "")
        return self._target.say("text", words) if words else b""

    def whole(self, body: bytes | None, conclusion: Deliver) -> bytes:
        other_words = self._note(rawjson.loads(body), "message") if body else ""
        conclusion = self._converted(with_all_its_text(conclusion), other_words)
        document = self._target.composed(conclusion.deliveries[0].reply.reasoning, conclusion)
        return rawjson.dumps(
            document | ({"toolmend": conclusion.report} if conclusion.report else {})
        )

    def close(self, conclusion: Deliver) -> bytes:
        return self._target.close(self._converted(conclusion))

    def error(self, error: ApiError) -> Fields:
        return self._target.error(error)

    def fail(self, error: ApiError) -> bytes:
        return self._target.fail(error)

    def ask_to_compact(self, error: ApiError) -> bytes:
        return self._target.ask_to_compact(error)

    def heartbeat(self) -> bytes:
        return self._target.heartbeat()

    def pause(self) -> bytes:
        return self._target.pause()

    def progress(self, tokens: int) -> bytes:
        return self._target.progress(tokens)

    def _note(self, chunk: Fields, key: str) -> str:
        """Keep what a chunk or a body says of the reply's end.

        Returns the words that the decoder does not read as text: a refusal, or content in parts.
        """
        choice = (chunk.get("choices") or [{}])[0]
        self._choice = choice if choice.get("finish_reason") else self._choice
        self._usage = chunk.get("usage") or self._usage
        self._report = chunk.get("toolmend") or self._report
        match choice.get(key):
            case {"content": [*parts]}:
                return "".join(p["text"] for p in parts if isinstance(p, dict) and "text" in p)
            case {"refusal": str(words)}:
                return words
        return ""

    def _converted(self, conclusion: Deliver, other_words: str = "") -> Deliver:
        """The conclusion as the target takes it. The target is also told the response's end."""
        delivery, reason = conclusion.deliveries[0], self._choice.get("finish_reason")
        if delivery.finish is Finish.HALTED and reason not in _BY_A_POLICY:
            raise broken("was aborted by the server")
        finish = Finish.STOP if delivery.finish is Finish.OTHER else delivery.finish
        self._target.end_with(self._ending(finish, *self._tokens(conclusion.usage)))
        calls = tuple(map(self._as_declared, delivery.calls))
        delivery = replace(delivery, text=other_words + delivery.text, calls=calls, finish=finish)
        # The client's stop reason follows from the calls, so it never saw a wrong one.
        hints = [hint["rule"] for hint in (conclusion.report or {}).get("hints", ())]
        report = None if hints == [rules.FINISH_REASON.id] else conclusion.report
        return Deliver((delivery,), report or self._report)

    def _tokens(self, corrected: Usage | None) -> tuple[int, int, int, int]:
        """The prompt's tokens, the cached ones among them, the output's, and the reasoning's."""
        usage = self._usage
        prompt, output = usage.get("prompt_tokens"), usage.get("completion_tokens")
        if corrected:
            prompt, output = corrected.prompt, corrected.output
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        thought = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
        prompt, cached, output, thought = (
            rawjson.count(each) or 0 for each in (prompt, cached, output, thought)
        )
        return prompt, min(cached, prompt), output, thought

    def _as_declared(self, call: ToolCall) -> ToolCall:
        """In chat every tool is a function with one flat name, which the client does not know."""
        arguments, tool = call.arguments or "{}", self._request.tools.declared.get(call.name)
        if tool is None:
            return ToolCall(call.id, call.name, arguments)
        if call.kind == "custom":
            return ToolCall(call.id, tool.name, call.arguments, "custom", tool.namespace)
        if tool.kind == "custom":
            match list((strict_object(arguments) or {}).values()):
                case [str(text)]:
                    return ToolCall(call.id, tool.name, text, "custom", tool.namespace)
        return ToolCall(call.id, tool.name, arguments, namespace=tool.namespace)

    @abstractmethod
    def _head(self) -> Fields: ...

    @abstractmethod
    def _ending(
        self, finish: Finish, prompt: int, cached: int, output: int, thought: int
    ) -> Fields:
        """The fields for the target's `end_with`."""


class AsMessage(TranslatedReply):
    def _head(self) -> Fields:
        """Claude Code merges the turns that share an id, so it is a long one."""
        return {"id": f"msg_{secrets.token_hex(12)}"}

    def _ending(
        self, finish: Finish, prompt: int, cached: int, output: int, thought: int
    ) -> Fields:
        usage = {"input_tokens": prompt - cached, "output_tokens": output}
        ending: Fields = {"usage": usage | {"cache_read_input_tokens": cached} if cached else usage}
        if finish is Finish.HALTED:
            return ending | {"stop_reason": "refusal", "stop_sequence": None}
        # vLLM and SGLang each say in a field of their own which stop sequence ended the reply.
        matched = self._choice.get("stop_reason") or self._choice.get("matched_stop")
        if matched in self._request.fields.get("stop", ()):
            return ending | {"stop_reason": "stop_sequence", "stop_sequence": matched}
        return ending


class AsResponse(TranslatedReply):
    def close(self, conclusion: Deliver) -> bytes:
        """The Open Responses specification ends a stream with this line, and OpenAI's SDKs take
        it."""
        return super().close(conclusion) + b"data: [DONE]\n\n"

    def _head(self) -> Fields:
        asked = self._request.original
        head = {
            key: usual if asked.get(key) is None else asked[key] for key, usual in ECHOED.items()
        }
        reasoning = (
            asked.get("reasoning") and {"effort": None, "summary": None} | asked["reasoning"]
        )
        return (head | _UNSET) | {
            "id": ID_PREFIX + secrets.token_hex(12),
            "tools": self._request.tools.echoed,
            "text": {"format": {"type": "text"}} | (asked.get("text") or {}),
            "reasoning": reasoning or None,
            "store": False,
            "background": False,
            "usage": None,
        }

    def _ending(
        self, finish: Finish, prompt: int, cached: int, output: int, thought: int
    ) -> Fields:
        ending: Fields = {"usage": items.usage(prompt, cached, output, thought)}
        if finish is Finish.HALTED:
            details = {"reason": "content_filter"}
            return ending | {"status": "incomplete", "incomplete_details": details}
        return ending if finish is Finish.LENGTH else ending | {"completed_at": int(time.time())}
