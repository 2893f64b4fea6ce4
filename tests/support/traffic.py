"""Requests and replies that several tests use, and readers of what comes back."""

import asyncio

from prometheus_client.parser import text_string_to_metric_families

from tests.support import wire
from tests.support.backend import PROMPT, TIMER, answer, calls, fails, streams
from tests.support.suite import tool

BAD, GOOD = calls('{"seconds": 420}'), calls('{"minutes": 7}')
USER = {"role": "user", "content": PROMPT}
AGENTS = {
    "opencode": "opencode/1.19.5 ai-sdk/provider-utils/4.0.23 runtime/bun/1.4.4",
    "claude": "claude-cli/2.1.358 (external, sdk-cli)",
    "codex": "codex_exec/0.177.3 (Debian 12.0.0; x86_64) xterm-256color",
    "codex-tui": "codex-tui/0.177.3 (Debian 12.0.0; x86_64) xterm-256color",
    "qwen": "QwenCode/0.24.4 (linux; x64)",
}


async def message(rig, agent=None, **fields):
    async with rig.post({"User-Agent": AGENTS.get(agent, "OpenAI/JS 6")}, **fields) as response:
        return (await response.json())["choices"][0]["message"]


def names(message):
    return [call["function"]["name"] for call in message.get("tool_calls", ())]


def answered(protocol, name, text=""):
    """One turn of the model's with a call, and the agent's result for it."""
    if protocol == "responses":
        return [
            *([{"role": "assistant", "content": text}] if text else []),
            {"type": "function_call", "call_id": "a", "name": name, "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": "No such tool."},
        ]
    if protocol == "messages":
        use = {"type": "tool_use", "id": "a", "name": name, "input": {}}
        result = {"type": "tool_result", "tool_use_id": "a", "content": "No such tool."}
        said = [{"type": "text", "text": text}] if text else []
        return [
            {"role": "assistant", "content": [*said, use]},
            {"role": "user", "content": [result]},
        ]
    call = {"id": "a", "function": {"name": name, "arguments": "{}" if protocol == "chat" else {}}}
    turn = {"role": "assistant", "content": text, "tool_calls": [call]}
    return [turn, {"role": "tool", "tool_call_id": "a", "content": "No such tool."}]


OLLAMA = {"system_fingerprint": "fp_ollama"}
RAW = '<tool_call>{"name": "setTimer", "arguments": {"minutes": 7,}}</tool_call>'


LAP = "Wait, I should check the parser again before I change anything. "
LOOP = wire.Split([LAP] * 140)


class Endless:
    """Streams a reply but for its end, and goes on only when `resume` is set."""

    def __init__(self, reply, marker=LAP):
        self.reply, self.marker = reply, marker
        self.hung_up, self.resume = asyncio.Event(), asyncio.Event()

    async def __call__(self, request):
        frames = wire.BY_PATH[request.path](self.reply, await request.json())
        end = max(n for n, f in enumerate(frames) if 0 < f.count(self.marker) < 3) + 1
        kind = "application/x-ndjson" if request.path == "/api/chat" else "text/event-stream"
        steps = "".join(frames[:end]), lambda _: self.resume.wait(), "".join(frames[end:])
        try:
            return await streams(*steps, content_type=kind)(request)
        except asyncio.CancelledError:
            self.hung_up.set()
            raise


def rejects(is_bad, message, status=400, reply=GOOD):
    async def handler(request):
        if is_bad(await request.json()):
            return await fails(status, {"error": {"message": message}})(request)
        return await answer(request, reply)

    return handler


def said(role, text):
    return {"role": role, "content": text}


BODY = {"model": "m", "messages": [], "tools": [TIMER]}


def samples(text, name):
    families = text_string_to_metric_families(text)
    return {
        tuple(s.labels.values()): s.value for f in families for s in f.samples if s.name == name
    }


BEEP = tool("beep", {"properties": {"times": {"type": "integer"}}})


LATE = [said("system", "One."), said("developer", "Two."), USER, said("system", "Three.")]
