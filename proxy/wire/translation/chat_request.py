"""The parts of a chat request, for a translation to build it from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
from msgspec import Raw, Struct, structs

from proxy.model import Json
from proxy.model.calls import DeclaredTool
from proxy.model.request import ChatStyle
from proxy.wire import rawjson
from proxy.wire.chat.editor import ChatEditor
from proxy.wire.editor import Editor, parsed
from repair.internal import clip, listed, quoted

Fields = dict[str, Json]
# These mean the same in chat. Any other field is left out, since some servers reject unknown ones.
_SHARED_KEYS = (
    *("model", "stream", "temperature", "top_p", "top_k", "min_p", "seed", "min_tokens", "stop"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "priority"),
    *("cache_salt", "chat_template_kwargs", "include_reasoning", "vllm_xargs"),
)


class Untranslatable(Exception):
    """The message names what chat cannot carry."""


class ChatTools(Struct, frozen=True):
    """A request's tools, converted once for all the requests that repeat them.

    `declared` has the client's own tools, by their names in chat. `left_out` are the types of
    those that only a server could run. `echoed` is the list as a response repeats it.
    """

    functions: Raw
    declared: Mapping[str, DeclaredTool]
    left_out: Sequence[str]
    echoed: Raw = rawjson.NULL


@dataclass(frozen=True)
class ChatRequest:
    """`original` has the client's fields that we have read, and `fields` are the chat request's."""

    original: Fields
    fields: Fields
    tools: ChatTools

    def editor(self, source: Editor) -> Editor:
        """The chat request's editor.

        `source` has skimmed the history, so that is not done again.
        """
        settings = ChatEditor(rawjson.dumps(rawjson.without(self.fields, "messages", "tools")))
        history = source.request
        request = structs.replace(
            settings.request,
            is_translated=True,
            after_tool_result=history.after_tool_result,
            has_broken_calls=history.has_broken_calls,
            repeats_a_call=history.repeats_a_call,
            call_ids=history.call_ids,
        )
        tools = self.fields.get("tools", rawjson.NULL)
        return ChatEditor(rawjson.dumps(self.fields), (request, tools))

    def with_messages(self, messages: list[Fields]) -> "ChatRequest":
        return replace(self, fields=self.fields | {"messages": messages})


def request_reader(*keys: str, **typed: Json) -> Callable[[bytes], Fields]:
    """A function that parses only the fields which a translation needs, in one pass.

    Those are the shared keys, these `keys`, and the `typed` ones. A type may declare a value `Raw`,
    so that a long tool result is copied into the chat request without being parsed.
    """
    types = dict.fromkeys((*_SHARED_KEYS, *keys), Json) | typed
    shape = msgspec.defstruct("Request", [(key, kind, None) for key, kind in types.items()])
    decode = msgspec.json.Decoder(shape, float_hook=Raw).decode

    def read(body: bytes) -> Fields:
        try:
            return structs.asdict(decode(body))
        except ValueError:  # such as a lone surrogate, which only the slower parser takes
            fields: Fields = rawjson.loads_to_rewrite(body)
            return fields

    return read


def string_or_parsed(value: Json) -> Json:
    """A string stays as it is, even if it is still `Raw`. Any other value is parsed."""
    return value if isinstance(value, Raw) and rawjson.opens_with(value, '"') else parsed(value)


def no_form_for(what: str, kind: Json) -> Untranslatable:
    return Untranslatable(f"{what} of the type {quoted(clip(str(kind)))}")


def note_for(kind: Json) -> Fields:
    """What stands in the history for content that chat has no form for.

    A client resends its history in every turn, so an error would end the conversation for good.
    """
    return text(f"[Content of the type {quoted(clip(str(kind)))} was here. You cannot see it.]")


def chat_fields(original: Fields, tools: ChatTools, **own: Json) -> Fields:
    fields = present({key: original.get(key) for key in _SHARED_KEYS} | own)
    if fields.get("stream"):
        fields["stream_options"] = {"include_usage": True}
    if tools.declared:
        return fields | {"tools": tools.functions}
    if tools.left_out and fields.get("tool_choice") != "none":
        # A model that is asked to search, and has no tool for it, invents the results.
        names = listed([clip(each) for each in tools.left_out])
        raise Untranslatable(f"a request whose only tools are run by a server: {names}")
    if fields.get("tool_choice") not in (None, "auto", "none"):
        raise Untranslatable("a demand for a tool, where none is declared")
    return rawjson.without(fields, "tool_choice", "parallel_tool_calls")


def present(fields: Fields) -> Fields:
    return {key: value for key, value in fields.items() if value is not None}


def function(name: str, **definition: Json) -> Fields:
    return {"type": "function", "function": {"name": name, **present(definition)}}


def call(call_id: str, name: str, arguments: str) -> Fields:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def text(words: str) -> Fields:
    return {"type": "text", "text": words}


def image(url: str) -> Fields:
    return {"type": "image_url", "image_url": {"url": url}}


def content(parts: Sequence[Fields]) -> Json:
    if len(parts) == 1 and parts[0]["type"] == "text":
        return parts[0]["text"]
    return list(parts) or ""


def assistant(said: Json, reasoning: str, calls: list[Fields]) -> Fields:
    turn = {"role": "assistant", "content": said}
    if calls:
        turn["tool_calls"] = calls
    if reasoning:  # servers differ on the key, and each ignores the other
        turn["reasoning"] = turn["reasoning_content"] = reasoning
    return turn


def results(answers: Sequence[tuple[str, Json]], style: ChatStyle) -> list[Fields]:
    """A tool message for each call's id and content, which is a list of parts or a string, perhaps
    `Raw`.

    Few templates take an image in a tool message, so images follow in a user's message. Where
    they follow all of several results, a label says whose they are.
    """
    messages: list[Fields] = []
    waiting: list[Fields] = []
    for call_id, said in answers:
        images = []
        if isinstance(said, list):
            images = [part for part in said if part["type"] == "image_url"]
            references = [part for part in said if part["type"] == "tool_reference"]
            words = "\n".join(part["text"] for part in said if part["type"] == "text")
            said = [*references, *([text(words)] if words else [])] if references else words
        messages.append({"role": "tool", "tool_call_id": call_id, "content": said})
        if images and (style.images_follow == "their result" or len(answers) == 1):
            messages.append({"role": "user", "content": images})
        elif images:
            waiting += [text(f"From the result of the call {call_id}:"), *images]
    return [*messages, {"role": "user", "content": waiting}] if waiting else messages


def json_schema(spec: Fields) -> Fields:
    schema = {"name": spec.get("name") or "json_schema", "schema": spec["schema"]}
    return {"type": "json_schema", "json_schema": present(schema | {"strict": spec.get("strict")})}
