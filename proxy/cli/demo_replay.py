"""The demo's tools, and a backend that replays faulty replies to them."""

from dataclasses import dataclass

from aiohttp import web

from proxy.model import Json

_TEXT = {"type": "string"}
_EDIT = {"type": "object", "properties": {"old": _TEXT, "new": _TEXT}, "required": ["old", "new"]}
_FINGERPRINT = "b1-de70"  # of llama.cpp's form, so that the dashboard has a server to name


def _tool(name: str, required: list[str], **properties: Json) -> Json:
    schema = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


TOOLS = [
    _tool("read_file", ["path"], path=_TEXT, limit={"type": "integer"}),
    _tool("write_file", ["path", "content"], path=_TEXT, content=_TEXT),
    _tool("edit_file", ["path", "edits"], path=_TEXT, edits={"type": "array", "items": _EDIT}),
    _tool("run", ["argv"], argv={"type": "array", "items": _TEXT}),
    _tool("get_weather", ["city"], city=_TEXT, unit={"enum": ["celsius", "fahrenheit"]}),
]


@dataclass(frozen=True)
class Scene:
    """With no `name`, `text` is the reply's content. `retry` is the answer to a re-ask."""

    title: str
    name: str
    text: str
    retry: str = ""
    finish: str = "tool_calls"


SCENES = (
    Scene("A valid call keeps its bytes", "read_file", '{ "path": "README.md" }'),
    Scene("A trailing comma and a quoted number", "read_file", '{"path": "a.py", "limit": "40",}'),
    Scene("The wrong name and key", "functions.ReadFile", '{"filePath": "a.py"}'),
    Scene("A Python literal", "get_weather", "{'city': 'Oslo', 'unit': 'Celsius'}"),
    Scene("An array sent as a string", "run", r'{"argv": "[\"git\", \"status\"]"}'),
    Scene("Unescaped quotes", "write_file", '{"path": "hi.py", "content": "print("hi")"}'),
    Scene("Keys at the wrong depth", "edit_file", '{"path": "a.py", "old": "x", "new": "y"}'),
    Scene(
        "A call leaked as text",
        "",
        "<function=get_weather><parameter=city>Lima</parameter></function>",
        finish="stop",
    ),
    Scene(
        "A call beside prose",
        "",
        'I will read it first.\n{"name": "read_file", "arguments": {"path": "a.py"}}',
        finish="stop",
    ),
    Scene(
        "A quotation is left alone",
        "",
        'To clean up, I would send `{"name": "run", "arguments": {"argv": ["rm", "a.py"]}}`.',
        finish="stop",
    ),
    Scene("No single reading, so ask again", "get_weather", '{"loc": "Cork"}', '{"city": "Cork"}'),
    Scene(
        "Half a file is never delivered",
        "write_file",
        '{"path": "a.py", "content": "def ma',
        finish="length",
    ),
)


async def backend(request: web.BaseRequest) -> web.Response:
    if not request.path.endswith("/chat/completions"):
        return web.json_response({"error": {"message": "the demo only chats"}}, status=404)
    body = await request.json()
    prompt = str(body["messages"][0]["content"])
    scene = next((scene for scene in SCENES if prompt.startswith(scene.title)), SCENES[1])
    text = scene.retry if scene.retry and len(body["messages"]) > 1 else scene.text
    message: Json = {"role": "assistant", "content": None if scene.name else text}
    if scene.name:
        function = {"name": scene.name, "arguments": text}
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
    choice = {"index": 0, "message": message, "finish_reason": scene.finish}
    usage = {"prompt_tokens": 180, "completion_tokens": 20, "total_tokens": 200}
    head = {"id": "chatcmpl-demo", "object": "chat.completion", "model": body.get("model")}
    rest = {"created": 0, "system_fingerprint": _FINGERPRINT, "choices": [choice], "usage": usage}
    return web.json_response(head | rest)
