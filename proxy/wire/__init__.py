"""The four protocols. Each has a folder with three parts, and none of them judges a call.

The editor reads and changes a request. The decoder turns the backend's bytes into events. The
encoder turns events, and then the turn's conclusion, into the client's bytes.
"""

from dataclasses import dataclass
from functools import lru_cache

from proxy.wire.chat.decoder import ChatDecoder
from proxy.wire.chat.editor import ChatEditor
from proxy.wire.chat.encoder import ChatEncoder
from proxy.wire.decoder import Decoder
from proxy.wire.editor import Editor
from proxy.wire.encoder import Encoder
from proxy.wire.messages.decoder import MessagesDecoder
from proxy.wire.messages.editor import MessagesEditor
from proxy.wire.messages.encoder import MessagesEncoder
from proxy.wire.ollama.decoder import OllamaDecoder
from proxy.wire.ollama.editor import OllamaEditor
from proxy.wire.ollama.encoder import OllamaEncoder
from proxy.wire.responses.decoder import ResponsesDecoder
from proxy.wire.responses.editor import ResponsesEditor
from proxy.wire.responses.encoder import ResponsesEncoder


@dataclass(frozen=True)
class Protocol:
    """`path` is how its route ends. `sign` is a pattern by which `check` tells a saved response."""

    name: str
    path: str
    sign: str
    editor: type[Editor]
    decoder: type[Decoder]
    encoder: type[Encoder]


CHAT = Protocol("chat", "/chat/completions", r'"choices"\s*:', ChatEditor, ChatDecoder, ChatEncoder)
MESSAGES = Protocol(
    "messages",
    "/v1/messages",
    r'"stop_reason"\s*:|"type"\s*:\s*"message_start"',
    MessagesEditor,
    MessagesDecoder,
    MessagesEncoder,
)
RESPONSES = Protocol(
    "responses",
    "/responses",
    r'"output"\s*:|"type"\s*:\s*"response\.',
    ResponsesEditor,
    ResponsesDecoder,
    ResponsesEncoder,
)
OLLAMA = Protocol("ollama", "/api/chat", r'"done"\s*:', OllamaEditor, OllamaDecoder, OllamaEncoder)
PROTOCOLS = (CHAT, MESSAGES, RESPONSES, OLLAMA)


@lru_cache(maxsize=32)
def protocol_at(path: str) -> Protocol | None:
    path = path.rstrip("/")
    return next((protocol for protocol in PROTOCOLS if path.endswith(protocol.path)), None)


def chat_route_beside(path: str) -> str:
    return f"{path.rstrip('/').rpartition('/')[0]}/chat/completions"
