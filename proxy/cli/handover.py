"""Running an agent as if the shell had started it, so that it gets the terminal and signals."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

from proxy.cli.watchdog import Watchdog


async def hand_over(
    command: Sequence[str], environment: Mapping[str, str], watchdog: Watchdog
) -> int:
    """Run the agent, and return its status: 128+N if signal N ended it, as in a shell."""
    signals = _catch_signals()
    # Only the foreground process group may use a terminal, so on one the agent shares our group.
    # Without a terminal it gets a group of its own. A signal to our group then reaches it only
    # once, when we pass it on.
    has_terminal = _foreground_group() is not None
    agent = subprocess.Popen(
        command,
        env=environment,
        process_group=None if has_terminal else 0,
        close_fds=False,  # an argument may name an open descriptor, as the shell's <(…) does
    )
    target = agent.pid if has_terminal else -agent.pid
    relay = asyncio.create_task(_pass_on(signals, target))
    watchdog.report(agent=target)
    status = await asyncio.to_thread(agent.wait)
    watchdog.report(agent=None)  # its id may now be given to another process
    relay.cancel()
    return status if status >= 0 else 128 - status


def _catch_signals() -> asyncio.Queue[signal.Signals]:
    """Queue the signals that would otherwise end this process.

    The handlers stay after the agent has ended, so that one more Ctrl-C cannot stop the clean-up.
    """
    caught = asyncio.Queue[signal.Signals]()
    numbers = [signal.SIGINT, signal.SIGQUIT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup it must stay ignored
        numbers.append(signal.SIGHUP)
    for number in numbers:
        asyncio.get_running_loop().add_signal_handler(number, caught.put_nowait, number)
    return caught


async def _pass_on(signals: asyncio.Queue[signal.Signals], target: int) -> None:
    while True:
        number = await signals.get()
        if not _is_from_the_keyboard(number):
            with contextlib.suppress(ProcessLookupError):
                os.kill(target, number)


def _foreground_group() -> int | None:
    """The process group that has our terminal, or None if we have no terminal."""
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno())
    except OSError:
        return None


def _is_from_the_keyboard(number: signal.Signals) -> bool:
    """Whether the terminal sent this signal, in which case the agent has got it too.

    If we passed it on as well, the agent would see two presses of Ctrl-C, and quit.
    """
    return number in (signal.SIGINT, signal.SIGQUIT) and _foreground_group() == os.getpgrp()
