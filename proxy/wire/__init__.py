"""A folder to a protocol. Each edits a request, decodes events and encodes them; none decides."""

from functools import lru_cache

from proxy.wire.chat import CHAT
from proxy.wire.messages import MESSAGES
from proxy.wire.ollama import OLLAMA
from proxy.wire.protocol import Protocol
from proxy.wire.responses import RESPONSES

__all__ = [
    "CHAT",
    "MESSAGES",
    "OLLAMA",
    "PROTOCOLS",
    "RESPONSES",
    "chat_route_beside",
    "protocol_at",
]

PROTOCOLS = (CHAT, MESSAGES, RESPONSES, OLLAMA)


@lru_cache(maxsize=32)
def protocol_at(path: str) -> Protocol | None:
    path = path.rstrip("/")
    return next((protocol for protocol in PROTOCOLS if path.endswith(protocol.path)), None)


def chat_route_beside(path: str) -> str:
    return f"{path.rstrip('/').rpartition('/')[0]}/chat/completions"
