"""Reading saved requests and responses for `check` and `doctor`, in whatever form they come."""

import json
import re
from typing import BinaryIO

import json5

from proxy.cli.options import BadInput
from proxy.model import Json
from proxy.wire import CHAT, OLLAMA, PROTOCOLS, RESPONSES, Protocol, rawjson
from proxy.wire.editor import Editor
from repair.internal import function_in

_HTTP_HEAD = re.compile(r"\A(?:HTTP/\d.*?\r?\n\r?\n)+", re.DOTALL)
_EVENTS = re.compile(r"data:|event:|:")


def text_of(file: BinaryIO) -> str:
    """The file's text, in UTF-8, -16 or -32, without the HTTP headers that `curl -i` saves."""
    data = file.read()
    try:
        return _HTTP_HEAD.sub("", data.decode(json.detect_encoding(data))).rstrip("\x1a").strip()
    except UnicodeDecodeError as error:
        raise BadInput(
            f"{name_of(file)}: byte {error.start} is not UTF-8; save it as UTF-8"
        ) from None


def name_of(file: BinaryIO) -> str:
    return getattr(file, "name", "standard input")


def document(text: str, name: str) -> Json:
    """Parse `text` as JSON, or else as JSON5, since the file may have been typed by hand."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        try:
            return json5.loads(text)
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{name} is not JSON: {str(error).removeprefix('<string>:')}") from None


def request_fields(value: Json, name: str) -> dict[str, Json]:
    """The fields of a request. `value` is a request, a list of tools or one tool, in any form."""
    if isinstance(value, dict) and "jsonrpc" in value:  # an MCP server's answer to tools/list
        value = value.get("result")
    fields = value if isinstance(value, dict) and "tools" in value else {"tools": value}
    tools = fields["tools"] if isinstance(fields["tools"], list) else [fields["tools"]]
    if not all(isinstance(tool, dict) for tool in tools):
        raise BadInput(f"{name} must hold a request, a list of tools, or one tool")
    return {**fields, "tools": list(map(_flat, tools))}


def _flat(tool: dict[str, Json]) -> dict[str, Json]:
    """Put a function tool into the flat form of Responses. Other kinds of tool stay as they are."""
    try:
        function = function_in(tool)
    except ValueError:
        return tool
    return function | {"type": "function"} if function else tool


def response(text: str, name: str) -> tuple[Protocol, bool, bytes]:
    """A saved response's protocol, whether it is a stream, and its body."""
    found = [(sign.start(), each) for each in PROTOCOLS if (sign := re.search(each.sign, text))]
    protocol = min(found, key=lambda pair: pair[0])[1] if found else CHAT
    if _EVENTS.match(text):
        lines = [line.strip() for line in re.split(r"[\r\n]+", text)]
        text = "".join(f"{line}\n\n" for line in lines if line.startswith("data:"))
        return protocol, True, text.encode("utf-8", "replace")
    body = text.encode("utf-8", "replace")
    if rawjson.is_object(body):
        return protocol, False, body
    if protocol is OLLAMA and rawjson.is_object(body.splitlines()[0]):
        return protocol, True, b"\n".join(body.splitlines()) + b"\n"
    return protocol, False, rawjson.dumps(document(text, name))


def request_in(file: BinaryIO) -> dict[str, Json]:
    return request_fields(document(text_of(file), name_of(file)), name_of(file))


def tools_of(fields: dict[str, Json]) -> Editor:
    """A request with only these tools. It is in Responses, whose reader knows the most forms."""
    request = RESPONSES.editor(rawjson.dumps({"tools": fields["tools"]}))
    if all(tool.kind == "opaque" for tool in request.tools()):
        raise BadInput("the tools file has no function tool with a name")
    return request
