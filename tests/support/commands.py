"""Running the real command line, in this process or in another."""

import asyncio
import sys

from click.testing import CliRunner

from proxy.cli import main


async def run(*arguments, **more):
    result = await asyncio.to_thread(CliRunner().invoke, main, list(map(str, arguments)), **more)
    assert isinstance(result.exception, SystemExit | None), result.exception
    return result


COMMAND = sys.executable, "-m", "proxy"


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)
