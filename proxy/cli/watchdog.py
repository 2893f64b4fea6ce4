"""Removing what `toolmend run` has made, however the command ends.

`run` reports each thing to a Watchdog before it can be left behind, and the Watchdog cleans up
when its block ends. A process that is killed outright cannot do that, so the Watchdog also starts
this file as a second process, and copies every report to it through a pipe. The pipe closes when
toolmend dies, and the second process then does the same clean-up.

This file uses only the standard library, so that the second process is small and starts quickly.
"""

import contextlib
import http.client
import json
import os
import shutil
import signal
import ssl
import subprocess
import sys
import time
from typing import Self, TypedDict, Unpack
from urllib.parse import urlsplit

_ANSWER_SECONDS = 10
# Ollama finishes creating a model even if the client that asked for it has gone.
_CREATION_SECONDS = 5
_POLL_SECONDS = 0.1


class DerivedModel(TypedDict):
    """A model to remove from Ollama. `url` is Ollama's root, and `headers` hold its credentials."""

    name: str
    url: str
    headers: dict[str, str]
    ca_file: str | None


class Leftovers(TypedDict, total=False):
    agent: int | None  # a process id, or the negated id of a process group, as kill(2) takes it
    folder: str
    model: DerivedModel | None
    is_creating: bool  # Ollama has not yet answered the request that creates the model


class Watchdog:
    def __init__(self) -> None:
        self._leftovers: Leftovers = {}

    def __enter__(self) -> Self:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # so that a signal to our process group does not reach it
        )
        return self

    def report(self, **leftovers: Unpack[Leftovers]) -> None:
        """Add to what must be cleaned up. Keys go by the pipe, since anyone can read arguments."""
        self._leftovers.update(leftovers)
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # somebody has killed the second process
            self._process.stdin.write(json.dumps(leftovers).encode() + b"\n")

    def __exit__(self, *_: object) -> None:
        # If this clean-up is interrupted, the pipe closes and the second process repeats it.
        with self._process:
            _clean_up(self._leftovers)
            self._process.kill()


def _clean_up(leftovers: Leftovers) -> None:
    if agent := leftovers.get("agent"):
        with contextlib.suppress(ProcessLookupError):
            os.kill(agent, signal.SIGTERM)  # without its proxy, an agent may retry for ever
    if folder := leftovers.get("folder"):
        shutil.rmtree(folder, ignore_errors=True)
    model = leftovers.get("model")
    if model and not _remove(model, leftovers.get("is_creating", False)):
        name = model["name"]
        with contextlib.suppress(OSError):  # the terminal may have closed
            print(f"toolmend: Ollama did not remove {name}. Run: ollama rm {name}", file=sys.stderr)


def _remove(model: DerivedModel, is_creating: bool) -> bool:
    """Delete the model, and return whether it is gone. One that is being created is waited for."""
    deadline = time.monotonic() + (_CREATION_SECONDS if is_creating else 0)
    try:
        while (status := _send_delete(model)) == 404 and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    except (OSError, http.client.HTTPException):
        return False
    return status in (200, 404)


def _send_delete(model: DerivedModel) -> int:
    """Unlike urllib, http.client follows no redirect and no HTTP_PROXY with the credentials."""
    url = urlsplit(model["url"])
    connection = http.client.HTTPConnection(url.netloc, timeout=_ANSWER_SECONDS)
    if url.scheme == "https":
        trust = ssl.create_default_context()
        if model["ca_file"]:
            trust.load_verify_locations(model["ca_file"])
        connection = http.client.HTTPSConnection(url.netloc, timeout=_ANSWER_SECONDS, context=trust)
    headers = {"User-Agent": "toolmend", "Content-Type": "application/json", **model["headers"]}
    with contextlib.closing(connection):
        body = json.dumps({"model": model["name"]})
        connection.request("DELETE", f"{url.path}/api/delete", body, headers)
        return connection.getresponse().status


def _wait_for_toolmend_to_die() -> None:
    # A service manager signals all of a unit's processes at once, and this one must be the last.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    leftovers: Leftovers = {}
    for line in sys.stdin:
        if line.endswith("\n"):  # toolmend may have died in the middle of a long line
            leftovers.update(json.loads(line))
    _clean_up(leftovers)


if __name__ == "__main__":
    _wait_for_toolmend_to_die()
