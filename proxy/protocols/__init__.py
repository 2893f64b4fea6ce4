"""One module for each wire format. They read and write bytes, and decide nothing."""

from functools import lru_cache

from proxy.protocols.base import Request
from proxy.protocols.chat import ChatRequest
from proxy.protocols.messages import MessagesRequest
from proxy.protocols.ollama import OllamaRequest
from proxy.protocols.responses import ResponsesRequest

__all__ = ["ChatRequest", "MessagesRequest", "OllamaRequest", "ResponsesRequest", "protocol_at"]

_PROTOCOLS: tuple[type[Request], ...] = (
    ChatRequest,
    MessagesRequest,
    ResponsesRequest,
    OllamaRequest,
)


@lru_cache(maxsize=32)
def protocol_at(path: str) -> type[Request] | None:
    path = path.rstrip("/")
    return next((protocol for protocol in _PROTOCOLS if path.endswith(protocol.path)), None)
