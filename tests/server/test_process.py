"""The program as a process: flags, variables, signals and workers."""

import asyncio
import json
import signal
import subprocess
from pathlib import Path

import aiohttp
import psutil
import pytest
from yarl import URL

from bench.processes import started, toolmend
from proxy.telemetry import queries
from tests.support import wire
from tests.support.backend import calls, streams
from tests.support.commands import COMMAND
from tests.support.traffic import BODY

QUOTED = calls('{"minutes": "7"}')


async def post(url):
    async with aiohttp.request("POST", f"{url}/v1/chat/completions", json=BODY) as response:
        return await response.json()


async def get(url, route):
    async with aiohttp.request("GET", f"{url}/_toolmend/{route}") as response:
        return await response.text()


async def until(condition):
    async with asyncio.timeout(20):
        while not await condition():
            await asyncio.sleep(0.05)


async def stored(calls):
    async def enough():
        return [row["calls"] for row in queries.summary(Path("s.db"), 3600)["tools"]] == [calls]

    await until(enough)


@pytest.mark.parametrize(
    ("variable", "value", "repairs"),
    [
        ("TOOLMEND_REPAIR_DISABLE", "1", False),
        ("VEYYON_REPAIR_DISABLE", "Yes", False),
        ("TOOLMEND_REPAIR_DISABLE", "0", True),
    ],
)
async def test_variables_and_the_kill_switch(backend, variable, value, repairs):
    backend.will(QUOTED)
    env = {variable: value, "TOOLMEND_UPSTREAM": f"{backend.url}/v1", "TOOLMEND_LOG_FORMAT": "json"}
    with started(*COMMAND, "serve", "--port", "{port}", env=env) as (url, process):
        assert ("toolmend" in await post(url)) == repairs
        lines = [json.loads(line) for line in Path(process.log).read_text().splitlines()]
    assert [line["tool"] for line in lines if "hints" in line] == ["set_timer"] * repairs


async def test_what_stops_the_start_is_named(backend):
    Path("bad.yaml").write_text("defaults:\n  retrys: 1")
    for flags, code, message in (
        (["--port", str(URL(backend.url).port)], 1, "is in use; choose another with --port"),
        (["--profiles", "bad.yaml"], 2, "bad.yaml:2: unknown key 'retrys'"),
    ):
        command = [*COMMAND, "serve", "--upstream", backend.url, *flags]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (
            code,
            True,
            False,
        )


@pytest.mark.parametrize(("workers", "name"), [("1", "SIGTERM"), ("2", "SIGTERM"), ("1", "SIGHUP")])
async def test_a_signal_drains_streams_and_flushes_the_store(backend, workers, name):
    sent = wire.chat({**QUOTED, "content": "Hi"}, {"stream": True})
    with toolmend(backend.url, "--store", "s.db", "--workers", workers) as (url, process):

        async def terminate(_):
            process.send_signal(signal.Signals[name])
            await asyncio.sleep(0.3)

        backend.will(streams(*sent[:2], terminate, *sent[2:]))
        async with aiohttp.request("POST", f"{url}/v1/chat/completions", json=BODY) as response:
            text = await response.text()
        assert await asyncio.to_thread(process.wait, 20) == 0
    assert r"{\"minutes\":7}" in text
    assert text.endswith("[DONE]\n\n")
    await stored(1)


async def test_the_store_survives_kill_9(backend):
    backend.will(QUOTED)
    for count in (1, 2):
        with toolmend(backend.url, "--store", "s.db") as (url, process):
            await post(url)
            await stored(count)
            process.kill()


async def test_workers_sum_their_figures_and_are_replaced(backend):
    backend.will(QUOTED)
    with toolmend(backend.url, "--store", "s.db", "--workers", "2") as (url, process):
        await post(url)
        first, second = psutil.Process(process.pid).children()
        for idle in (first, second):  # so that each of them surely serves
            idle.suspend()
            await post(url)
            idle.resume()
        await stored(3)
        first.kill()
        second.kill()
        await asyncio.to_thread(psutil.wait_procs, [first, second], 10)
        await post(url)
        line = 'toolmend_calls_total{model="m",outcome="repaired",tool="set_timer"} 4.0'
        assert line in await get(url, "metrics")


def test_the_demo_needs_no_backend():
    rows = json.loads(subprocess.check_output([*COMMAND, "demo", "--json"]))
    assert {row["outcome"] for row in rows} == {"clean", "repaired", "reasked", "refused"}
    assert rows[1]["after"] == 'read_file {"path":"a.py","limit":40}'


async def test_the_demo_can_stay_up_with_data():
    with started(*COMMAND, "demo", "--serve", "--port", "{port}") as (url, _):

        async def has_both_models():
            return len(json.loads(await get(url, "stats"))["models"]) == 2

        await until(has_both_models)
        assert json.loads(await get(url, "captures"))["captures"]
