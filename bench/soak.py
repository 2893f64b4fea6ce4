"""Mixed traffic and faults on loopback for a bounded time. Fails if anything leaks."""

import asyncio
import contextlib
import json
import random
import sys
import time
from collections import Counter

import aiohttp
import click
import psutil
import uvloop

from bench import workload
from bench.processes import started, toolmend
from bench.speed import memory, post

REPLIES = {
    False: ["clean", "repair", "refuse", "error"],
    True: ["burst", "paced", "reset", "junk", "stall", "error"],
}
MAX_REQUESTS = 500_000
# Caches fill in a minute. But the validator interns property names, and CPython's table of those
# doubles once, after some 35,000 requests.
WARM_UP_SECONDS = 300


async def lane(client, url, dice, deadline, counts):
    while time.monotonic() < deadline and counts.total() < MAX_REQUESTS:
        stream = dice.random() < 0.5
        reply = dice.choice(REPLIES[stream])
        body = workload.request(reply, stream, dice.randrange(5), 3, dice.randrange(10_000))
        patience = dice.random() * 0.05 if dice.random() < 0.2 else 30  # one in five leaves early
        try:
            async with asyncio.timeout(patience), post(client, url, body) as response:
                data = await response.read()
        except TimeoutError:
            counts["client left" if patience < 30 else "HUNG"] += 1
            continue
        broke = reply in ("reset", "junk", "stall")
        looks_whole = b"[DONE]" in data or b"tool_calls" in data
        counts["BROKE BUT LOOKED WHOLE" if broke and looks_whole else reply] += 1


async def at_rest(client, url, process):
    await asyncio.sleep(32)  # until idle connections to the backend have expired
    async with client.get(f"{url}/_toolmend/metrics") as response:
        line = next(
            line
            for line in (await response.text()).split("\n")
            if line.startswith("toolmend_tasks")
        )
    sockets = len(psutil.Process(process.pid).net_connections())
    return {"sockets": sockets, "tasks": float(line.split()[-1]), "MiB": round(memory(process), 1)}


async def run(minutes):
    dice, counts, states = random.Random(0), Counter(), []
    with contextlib.ExitStack() as stack:
        upstream, _ = stack.enter_context(started(sys.executable, "-m", "bench.workload", "{port}"))
        url, process = stack.enter_context(toolmend(upstream, "--idle-timeout", "1", "--capture"))
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True)
        ) as client:
            for seconds in (WARM_UP_SECONDS, minutes * 30, minutes * 30):
                deadline = time.monotonic() + seconds
                await asyncio.gather(
                    *(lane(client, url, dice, deadline, counts) for _ in range(32))
                )
                states.append(await at_rest(client, url, process))
    before, midway, after = states
    print(json.dumps({"requests": counts.total(), **counts, "at rest": [before, midway, after]}))
    leaked = any(after[key] - before[key] >= 1 for key in before)
    return leaked or any(kind.isupper() for kind in counts)


@click.command(help=__doc__)
@click.option("--minutes", type=click.FloatRange(0, 60), default=10, show_default=True)
def main(minutes):
    sys.exit(uvloop.run(run(minutes)))


if __name__ == "__main__":
    main()
