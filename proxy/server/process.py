"""Sockets, signals and worker processes."""

import asyncio
import contextlib
import errno
import gc
import logging
import multiprocessing
import multiprocessing.connection
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Coroutine
from typing import TypeVar

from proxy.config.profile_file import ProfileFile
from proxy.model.settings import Settings

T = TypeVar("T")
log = logging.getLogger("toolmend")
# Under nohup, SIGHUP is ignored from the start, and must stay so.
_HANG_UP = [
    s for s in signal.Signals if s.name == "SIGHUP" and signal.getsignal(s) != signal.SIG_IGN
]
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *_HANG_UP)


class StartError(Exception):
    """The proxy cannot start. The message says what to do."""


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        return socket.create_server(address, family=family, backlog=4096)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StartError(
                f"port {port} on {host} is in use; choose another with --port"
            ) from None
        raise StartError(f"cannot listen on {host}:{port}: {error.strerror}") from None


def run_loop(main: Coroutine[None, None, T]) -> T:
    try:
        import uvloop
    except ImportError:
        return asyncio.run(main)
    return uvloop.run(main)


async def until_stopped() -> None:
    stop, loop = asyncio.Event(), asyncio.get_running_loop()
    with contextlib.suppress(NotImplementedError):  # on Windows, Ctrl-C cancels this task instead
        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, stop.set)
    if parent := multiprocessing.parent_process():
        loop.add_reader(parent.sentinel, stop.set)  # a worker does not outlive its supervisor
    await stop.wait()
    with contextlib.suppress(NotImplementedError):
        loop.remove_signal_handler(signal.SIGINT)  # a second Ctrl-C does not wait for the drain
    if parent:
        loop.remove_reader(parent.sentinel)


def serve(settings: Settings, profiles: ProfileFile, listener: socket.socket) -> None:
    allow_many_sockets()
    if settings.workers == 1:
        _work(settings, profiles, listener)
        return
    if "fork" not in multiprocessing.get_all_start_methods():
        raise StartError("--workers needs a system with fork(); run several proxies instead")
    with tempfile.TemporaryDirectory(prefix="toolmend-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        _supervise(settings, profiles, listener)


def _work(settings: Settings, profiles: ProfileFile, listener: socket.socket) -> None:
    # This is imported late, because prometheus-client picks its storage when it is first imported.
    from proxy.server.app import serving

    async def main() -> None:
        async with serving(settings, profiles, listener):
            gc.freeze()
            await until_stopped()

    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    # A thread with a big repair must soon give the event loop its turn.
    sys.setswitchinterval(0.001)
    run_loop(main())


def _supervise(settings: Settings, profiles: ProfileFile, listener: socket.socket) -> None:
    """The workers share the listening socket. If one dies, another takes its place."""
    context = multiprocessing.get_context("fork")
    workers: list[multiprocessing.process.BaseProcess] = []
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    try:
        while True:
            while len(workers) < settings.workers:
                workers.append(context.Process(target=_work, args=(settings, profiles, listener)))
                workers[-1].start()
            multiprocessing.connection.wait([worker.sentinel for worker in workers])
            time.sleep(0.2)
            workers = [worker for worker in workers if worker.is_alive()]
            log.error("a worker died; starting another")
    except KeyboardInterrupt:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        listener.close()
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


def allow_many_sockets() -> None:
    """Each stream takes two descriptors, and the usual soft limit is 1,024."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
