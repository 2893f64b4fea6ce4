"""Keeping big jobs off the event loop, so that they do not stall other streams."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")

# Above this many bytes, hostile text can take the cascade tens of milliseconds.
HEAVY = 16 << 10
# Skimming a request is some hundreds of times cheaper for each byte.
SKIM_DISCOUNT = 64

# With four threads, one slow job does not queue the others. More would compete with the event loop
# for Python's global lock.
_threads = ThreadPoolExecutor(4, "toolmend-work")


async def run(size: int, work: Callable[[], T]) -> T:
    if size <= HEAVY:
        return work()
    return await asyncio.get_running_loop().run_in_executor(_threads, copy_context().run, work)
