"""Messages and Responses as Chat Completions, and back.

A request is converted before the chat exchange, and that exchange's output after it. So the calls
that a writer gets are whole and settled, and nothing between the two knows of the translation.
"""

from collections.abc import Callable
from typing import NamedTuple

from proxy.wire.translation import late_system, messages_request, responses_request
from proxy.wire.translation.chat_request import ChatRequest, Fields, Untranslatable
from proxy.wire.translation.messages_reply import MessagesWriter
from proxy.wire.translation.responses_reply import ID_PREFIX, ResponsesWriter
from proxy.wire.translation.stream import TranslatedStream
from proxy.wire.translation.tokens import estimated_tokens
from proxy.wire.translation.writer import Writer

__all__ = [
    "ID_PREFIX",
    "TRANSLATIONS",
    "ChatRequest",
    "TranslatedStream",
    "Translation",
    "Untranslatable",
    "Writer",
    "estimated_tokens",
    "late_system",
]


class Translation(NamedTuple):
    """`to_chat` raises `Untranslatable`, or one of `rawjson.UNREADABLE`."""

    to_chat: Callable[[Fields], ChatRequest]
    writer: Callable[[ChatRequest], Writer]


TRANSLATIONS = {
    "messages": Translation(messages_request.to_chat, MessagesWriter),
    "responses": Translation(responses_request.to_chat, ResponsesWriter),
}
