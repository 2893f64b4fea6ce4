import asyncio
import contextlib
import logging
import random
import tempfile
from pathlib import Path

import aiohttp
import click
from aiohttp import web
from yarl import URL

from proxy.cli import display, options
from proxy.cli.demo_replay import SCENES, TOOLS, Scene, backend
from proxy.config.profile_file import ProfileFile
from proxy.model import Json
from proxy.model.settings import Settings
from proxy.server import process
from proxy.server.app import serving
from proxy.telemetry import logs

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
    listener, replay = process.listen(Settings.host, port), process.listen(Settings.host, 0)
    url, upstream = (f"http://{Settings.host}:{s.getsockname()[1]}" for s in (listener, replay))
    (folder / "profiles.yaml").touch()
    profiles = ProfileFile(folder / "profiles.yaml", URL(upstream))
    async with contextlib.AsyncExitStack() as stack:
        runner = web.ServerRunner(web.Server(backend, access_log=None))
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, replay).start()
        settings = Settings(store=folder / "telemetry.db", capture=True)
        await stack.enter_async_context(serving(settings, profiles, listener))
        client = await stack.enter_async_context(aiohttp.ClientSession(url))
        rows = [await _play(client, scene, "demo-small") for scene in SCENES]
        (display.print_json if as_json else _show)(rows)
        if stay:
            page = f"{url}/_toolmend/?since=1h"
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
