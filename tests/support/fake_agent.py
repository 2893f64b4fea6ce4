"""Stands in for a coding agent. Its last argument is Python for it to run."""

import json
import os
import signal
import sys
import urllib.request
from pathlib import Path


def report(**more):
    """One line on what it was given."""
    files = {path.name: path.read_text() for path in Path(os.environ["TMPDIR"]).glob("*/*")}
    given = {"arguments": sys.argv[1:-1], "variables": dict(os.environ), "files": files}
    print(json.dumps({"pid": os.getpid(), **given, **more}), flush=True)


def ask(model="m", key="k"):
    """One turn with a timer for a tool. Returns the names of the calls that came."""
    provider = os.environ.get("ANTHROPIC_BASE_URL") or _pi_url()
    timer = {"name": "set_timer", "parameters": {"type": "object", "required": ["minutes"]}}
    messages = [{"role": "user", "content": "Time 7 minutes."}]
    body = {
        "model": model,
        "messages": messages,
        "tools": [{"type": "function", "function": timer}],
    }
    request = urllib.request.Request(
        f"{provider}/v1/chat/completions",
        json.dumps(body).encode(),
        {"Authorization": f"Bearer {key}", "Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request) as response:
        message = json.load(response)["choices"][0]["message"]
    return [call["function"]["name"] for call in message.get("tool_calls", ())]


def wait_for_interrupt():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    Path("waiting").touch()
    signal.sigwait([signal.SIGINT])


def _pi_url():
    extension = Path(sys.argv[sys.argv.index("--extension") + 1]).read_text()
    return extension.partition('"baseUrl": "')[2].partition("/v1")[0]


if __name__ == "__main__":
    exec(sys.argv[-1])
