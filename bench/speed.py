"""The proxy process's CPU, latency and memory, beside a bare relay in the same run."""

import asyncio
import contextlib
import itertools
import secrets
import statistics
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import aiohttp
import click
import psutil
import uvloop
from rich.console import Console
from rich.table import Table

from bench import workload
from bench.processes import started, toolmend
from bench.workload import CHAT
from proxy.server.process import allow_many_sockets

PEERS = Path(".venv-peers/bin")
KEY = f"sk-{secrets.token_hex(32)}"  # LiteLLM does not start without a strong one
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
MIB = 1 << 20
# The backend's reply, and the turns in one round.
TURNS = {
    "plain, clean call": ("clean", 600),
    "plain, repaired call": ("repair", 600),
    "streamed, 1 ms between events": ("paced", 24),
    "streamed, events in one burst": ("burst", 200),
    "code, 1 ms between events": ("pacedcode", 24),
    "code, events in one burst": ("burstcode", 200),
}
REPLIES = [reply for reply, _ in TURNS.values()]


def contenders(upstream, peers):
    yield "relay", started(sys.executable, "-m", "bench.relay", "{port}", upstream)
    yield "toolmend", toolmend(upstream)
    local = "--host", "127.0.0.1", "--port", "{port}"
    if peers and (PEERS / "toolrails").exists():
        yield "toolrails", started(PEERS / "toolrails", *local, "--ollama", upstream)
        yield (
            "forge",
            started(
                PEERS / "python",
                "-m",
                "forge.proxy",
                *local,
                "--backend-url",
                upstream,
                "--budget-tokens",
                "1000000",
            ),
        )
        model = "--model", "openai/bench", "--alias", "bench", "--api_base", f"{upstream}/v1"
        env = {
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "OPENAI_API_KEY": KEY,
            "LITELLM_MASTER_KEY": KEY,
        }
        yield "LiteLLM", started(PEERS / "litellm", *local, *model, env=env)


def post(client, url, body, path=CHAT):
    return client.post(url + path, data=body, headers=HEADERS)


async def load(client, url, bodies, lanes=8, path=CHAT):
    async def lane():
        for body in bodies:
            async with post(client, url, body, path) as response:
                data = await response.read()
                if response.status != 200 or b"src/" not in data or b"[toolmend]" in data:
                    raise LookupError(f"status {response.status}: {data[:200]}")

    await asyncio.gather(*(lane() for _ in range(lanes)))


def cpu(process):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    return sum(sum(member.cpu_times()[:2]) for member in family)


def memory(process):
    return psutil.Process(process.pid).memory_info().rss / MIB


async def cpu_of_a_turn(client, servers, rounds, path, body, count):
    """Rounds alternate between the servers, so that drift in the machine hits all alike."""
    costs = {name: [] for name in servers}
    for number, (name, (url, process)) in itertools.product(range(rounds + 1), servers.items()):
        is_peer = name not in ("relay", "toolmend", "vLLM")
        turns = max(count // 25, 4) if is_peer else count
        with contextlib.suppress(*[LookupError] * is_peer):
            before = cpu(process)
            await load(client, url, itertools.repeat(body, turns), path=path)
            costs[name] += [(cpu(process) - before) / turns] if number else []  # 0 warms up
    return {name: statistics.mean(each) if each else None for name, each in costs.items()}


async def cpu_table(client, servers, rounds, protocol, works):
    """The other proxies are measured on Chat Completions only."""
    if protocol != "chat":
        servers = {name: servers[name] for name in ("relay", "toolmend")}
    path, table = workload.PATHS[protocol], Table(f"{protocol}: CPU for one turn", *servers)
    for work, (reply, count) in TURNS.items():
        if reply in works:
            body = workload.request(reply, reply in workload.STREAMS, path=path)
            costs = await cpu_of_a_turn(client, servers, rounds, path, body, count)
            base = costs.pop("relay")
            ratios = (f"{cost / base:.2f}x" if cost else "no call" for cost in costs.values())
            table.add_row(work, f"{base * 1000:.2f} ms", *ratios)
    return table


async def raw_text_table(client, unknown, rounds):
    """A server that is recognised as vLLM is asked for raw text, and its calls may be echoes."""
    table = Table("chat: CPU for a clean turn, after source files", "unknown server", "vLLM")
    backend = started(sys.executable, "-m", "bench.workload", "{port}", "vllm")
    with backend as (upstream, _), toolmend(upstream) as vllm:
        for name, size, count in (("100 KB", 100_000, 400), ("1 MB", 1_000_000, 100)):
            body = workload.request("clean", results=workload.source_files(size))
            servers = {"toolmend": unknown, "vLLM": vllm}
            base, cost = (await cpu_of_a_turn(client, servers, rounds, CHAT, body, count)).values()
            table.add_row(name, f"{base * 1000:.2f} ms", f"{cost / base:.2f}x")
    return table


async def translation_table(client, relay, upstream, rounds):
    """The relay carries the same turn in chat, which is what the backend is asked in."""
    table = Table("translated to chat: CPU for one turn", "relay", "Messages", "Responses")
    with tempfile.NamedTemporaryFile("w") as profiles:
        print("defaults: {protocol: chat}", file=profiles, flush=True)
        with toolmend(upstream, "--profiles", profiles.name) as proxy:
            paths = workload.PATHS["messages"], workload.PATHS["responses"]
            ways = [(relay, CHAT), *((proxy, path) for path in paths)]
            for work, (reply, count) in TURNS.items():
                if reply in ("clean", "paced", "burst"):
                    costs = [
                        [await cpu_on(client, *way, reply, count) for way in ways]
                        for _ in range(rounds + 1)
                    ]
                    base, *others = map(statistics.mean, zip(*costs[1:], strict=True))
                    table.add_row(
                        work, f"{base * 1000:.2f} ms", *(f"{c / base:.2f}x" for c in others)
                    )
            asks = [
                (url, path, workload.request("paced", True, path=path)) for (url, _), path in ways
            ]
            waits = [[await first_token(client, *ask) for ask in asks] for _ in range(200)]
            medians = (
                f"{statistics.median(each) * 1000:.2f} ms" for each in zip(*waits, strict=True)
            )
            table.add_row("first token, median", *medians)
    return table


async def cpu_on(client, server, path, reply, count):
    (url, process), body = server, workload.request(reply, reply in workload.STREAMS, path=path)
    before = cpu(process)
    await load(client, url, itertools.repeat(body, count), path=path)
    return (cpu(process) - before) / count


async def first_token(client, url, path, body):
    start = time.perf_counter()
    async with post(client, url, body, path) as response:
        seen = b""
        while b'" I"' not in seen:
            seen += await response.content.readany()
        return time.perf_counter() - start


async def longest_stall(client, url, body):
    """The longest gap in one stream's text while `body` goes through beside it."""
    async with post(client, url, workload.request("ticker", True, turns=0)) as response:
        await response.content.readany()
        # From a thread, or sending it would stall this loop and not the proxy's.
        request = urllib.request.Request(f"{url}/v1/chat/completions", body, HEADERS)
        other = asyncio.create_task(
            asyncio.to_thread(lambda: urllib.request.urlopen(request).read())
        )
        times = [time.perf_counter()]
        seen = 0
        while seen < 290:
            seen += (await response.content.readany()).count(b'"content"')
            times.append(time.perf_counter())
    assert b"tool_0" in await other
    return max(later - earlier for earlier, later in itertools.pairwise(times))


async def other_figures(client, servers, upstream, requests):
    table = Table("figure", "relay", "toolmend")
    urls = [servers[name][0] for name in ("relay", "toolmend")]
    for protocol, path in workload.PATHS.items():
        body = workload.request("paced", True, path=path)
        waits = [[await first_token(client, url, path, body) for url in urls] for _ in range(200)]
        medians = (f"{statistics.median(each) * 1000:.2f} ms" for each in zip(*waits, strict=True))
        table.add_row(f"first token, median, {protocol}", *medians)
    for name, body in (
        ("a 1 MiB repair of text", workload.request("write", turns=0)),
        ("a 1 MiB repair of 80,000 objects", workload.request("hostile", turns=0)),
        ("a 20 MB request", workload.request("clean", turns=7000)),
    ):
        gaps = [max([await longest_stall(client, url, body) for _ in range(3)]) for url in urls]
        table.add_row(f"longest stall beside {name}", *(f"{gap * 1000:.0f} ms" for gap in gaps))

    columns = []
    for _, server in contenders(upstream, peers=False):
        start = time.perf_counter()
        with server as (url, process):
            await load(client, url, iter([workload.request("clean")]), 1)
            column = [f"{time.perf_counter() - start:.2f} s", f"{memory(process):.0f} MiB"]
            small = workload.request("open", True, turns=0, tool_count=2)
            streams = await asyncio.gather(*(post(client, url, small) for _ in range(1000)))
            await asyncio.gather(*(stream.content.readany() for stream in streams))
            column.append(f"{memory(process):.0f} MiB")
            for stream in streams:
                stream.close()
            sizes, salts = [], itertools.count()
            for _ in range(10):
                salted = itertools.islice(salts, requests // 10)
                await load(
                    client, url, (workload.request("repair", False, 0, 2, n) for n in salted)
                )
                sizes.append(memory(process))
            columns.append([*column, f"{sizes[0]:.0f}, then {sizes[-1]:.0f} MiB"])
    names = "start to first answer", "memory, idle", "memory, 1,000 open streams"
    names += (f"memory after {requests // 10:,} and {requests:,} new schemas",)
    for row in zip(names, *columns, strict=True):
        table.add_row(*row)
    return table


async def run(rounds, requests, peers, protocols, works):
    console = Console(width=120)
    with contextlib.ExitStack() as stack:
        upstream, _ = stack.enter_context(started(sys.executable, "-m", "bench.workload", "{port}"))
        servers = {name: stack.enter_context(each) for name, each in contenders(upstream, peers)}
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as client:
            for protocol in protocols:
                console.print(await cpu_table(client, servers, rounds, protocol, works))
            if "chat" in protocols and "clean" in works:
                console.print(await raw_text_table(client, servers["toolmend"], rounds))
            if "messages" in protocols:
                console.print(await translation_table(client, servers["relay"], upstream, rounds))
            if requests:
                console.print(await other_figures(client, servers, upstream, requests))


@click.command(help=__doc__)
@click.option("--rounds", default=8, show_default=True)
@click.option("--requests", default=100_000, show_default=True, help="For memory. 0: CPU only.")
@click.option("--peers/--no-peers", default=True, help="Those that `make bench-peers` installed.")
@click.option("--protocol", "protocols", multiple=True, type=click.Choice(workload.PATHS))
@click.option("--work", "works", multiple=True, type=click.Choice(REPLIES), help="For CPU.")
def main(rounds, requests, peers, protocols, works):
    allow_many_sockets()
    uvloop.run(run(rounds, requests, peers, protocols or workload.PATHS, works or REPLIES))


if __name__ == "__main__":
    main()
