"""Giving freed memory back to the system. glibc would keep a burst's worth of it for good."""

import asyncio
import contextlib
import ctypes
from functools import cache

_TRIM_SECONDS = 15


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def keep_trimmed() -> None:
    with contextlib.suppress(AttributeError, OSError, TypeError):  # only glibc has malloc_trim
        _libc().malloc_trim(0)
        asyncio.get_running_loop().call_later(_TRIM_SECONDS, keep_trimmed)
