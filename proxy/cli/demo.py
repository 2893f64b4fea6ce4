"""`toolmend demo`: the real proxy, in front of a backend that replays faulty replies."""

import asyncio
import contextlib
import logging
import random
import tempfile
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import click
from aiohttp import web

from proxy.cli import display, embedded, options
from proxy.config.profile_file import ProfileFile
from proxy.model import Json
from proxy.model.settings import Settings
from proxy.server import process
from proxy.telemetry import logs

_TEXT = {"type": "string"}
_EDIT = {"type": "object", "properties": {"old": _TEXT, "new": _TEXT}, "required": ["old", "new"]}
# This has the form of llama.cpp's fingerprints, so that the dashboard has a server to name.
_FINGERPRINT = "b1-de70"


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
    """One reply of the demo's backend.

    It calls the tool `name` with the arguments `text`. If `name` is empty, `text` is its content
    instead. `retry` replaces `text` in the answer to a re-ask.
    """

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


async def _replay(request: web.BaseRequest) -> web.Response:
    """The demo's backend. It answers with the scene whose title is the request's prompt."""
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


# The demo's made-up models: how often each makes a mistake, and the User-Agent of its client.
_MODELS = {"demo-small": (0.55, "demo"), "demo-large": (0.15, "opencode/demo")}


@click.command()
@click.option("--serve", "stay", is_flag=True, help="Stay up, with traffic for the dashboard.")
@click.option("--port", type=click.IntRange(0, 65535), default=Settings.port, help="For --serve.")
@options.as_json
def demo(stay: bool, port: int, as_json: bool) -> None:
    """Run the real proxy in front of a replay of faulty replies. It needs no backend.

    It uses neither your profiles nor your store. Exits with 0, or with 1 if the port is in use.
    """
    logs.configure("text", logging.ERROR)
    try:
        with tempfile.TemporaryDirectory(prefix="toolmend-demo-") as folder:
            process.run_loop(_run(Path(folder), port if stay else 0, stay, as_json))
    except process.StartError as error:
        raise click.ClickException(str(error)) from None


async def _run(folder: Path, port: int, stay: bool, as_json: bool) -> None:
    # An empty file of our own keeps the user's profiles from being found.
    (folder / "profiles.yaml").touch()
    async with contextlib.AsyncExitStack() as stack:
        upstream = await stack.enter_async_context(embedded.backend(_replay))
        profiles = ProfileFile(folder / "profiles.yaml", upstream)
        settings = Settings(store=folder / "telemetry.db", capture=True)
        proxy = await stack.enter_async_context(embedded.proxy(settings, profiles, port))
        client = await stack.enter_async_context(aiohttp.ClientSession(proxy.url))
        rows = [await _play(client, scene, "demo-small") for scene in SCENES]
        (display.print_json if as_json else _show)(rows)
        if stay:
            page = f"{proxy.url}/_toolmend/?since=1h"
            click.echo(f"The dashboard is at {page} until you press Ctrl-C.", err=as_json)
            stack.callback(asyncio.create_task(_traffic(client)).cancel)
            await process.until_stopped()


async def _play(client: aiohttp.ClientSession, scene: Scene, model: str) -> dict[str, Json]:
    body = {"model": model, "messages": [{"role": "user", "content": scene.title}], "tools": TOOLS}
    headers = {"User-Agent": _MODELS[model][1]}
    async with client.post("/v1/chat/completions", json=body, headers=headers) as response:
        reply = await response.json()
    message = reply["choices"][0]["message"]
    functions = [call["function"] for call in message.get("tool_calls", ())]
    calls = [f"{function['name']} {function['arguments']}" for function in functions]
    text = (message["content"] or "").strip()
    return {
        "title": scene.title,
        "outcome": response.headers["x-toolmend-outcome"],
        "before": f"{scene.name} {scene.text}".strip(),
        "after": "\n".join(filter(None, (text, *calls))),
        "rules": [hint["rule"] for hint in reply.get("toolmend", {}).get("hints", ())],
    }


async def _traffic(client: aiohttp.ClientSession) -> None:
    dice = random.Random(0)
    while True:
        await _burst(client, dice)
        await asyncio.sleep(20)


async def _burst(client: aiohttp.ClientSession, dice: random.Random) -> None:
    valid, *others = SCENES
    for model, (mistakes, _) in [*_MODELS.items()] * dice.randint(5, 25):
        await _play(client, dice.choice(others) if dice.random() < mistakes else valid, model)


def _show(rows: list[dict[str, Json]]) -> None:
    for row in rows:
        rules = f" ({', '.join(row['rules'])})" if row["rules"] else ""
        display.line(f"{row['title']}: {row['outcome']}{rules}", display.COLOURS[row["outcome"]])
        for side in ("before", "after"):
            display.line(f"{side:8}" + row[side].replace("\n", "\n" + " " * 8), indent=2)
        click.echo()
