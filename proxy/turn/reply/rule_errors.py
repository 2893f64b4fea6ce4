"""A rule that raises must not fail the request."""

import logging
import traceback
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
log = logging.getLogger("toolmend")


def unless_it_raises(work: Callable[[], T]) -> T | None:
    try:
        return work()
    except Exception as error:
        # The message may hold values, so only the kind and the place are logged.
        trace = "".join(traceback.format_tb(error.__traceback__))
        log.error("a rule raised %s\n%s", type(error).__name__, trace)
        return None
