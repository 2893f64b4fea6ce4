"""Starting servers on loopback, and stopping them again."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def started(*command, env=None):
    """Run `command`, in which {port} stands for a free port. Yields its URL and its process."""
    port = free_port()
    argv = [str(part).replace("{port}", str(port)) for part in command]
    with tempfile.TemporaryDirectory() as state, open(f"{state}/log", "w+") as log:
        env = {**os.environ, "XDG_STATE_HOME": state, **(env or {})}
        process = subprocess.Popen(argv, stdout=log, stderr=log, env=env)
        process.log = log.name
        try:
            while not _listening(port):
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(f"{argv[0]} did not start:\n{log.read()[-2000:]}")
                time.sleep(0.01)
            yield f"http://127.0.0.1:{port}", process
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


def toolmend(upstream, *flags):
    serve = sys.executable, "-m", "proxy", "serve", "--port", "{port}"
    return started(*serve, "--upstream", upstream, *flags)


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
