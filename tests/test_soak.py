"""The soak must be able to fail."""

import random

import aiohttp
import pytest

from bench import soak, workload
from tests.support.backend import fails


async def outcomes(url, count):
    dice = random.Random(0)
    async with aiohttp.ClientSession() as client:
        return {await soak.one_request(client, url, dice) for _ in range(count)} - {"client left"}


@pytest.mark.parametrize("handler", [fails(502, {"error": "down"}), fails(200, {})])
async def test_a_proxy_that_answers_nothing_useful_is_wrong_every_time(backend, handler):
    backend.will(handler)
    kinds = {reply for replies in soak.REPLIES.values() for reply in replies}
    assert await outcomes(backend.url, 100) == {f"WRONG {kind.upper()}" for kind in kinds}


async def test_our_answers_are_right(start, backend, monkeypatch):
    monkeypatch.setitem(soak.REPLIES, True, ["burst", "reset", "junk", "error"])  # the quick ones
    backend.raw = workload.backend
    assert await outcomes((await start()).url, 60) == {*soak.REPLIES[True], *soak.REPLIES[False]}


def test_a_small_steady_leak_shows_in_the_slope():
    samples = [(requests, 70 + requests * 32 / soak.MIB) for requests in range(0, 99_000, 3000)]
    assert soak.bytes_per_request(samples) == pytest.approx(32)
