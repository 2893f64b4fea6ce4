"""The parts of a chat request, for a translation to build it from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from proxy.model import Json
from proxy.model.calls import DeclaredTool
from repair.internal import clip, quoted

Fields = dict[str, Json]
# These mean the same in chat. Any other field stays behind, since some servers reject strangers.
_SHARED_KEYS = (
    *("model", "stream", "temperature", "top_p", "top_k", "min_p", "seed", "min_tokens"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "priority"),
    *("cache_salt", "chat_template_kwargs", "include_reasoning", "vllm_xargs"),
)


class Untranslatable(Exception):
    """The message names what chat cannot carry."""


@dataclass(frozen=True)
class ChatRequest:
    """`tools` are the client's by their names in chat. Only a server could run those `left_out`."""

    original: Fields
    fields: Fields
    tools: Mapping[str, DeclaredTool] = field(default_factory=dict)
    left_out: Sequence[str] = ()
    thinking_budget: int | None = None


def no_form_for(what: str, kind: Json) -> Untranslatable:
    return Untranslatable(f"{what} of the type {quoted(clip(str(kind)))}")


def chat_fields(original: Fields, **own: Json) -> Fields:
    fields = present({key: original.get(key) for key in _SHARED_KEYS} | own)
    if fields.get("stream"):
        fields["stream_options"] = {"include_usage": True}
    if fields.get("tools"):
        return fields
    if fields.get("tool_choice") not in (None, "auto", "none"):
        raise Untranslatable("a demand for a tool that only the server can run")
    return present(fields | dict.fromkeys(("tools", "tool_choice", "parallel_tool_calls")))


def present(fields: Fields) -> Fields:
    return {key: value for key, value in fields.items() if value is not None}


def function(name: str, **definition: Json) -> Fields:
    return {"type": "function", "function": {"name": name, **present(definition)}}


def call(call_id: str, name: str, arguments: str) -> Fields:
    return {"id": call_id, **function(name, arguments=arguments)}


def text(words: str) -> Fields:
    return {"type": "text", "text": words}


def image(url: str) -> Fields:
    return {"type": "image_url", "image_url": {"url": url}}


def content(parts: Sequence[Fields]) -> Json:
    if len(parts) == 1 and parts[0]["type"] == "text":
        return parts[0]["text"]
    return list(parts) or ""


def assistant(parts: Sequence[Fields], reasoning: str, calls: Sequence[Fields]) -> Fields:
    """Servers differ on the key for reasoning, and each ignores the other."""
    thought = dict.fromkeys(("reasoning", "reasoning_content"), reasoning or None)
    turn = {"role": "assistant", "content": content(parts), "tool_calls": list(calls) or None}
    return present(turn | thought)


def results(answers: Sequence[tuple[str, Sequence[Fields]]]) -> list[Fields]:
    """A message for each call's id and parts. Images follow, as few templates take them there."""
    messages: list[Fields] = [
        {"role": "tool", "tool_call_id": call_id, "content": _words_in(parts)}
        for call_id, parts in answers
    ]
    images = [part for _, parts in answers for part in parts if part["type"] != "text"]
    return [*messages, {"role": "user", "content": images}] if images else messages


def _words_in(parts: Sequence[Fields]) -> str:
    return "\n".join(part["text"] for part in parts if part["type"] == "text")


def json_schema(spec: Fields) -> Fields:
    schema = {"name": spec.get("name") or "json_schema", "schema": spec["schema"]}
    return {"type": "json_schema", "json_schema": present(schema | {"strict": spec.get("strict")})}
