"""System messages after the first, which Claude Code sends in every turn.

Some templates misplace them without an error, even after the prompt to answer. For those, vLLM's
own Messages route moves them to the front, and so a translation must too.
"""

from dataclasses import replace
from typing import Literal

from proxy.wire import rawjson
from proxy.wire.translation.chat_request import ChatRequest

Place = Literal["in place", "at the front"]


def has_any(chat: ChatRequest) -> bool:
    return any(message["role"] == "system" for message in chat.fields["messages"][1:])


def placed(chat: ChatRequest, place: Place) -> ChatRequest:
    if place == "in place" or not has_any(chat):
        return chat
    messages = chat.fields["messages"]
    words = "".join(message["content"] for message in messages if message["role"] == "system")
    others = [message for message in messages if message["role"] != "system"]
    first = {"role": "system", "content": words}
    return replace(chat, fields=chat.fields | {"messages": [first, *others]})


def probes(model: str) -> list[bytes]:
    """Two requests to `count_tokens`, which are one prompt to a server that moves them."""
    user, assistant = ({"role": role, "content": "Hi."} for role in ("user", "assistant"))
    first, late = "Be brief.", " Be kind."
    ways = (
        (first, [user, assistant, {"role": "system", "content": late}, user]),
        (first + late, [user, assistant, user]),
    )
    return [
        rawjson.dumps({"model": model, "system": system, "messages": messages})
        for system, messages in ways
    ]


def place_shown_by(answers: list[bytes]) -> Place:
    """A system turn of its own costs tokens. Without two counts, nothing is shown."""
    try:
        apart, joined = (rawjson.loads(answer)["input_tokens"] for answer in answers)
    except rawjson.UNREADABLE:
        return "in place"
    return "at the front" if apart == joined else "in place"
