"""An agent's turn, and a backend that answers it. Usage: python -m bench.workload PORT

The backend picks its reply from the word after `#` in the request's first message.
"""

import asyncio
import itertools
import json
import re
import sys

import uvloop
from aiohttp import web

from tests import wire

TEXT = {"type": "string", "description": "What this argument means, and how to give it. " * 2}
CODE = '    total += item.price * rates["eur"]\n'
WORDS = "I will update the function in `cart.py` first , and then run all of its tests again ."
ARGUMENTS = json.dumps({"path": "src/cart.py", "content": CODE * 11, "limit": 40})


def tools(count, salt=""):
    properties = {"path": TEXT, "content": TEXT, "limit": {"type": "integer"}, f"note{salt}": TEXT}
    schema = {"type": "object", "properties": properties, "required": ["path"]}
    fields = {"description": "Does one thing with a file. " * 8, "parameters": schema}
    return [{"type": "function", "function": {"name": f"tool_{n}", **fields}} for n in range(count)]


def request(reply, stream=False, turns=30, tool_count=20, salt="", padding=0):
    """With the defaults: 100 KB, 20 tools and 30 earlier calls."""
    messages = [{"role": "user", "content": f"#{reply} Fix the cart." + "x" * padding}]
    for number in range(turns):
        function = {"name": "tool_1", "arguments": json.dumps({"path": f"src/file_{number}.py"})}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "Reading it.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": CODE * 62})
    fields = {"model": "bench", "messages": messages, "tools": tools(tool_count, salt)}
    return json.dumps({**fields, "stream": stream}).encode()


def _plain(arguments):
    return wire.chat(
        {"calls": [{"name": "tool_0", "arguments": arguments}], "finish": "tool_calls"}, {}
    )


def _events():
    words = itertools.islice(itertools.cycle(WORDS.split()), 300)
    call = {
        "index": 0,
        "id": "a",
        "type": "function",
        "function": {"name": "tool_0", "arguments": ""},
    }
    cuts = [len(ARGUMENTS) * n // 100 for n in range(101)]
    deltas = [{"role": "assistant", "content": ""}, *({"content": f" {word}"} for word in words)]
    deltas.append({"tool_calls": [call]})
    for start, end in itertools.pairwise(cuts):
        deltas.append(
            {"tool_calls": [{"index": 0, "function": {"arguments": ARGUMENTS[start:end]}}]}
        )
    return [event.encode() for event in wire.chat({"deltas": deltas, "finish": "tool_calls"}, {})]


EVENTS = _events()
PLAIN = {
    "clean": _plain(ARGUMENTS),
    "repair": _plain(ARGUMENTS.replace("40}", '"40",}')),
    "refuse": _plain("{}"),
    "write": _plain(json.dumps({"path": "a", "content": CODE * 24_000})[:-1] + ",}"),
    "hostile": _plain(json.dumps({"path": "a", "rows": [{"n": "1"}] * 80_000})[:-1] + ",}"),
}
# Seconds between a stream's events.
GAPS = {"paced": 0.001, "ticker": 0.002, "open": 600, "burst": 0, "reset": 0, "junk": 0, "stall": 0}


async def backend(http):
    if http.method == "GET":
        models = [{"id": "bench", "object": "model", "max_model_len": 1 << 20}]
        return web.json_response({"object": "list", "data": models})
    head = await http.content.readany()
    while b"#" not in head and not http.content.at_eof():
        head += await http.content.readany()
    while await http.content.readany():
        pass
    reply = re.search(rb"#([a-z]+)", head)[1].decode()
    if reply == "error":
        return web.json_response({"error": {"message": "failed to parse JSON: x"}}, status=500)
    if reply in PLAIN:
        return web.Response(text=PLAIN[reply], content_type="application/json")
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(http)
    for number, event in enumerate(EVENTS):
        await response.write(event)
        if number == 350 and reply == "reset":
            http.transport.abort()
            break
        if number == 350 and reply in ("junk", "stall"):
            await (response.write(b"data: {\xff\n\n") if reply == "junk" else asyncio.sleep(600))
        if number and GAPS[reply]:
            await asyncio.sleep(GAPS[reply])
    return response


async def main(port):
    runner = web.ServerRunner(web.Server(backend, handler_cancellation=True, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
