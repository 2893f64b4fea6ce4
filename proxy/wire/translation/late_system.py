"""System messages after the first, which Claude Code sends in every turn.

Some templates misplace them without an error, even after the prompt to answer. A server's own
Messages route knows that and moves them, so a translation must move them in the same way.
"""

from typing import Literal

from proxy.model import Json
from proxy.model.request import ChatStyle
from proxy.wire import rawjson
from proxy.wire.editor import parsed
from proxy.wire.translation.chat_request import ChatRequest, Fields, text

Place = Literal["in place", "at the front"]


def has_any(chat: ChatRequest) -> bool:
    return any(message["role"] == "system" for message in chat.fields["messages"][1:])


def placed(chat: ChatRequest, style: ChatStyle) -> ChatRequest:
    if style.late_system not in ("at the front", "in the last message") or not has_any(chat):
        return chat
    front: list[str] = []
    others: list[Fields] = []
    for message in chat.fields["messages"]:
        if message["role"] != "system":
            others.append(message)
        elif style.late_system == "at the front" or not others:
            front.append(_words_in(message["content"]))
        else:
            others[-1:] = _with_a_note(others[-1], _words_in(message["content"]))
    first = [{"role": "system", "content": style.between_system_blocks.join(front)}]
    return chat.with_messages([*first, *others] if front else others)


def _words_in(content: Json) -> str:
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


def _with_a_note(message: Fields, words: str) -> list[Fields]:
    note, content = f"<system>{words}</system>", parsed(message["content"])
    if message["role"] == "assistant":
        return [message, {"role": "user", "content": note}]
    both = f"{content}\n\n{note}" if isinstance(content, str) else [*content, text(note)]
    return [message | {"content": both}]


def probes(model: str) -> list[bytes]:
    """Two requests to `count_tokens`.

    A server that moves late system messages counts them alike.
    """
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
    """`answers` are those to the probes. If either has no count, the messages stay in place."""
    try:
        apart, joined = (rawjson.loads(answer)["input_tokens"] for answer in answers)
    except rawjson.UNREADABLE:
        return "in place"
    return "at the front" if apart == joined else "in place"
