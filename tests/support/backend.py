"""A scripted backend on a real socket."""

import contextlib
import json
from dataclasses import dataclass

from aiohttp import web

from tests.support import wire
from tests.support.suite import tool

TIMER = tool(
    "set_timer",
    {
        "type": "object",
        "properties": {"minutes": {"type": "integer", "minimum": 1}, "label": {"type": "string"}},
        "required": ["minutes"],
    },
)
# A re-ask may fill in only a value that somebody gave.
PROMPT = "Go. It takes 7 minutes, or 8."
SEVEN = [("set_timer", {"minutes": 7})]
PROTOCOLS = ("chat", "messages", "responses", "ollama")
MODES = [(protocol, stream) for protocol in PROTOCOLS for stream in (False, True)]


def calls(*arguments, name="set_timer", **reply):
    made = [{"name": name, "arguments": each} for each in arguments]
    return {"calls": made, "finish": "tool_calls", **reply}


def says(content, **reply):
    return {"content": content, "finish": "stop", **reply}


def fails(status, body, content_type="application/json"):
    async def handler(_):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return web.Response(status=status, body=data, headers={"Content-Type": content_type})

    return handler


def streams(*steps, content_type="text/event-stream"):
    """Each step is text to send, or a coroutine function of the request to wait for."""

    async def handler(request):
        response = web.StreamResponse(headers={"Content-Type": content_type})
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            for step in steps:
                if callable(step):
                    await step(request)
                else:
                    await response.write(step if isinstance(step, bytes) else step.encode())
        return response

    return handler


async def reset(request):
    request.transport.abort()
    return web.Response()


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Backend:
    """Gives the script's entries in turn, and the last one for ever. An entry is a reply or a
    handler. Like real servers, it rejects a history that holds broken arguments."""

    url = ""
    raw = None  # a handler that reads the request's body itself

    def __init__(self):
        self.script, self.seen = [says("Hi")], []
        # Answers to the proxy's own requests, which are not part of the script.
        self.own, self.asked = {"/v1/models": fails(404, {})}, []
        self.own |= dict.fromkeys(("/tokenize", "/v1/responses/resp_toolmend"), fails(404, {}))
        self.own |= dict.fromkeys(("/v1/messages", "/v1/responses"), fails(400, {}))

    def is_a(self, owner, model="m"):
        self.own["/v1/models"] = fails(200, {"data": [{"id": model, "owned_by": owner}]})

    def will(self, *script):
        self.script, self.seen = list(script), []

    async def handle(self, request):
        if request.headers.get("User-Agent") == "toolmend" and request.path in self.own:
            self.asked.append(request.path)
            response = await self.own[request.path](request)
            response.force_close()  # so that the script's first request has a new connection
            return response
        if self.raw:
            return await self.raw(request)
        step = self.script[min(len(self.seen), len(self.script) - 1)]
        if request.path == "/api/ps" and not callable(step):  # a reply is only for a generation
            return web.Response(status=404)
        self.seen.append(
            Seen(request.method, request.raw_path, request.headers, await request.read())
        )
        if callable(step):
            return await step(request)
        return await answer(request, step)


async def answer(request, reply):
    body = await request.json()
    if not _history_is_valid(body, request.path):
        return web.json_response({"error": {"message": "invalid tool call arguments"}}, status=400)
    out = wire.BY_PATH[request.path](reply, body)
    if isinstance(out, str):
        return web.Response(text=out, content_type="application/json")
    kind = "application/x-ndjson" if request.path == "/api/chat" else "text/event-stream"
    return await streams("".join(out), content_type=kind)(request)


def _history_is_valid(body, path):
    history = body.get("messages") or body.get("input")
    for entry in history if isinstance(history, list) else ():
        found = [
            call["function"]["arguments"]
            for call in entry.get("tool_calls") or ()
            if "function" in call
        ]
        found += [entry["arguments"]] if entry.get("type") == "function_call" else []
        if isinstance(entry.get("content"), list):
            found += [block["input"] for block in entry["content"] if block["type"] == "tool_use"]
        try:
            values = (
                found if path in ("/api/chat", "/v1/messages") else list(map(json.loads, found))
            )
        except (TypeError, ValueError):
            return False
        if not all(isinstance(value, dict) for value in values):
            return False
    return True
