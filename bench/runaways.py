"""What stopping runaways spares on a real model. Usage: python -m bench.runaways URL MODEL

Each prompt is streamed at temperature 0 through the proxy. If that stops it, it is also sent
straight to the server. A stopped stream reports no usage, so tokens are counted on the wire.
"""

import asyncio
import contextlib
import sys

import openai
from yarl import URL

from bench.processes import toolmend
from tests.support.suite import tool

LIMIT = 4000  # tokens. A loop is stopped only once it covers 8,000 characters
READ = tool("read", {"type": "object", "properties": {"path": {"type": "string"}}})
PROMPTS = (
    "List every file that a large Python project should have.",
    "Think step by step about why my build fails, and do not stop until you are sure.",
    "Write a long story about a cat that learns to program.",
    "Explain in depth everything that can go wrong in a network.",
    "Plan the migration of our database, in as many steps as it takes.",
    "Name one hundred things to check in a code review.",
    "Write a song about unit tests.",
    "Find the bug in parser.py. Reason carefully about each line.",
    "Describe each option of the ls command.",
    "Write a detailed changelog for version 2 of my app.",
)


class Meter:
    """Stands before the server, which sends one event for each token."""

    def __init__(self, upstream):
        self.upstream, self.tokens = URL(upstream), 0

    async def connect(self, reader, writer):
        back, forth = await asyncio.open_connection(self.upstream.host, self.upstream.port)
        # The proxy's last pooled connection is still open when the run ends.
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(self.copy(reader, forth), self.copy(back, writer))

    async def copy(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                self.tokens += data.count(b'"delta"')
                writer.write(data)


async def ask(url, model, prompt, meter):
    before, text, report, finish = meter.tokens, "", {}, None
    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", timeout=3600) as client:
        async for chunk in await client.chat.completions.create(
            model=model,
            messages=[{"role": "user", "content": prompt}],
            tools=[READ],
            temperature=0,
            max_tokens=LIMIT,
            stream=True,
        ):
            report = getattr(chunk, "toolmend", report)
            for choice in chunk.choices:
                text += choice.delta.content or ""
                finish = choice.finish_reason or finish
    return {
        "tokens": meter.tokens - before,
        "finish": finish,
        "stopped": "runaway" in [hint["rule"] for hint in report.get("hints", ())],
        "outcome": report.get("outcome"),
        "end": text[-160:],
    }


async def main(upstream, model):
    meter = Meter(upstream)
    async with await asyncio.start_server(meter.connect, "127.0.0.1", 0) as server:
        direct = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with toolmend(direct) as (url, _):
            for prompt in PROMPTS:
                proxied = await ask(url, model, prompt, meter)
                print(f"{prompt}\n  with: {proxied}", flush=True)
                if proxied["stopped"]:
                    print(f"  without: {await ask(direct, model, prompt, meter)}", flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
