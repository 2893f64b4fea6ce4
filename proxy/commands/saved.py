"""Reading the files that `check` is given, as people and their tools save them."""

import json
import re
from typing import BinaryIO

import json5

from proxy import rawjson
from proxy.commands.options import BadInput
from proxy.protocols import ChatRequest, MessagesRequest, OllamaRequest, ResponsesRequest
from proxy.protocols.base import Request
from repair.values import Json

_HTTP_HEAD = re.compile(r"\A(?:HTTP/\d.*?\r?\n\r?\n)+", re.DOTALL)
_EVENTS = re.compile(r"data:|event:|:")
# The first of these to appear tells the protocol.
_SIGNS: dict[str, type[Request]] = {
    r'"choices"\s*:': ChatRequest,
    r'"output"\s*:|"type"\s*:\s*"response\.': ResponsesRequest,
    r'"stop_reason"\s*:|"type"\s*:\s*"message_start"': MessagesRequest,
    r'"done"\s*:': OllamaRequest,
}


def text_of(file: BinaryIO) -> str:
    try:
        return _HTTP_HEAD.sub("", rawjson.saved_text(file.read())).strip()
    except UnicodeDecodeError as error:
        raise BadInput(
            f"{name_of(file)}: byte {error.start} is not UTF-8; save it as UTF-8"
        ) from None


def name_of(file: BinaryIO) -> str:
    return getattr(file, "name", "standard input")


def document(text: str, name: str) -> Json:
    """JSON, or JSON5 for a file that was typed by hand."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        try:
            return json5.loads(text)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{name} is not JSON: {str(error).removeprefix('<string>:')}") from None


def request_fields(value: Json, name: str) -> dict[str, Json]:
    """A request, from one, or from a list of tools or a single tool in any protocol's form."""
    fields = value if isinstance(value, dict) and "tools" in value else {"tools": value}
    tools = fields["tools"] if isinstance(fields["tools"], list) else [fields["tools"]]
    if not all(isinstance(tool, dict) for tool in tools):
        raise BadInput(f"{name} must hold a request, a list of tools, or one tool")
    tools = [MessagesRequest.function(t) or t if "input_schema" in t else t for t in tools]
    return {**fields, "tools": tools}


def response(text: str, name: str) -> tuple[type[Request], bool, bytes]:
    """A saved response's protocol, whether it is a stream, and its body."""
    found = [
        (sign.start(), p) for pattern, p in _SIGNS.items() if (sign := re.search(pattern, text))
    ]
    protocol = min(found, key=lambda pair: pair[0])[1] if found else ChatRequest
    if _EVENTS.match(text):
        lines = [line.strip() for line in re.split(r"[\r\n]+", text)]
        text = "".join(f"{line}\n\n" for line in lines if line.startswith("data:"))
        return protocol, True, text.encode("utf-8", "replace")
    body = text.encode("utf-8", "replace")
    if rawjson.is_object(body):
        return protocol, False, body
    if protocol is OllamaRequest and rawjson.is_object(body.splitlines()[0]):
        return protocol, True, b"\n".join(body.splitlines()) + b"\n"
    return protocol, False, rawjson.dumps(document(text, name))
