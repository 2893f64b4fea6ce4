import re
from collections.abc import Iterator, Sequence

import msgspec

from proxy.model import Json, rules
from proxy.model.calls import ToolCall
from proxy.model.edits import Edit, Peek
from proxy.model.events import (
    CallDelta,
    CallDone,
    Event,
    Finished,
    Fixed,
    Other,
    Output,
    Text,
    Thought,
    Tokens,
    Usage,
    finish_of,
)
from proxy.wire import rawjson
from proxy.wire.decoder import Decoder, Piece, tokens_in
from repair.internal import Path

_PROMPTS = re.compile(rb'"prompt_token_ids": ?\[')
_REPLYS = re.compile(rb'"token_ids": ?\[([\d, ]*+)\]')
_ids = msgspec.json.Decoder(list[int]).decode
_OTHER_CONTENT = frozenset(("refusal", "audio", "function_call", "images"))
_REASONING_KEYS = ("reasoning_content", "reasoning")
_CALL_KEYS = ("index", "id", "function", "custom")


def without_prompt_ids(data: bytes) -> bytes:
    found = _PROMPTS.search(data)
    if found is None or (end := data.find(b"]", found.end())) < 0:
        return data
    return b"%bnull%b" % (data[: found.end() - 1], data[end + 1 :])


class TokenIds:
    """Takes vLLM's token ids out of a response, at the level of bytes.

    That is safe, since a quote inside a string is escaped. It leaves the frames of a stream alike,
    and spares us parsing the ids of the whole prompt, which take more room than the prompt does.
    """

    def __init__(self) -> None:
        self._lists: list[bytes] = []

    def sift(self, data: bytes) -> bytes:
        """`data` as it would be if we had not asked for token ids. The ids are kept for `take`."""
        return _REPLYS.sub(self._keep, without_prompt_ids(data))

    def take(self) -> list[int]:
        lists, self._lists = self._lists, []
        return _ids(b"[%b]" % b",".join(filter(None, lists)))

    def _keep(self, found: re.Match[bytes]) -> bytes:
        self._lists.append(found[1])
        return b'"token_ids":null'


class ChatDecoder(Decoder):
    def __init__(self, our_edits: Sequence[Edit] = ()) -> None:
        super().__init__(our_edits)
        self._began = False
        self._ids = TokenIds()
        self._hides_logprobs = Peek("logprobs") in our_edits
        if Peek("token ids") in our_edits:
            self._sift = self._ids.sift

    @staticmethod
    def trimmed(body: bytes, our_edits: Sequence[Edit]) -> bytes:
        return without_prompt_ids(body) if Peek("token ids") in our_edits else body

    def _body(self, document: Json, body: bytes) -> Iterator[Event]:
        yield from _usage(document)
        for number, choice in enumerate(document["choices"]):
            message = choice["message"]
            yield from self._facts(choice, message, number)
            if reasoning := _reasoning(message):
                yield Thought(reasoning, choice=number)
            yield Text(_content(message), choice=number)
            for index, wire in enumerate(message.get("tool_calls") or ()):
                call = _call(wire, body, ("choices", number, "message", "tool_calls", index))
                if call.kind == "function" and wire.get("type") != "function":
                    yield Fixed(rules.CALL_ENVELOPE, number)
                yield CallDone(index, call, number)

    def _frame(self, source: Json, data: bytes, frame: bytes) -> Iterator[Event]:
        choices = source.get("choices") or ()
        if choices and not self._began:
            self._began = True
            # The encoder is shown the first chunk's id and model, which its own chunks must repeat.
            yield Other(b"", source | {"choices": [{}]})
        yield from _usage(source)
        if not choices:
            yield Other(frame, source)
        for position, choice in enumerate(choices):
            alone = len(choices) == 1
            chunk = source if alone else source | {"choices": [choice]}
            yield from self._choice(chunk, frame if alone else b"", data, position)

    def _choice(self, chunk: Json, raw: bytes, data: bytes, position: int) -> Iterator[Event]:
        """The events for one choice of a chunk. The last of them carries the chunk to the
        client."""
        choice = chunk["choices"][0]
        number, delta = choice.get("index") or 0, choice.get("delta") or {}
        yield from self._facts(choice, delta, number)
        if self._hides_logprobs and choice.get("logprobs"):
            del choice["logprobs"]
            raw = b""
        if self._sift and not (delta or choice.get("finish_reason")):
            raw = b""  # the server sent this chunk only to show us its tokens
        if parts := delta.get("tool_calls"):
            del delta["tool_calls"]
            raw = b""
            for index, part in enumerate(parts):
                path = "choices", position, "delta", "tool_calls", index
                yield _call_delta(part, number, data, path)
        text, reasoning = _content(delta), _reasoning(delta)
        if text and reasoning:
            yield Thought(reasoning, choice=number)
        if text:
            yield Text(text, raw, chunk, number)
        elif reasoning:
            yield Thought(reasoning, raw, chunk, number)
        elif raw or any(delta.values()) or choice.get("finish_reason") or choice.get("logprobs"):
            yield Other(raw, chunk)

    def _facts(self, choice: Json, message: Json, number: int) -> Iterator[Event]:
        """The events that a plain message and a delta have in common: all but their text and
        calls."""
        finish = finish_of(choice.get("finish_reason"))
        if finish:
            yield Finished(finish, number)
        if self.thought_fields is None and _reasoning(message):
            self.thought_fields = {key: None for key in _REASONING_KEYS if message.get(key)}
        has_parts = message.get("content") and not _content(message)
        if has_parts or any(message[key] for key in _OTHER_CONTENT.intersection(message)):
            yield Output("content", number)
        ids = self._ids.take() if self._sift and finish else choice.get("token_ids")
        if ids:
            yield Tokens(len(ids), ids=_without_end_token(ids, choice), choice=number)
        elif choice.get("logprobs"):
            tokens = tokens_in(choice["logprobs"].get("content"))
            yield Tokens(len(tokens), b"".join(_without_end_token(tokens, choice)), choice=number)

    def _key_of(self, piece: Piece, source: Json) -> str:
        if isinstance(piece, CallDelta):
            return "arguments" if piece.kind == "function" else "input"
        delta = source["choices"][0]["delta"]
        keys = [key for key in ("content", *_REASONING_KEYS) if delta.get(key)]
        return keys[0] if len(keys) == 1 else ""


def _content(message: Json) -> str:
    content = message.get("content")
    return content if isinstance(content, str) else ""


def _reasoning(message: Json) -> str:
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    return reasoning if isinstance(reasoning, str) else ""


def _usage(document: Json) -> list[Event]:
    if not (usage := document.get("usage")):
        return []
    details = usage.get("completion_tokens_details") or {}
    counts = usage.get("prompt_tokens"), usage.get("completion_tokens")
    return [Usage(*map(rawjson.count, (*counts, details.get("reasoning_tokens"))))]


def _without_end_token(tokens: list[Json], choice: Json) -> list[Json]:
    """vLLM lists the end token too, unless a stop string ended the reply. `stop_reason` is then
    that string."""
    stopped = choice.get("finish_reason") in ("stop", "tool_calls")
    has_one = stopped and not isinstance(choice.get("stop_reason", ""), str)
    return tokens[:-1] if has_one else tokens


def _call(wire: Json, body: bytes, path: Path) -> ToolCall:
    call_id = wire.get("id") if isinstance(wire.get("id"), str) else ""
    if custom := wire.get("custom"):
        return ToolCall(
            call_id, str(custom["name"]), custom.get("input") or "", "custom", source=wire
        )
    function = wire.get("function") or {}
    if not function and wire.get("type", "function") != "function":
        return ToolCall(call_id, "", "", "opaque", source=wire)
    name, arguments = str(function.get("name") or ""), function.get("arguments")
    if isinstance(arguments, str | None):
        return ToolCall(call_id, name, arguments or "", source=wire)
    arguments = rawjson.source(body, *path, "function", "arguments")
    return ToolCall(call_id, name, arguments, source=wire, sent_as_object=True)


def _call_delta(part: Json, choice: int, data: bytes, path: Path) -> CallDelta:
    is_custom = bool(part.get("custom"))
    function = part.get("function") or part.get("custom") or {}
    piece = function.get("input" if is_custom else "arguments")
    sent_as_object = not isinstance(piece, str | None)
    if sent_as_object:
        piece = rawjson.source(data, *path, "function", "arguments")
    return CallDelta(
        pieces=(piece or "",),
        index=rawjson.count(part.get("index")),
        choice=choice,
        id=str(part.get("id") or ""),
        name=str(function.get("name") or ""),
        kind="custom" if is_custom else "function",
        source={k: v for k, v in part.items() if k not in _CALL_KEYS and v is not None},
        sent_as_object=sent_as_object,
    )
