"""Serving Messages and Responses from a backend that is spoken to in Chat Completions.

The request is converted before it is sent. The reply is then read and judged as any chat reply
is, and `reply.py` hands the result to the encoder of the client's own protocol.
"""

from collections.abc import Callable
from typing import NamedTuple

from proxy.model import Json
from proxy.model.request import ChatStyle
from proxy.wire.editor import Editor
from proxy.wire.translation import messages_request, responses_request
from proxy.wire.translation.chat_request import ChatRequest
from proxy.wire.translation.reply import AsMessage, AsResponse, TranslatedReply

# Code takes about 3.5 bytes a token, and prose more. An agent compacts too late on a low guess.
_BYTES_A_TOKEN = 3
_TOKENS_AN_IMAGE = 1600


class Translation(NamedTuple):
    """`to_chat` raises `Untranslatable`, or one of `rawjson.UNREADABLE`."""

    to_chat: Callable[[Editor, ChatStyle], ChatRequest]
    reply: type[TranslatedReply]


TRANSLATIONS = {
    "messages": Translation(messages_request.to_chat, AsMessage),
    "responses": Translation(responses_request.to_chat, AsResponse),
}


def estimated_tokens(value: Json) -> int:
    """The size of a parsed Messages request, for a server that cannot count its tokens."""
    if isinstance(value, list):
        return sum(map(estimated_tokens, value))
    if not isinstance(value, dict):
        return 1 + len(str(value).encode("utf-8", "replace")) // _BYTES_A_TOKEN
    if value.get("type") == "image":
        return _TOKENS_AN_IMAGE
    return sum(1 + estimated_tokens(each) for each in value.values())
