"""An agent's turn, and a backend that answers it. Usage: python -m bench.workload PORT [OWNER]

The backend picks its reply from the word after `#` in the request's first message. With the OWNER
`vllm` it is recognised, and shows token ids as vLLM does: the reply's, and all the prompt's.
"""

import asyncio
import functools
import itertools
import json
import re
import sys
import sysconfig
from pathlib import Path

import uvloop
from aiohttp import web

from tests.support import wire

CHAT = "/v1/chat/completions"
PATHS = dict(zip(("chat", "messages", "responses", "ollama"), wire.BY_PATH, strict=True))
TEXT = {"type": "string", "description": "What this argument means, and how to give it. " * 2}
CODE = '    total += item.price * rates["eur"]\n'
WORDS = "I will update the function in `cart.py` first , and then run all of its tests again ."
ANSWER_IN_CODE = """Here is `total`:

```python
def total(items: list[Item], rates: dict[str, float]) -> float:
    prices = [item.price * rates[item.currency] for item in items if item.count > 0]
    return {"sum": sum(prices), "html": f"<b>{len(prices)}</b>"}["sum"]
```

- It skips an item if `count < 1`, and returns `{"sum": 0}` for [an empty cart](cart.md).

"""
ARGUMENTS = json.dumps({"path": "src/cart.py", "content": CODE * 11, "limit": 40})
RAW_TEXT = f'<tool_call>\n{{"name": "tool_0", "arguments": {ARGUMENTS}}}\n</tool_call>'


def tools(path, count, salt=""):
    properties = {"path": TEXT, "content": TEXT, "limit": {"type": "integer"}, f"note{salt}": TEXT}
    schema = {"type": "object", "properties": properties, "required": ["path"]}
    heads = [
        {"name": f"tool_{n}", "description": "Does one thing with a file. " * 8}
        for n in range(count)
    ]
    if path == "/v1/messages":
        return [{**head, "input_schema": schema} for head in heads]
    functions = [{**head, "parameters": schema} for head in heads]
    if path == "/v1/responses":
        return [{"type": "function", **function} for function in functions]
    return [{"type": "function", "function": function} for function in functions]


@functools.cache
def source_files(size, count=30):
    """What an agent has read: Python's own library, `size` characters of it in `count` results."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    text = "".join(path.read_text("utf-8") for path in paths)[:size]
    return [text[start : start + size // count] for start in range(0, size, size // count)][:count]


def earlier_turn(path, number, result):
    call_id, said = f"call_{number}", "Reading it."
    arguments = {"path": f"src/file_{number}.py"}
    if path == "/v1/messages":
        use = {"type": "tool_use", "id": call_id, "name": "tool_1", "input": arguments}
        answer = {"type": "tool_result", "tool_use_id": call_id, "content": result}
        turn = {"role": "assistant", "content": [{"type": "text", "text": said}, use]}
        return [turn, {"role": "user", "content": [answer]}]
    function = {"name": "tool_1", "arguments": json.dumps(arguments)}
    if path == "/v1/responses":
        return [
            {"role": "assistant", "content": said},
            {"type": "function_call", "call_id": call_id, **function},
            {"type": "function_call_output", "call_id": call_id, "output": result},
        ]
    if path == "/api/chat":
        function["arguments"] = arguments
    call = {"id": call_id, "type": "function", "function": function}
    turn = {"role": "assistant", "content": said, "tool_calls": [call]}
    return [turn, {"role": "tool", "tool_call_id": call_id, "content": result}]


def request(reply, stream=False, turns=30, tool_count=20, salt="", path=CHAT, results=None):
    """With the defaults: 100 KB, 20 tools and 30 earlier calls."""
    history = [{"role": "user", "content": f"#{reply} Fix the cart."}]
    results = enumerate(results or [CODE * 62] * turns)
    history += [entry for each in results for entry in earlier_turn(path, *each)]
    key = "input" if path == "/v1/responses" else "messages"
    fields = {"model": "bench", key: history, "tools": tools(path, tool_count, salt)}
    return json.dumps({**fields, "stream": stream}).encode()


def _called(arguments, **more):
    """An id that the history holds would be a fault of its own."""
    call = {"id": "call_new", "name": "tool_0", "arguments": arguments}
    return {"calls": [call], "finish": "tool_calls", **more}


def _streamed(tokens):
    """300 text events, and a call in 100 fragments."""
    cuts = [len(ARGUMENTS) * n // 100 for n in range(101)]
    fragments = wire.Split(ARGUMENTS[start:end] for start, end in itertools.pairwise(cuts))
    return _called(fragments, content=wire.Split(itertools.islice(itertools.cycle(tokens), 300)))


PLAIN = {
    "clean": _called(ARGUMENTS),
    "repair": _called(ARGUMENTS.replace("40}", '"40",}')),
    "refuse": _called("{}"),
    "write": _called(json.dumps({"path": "a", "content": CODE * 24_000})[:-1] + ",}"),
    "hostile": _called(json.dumps({"path": "a", "rows": [{"n": "1"}] * 80_000})[:-1] + ",}"),
}
PROSE = _streamed([f" {word}" for word in WORDS.split()])
CODED = _streamed(re.findall(r"```| ?\w+|\s+| ?[^\w\s]{1,2}", ANSWER_IN_CODE))
# A stream's reply, and the seconds between its events.
STREAMS = {
    "paced": (PROSE, 0.001),
    "burst": (PROSE, 0),
    "pacedcode": (CODED, 0.001),
    "burstcode": (CODED, 0),
    "ticker": (PROSE, 0.002),
    "open": (PROSE, 600),
    **dict.fromkeys(("reset", "junk", "stall"), (PROSE, 0)),
}


@functools.cache
def _body(path, reply):
    return wire.BY_PATH[path](PLAIN[reply], {"stream": False}).encode()


@functools.cache
def _events(path, reply):
    return [event.encode() for event in wire.BY_PATH[path](STREAMS[reply][0], {"stream": True})]


@functools.cache
def _with_token_ids(prompt_tokens):
    document = json.loads(_body(CHAT, "clean"))
    document["choices"][0] |= {"token_ids": [12345] * (len(RAW_TEXT) // 4), "stop_reason": None}
    return json.dumps(document | {"prompt_token_ids": [12345] * prompt_tokens}, separators=",:")


async def vllm(http):
    if http.method == "GET":
        return await backend(http, "vllm")
    size = len(await http.content.read())
    if http.path == "/detokenize":
        return web.json_response({"prompt": RAW_TEXT})
    return web.json_response(text=_with_token_ids(size // 4))


async def backend(http, owner="someone"):
    if http.method == "GET":
        model = {"id": "bench", "object": "model", "owned_by": owner, "max_model_len": 1 << 20}
        return web.json_response({"object": "list", "data": [model]})
    head = await http.content.readany()
    while b"#" not in head and not http.content.at_eof():
        head += await http.content.readany()
    while await http.content.readany():
        pass
    reply = re.search(rb"#([a-z]+)", head)[1].decode()
    if reply == "error":
        return web.json_response({"error": {"message": "failed to parse JSON: x"}}, status=500)
    if reply in PLAIN:
        return web.Response(body=_body(http.path, reply), content_type="application/json")
    kind = "application/x-ndjson" if http.path == "/api/chat" else "text/event-stream"
    response = web.StreamResponse(headers={"Content-Type": kind})
    await response.prepare(http)
    events, gap = _events(http.path, reply), STREAMS[reply][1]
    for number, event in enumerate(events):
        await response.write(event)
        if number == len(events) - 50 and reply == "reset":
            http.transport.abort()
            break
        if number == len(events) - 50 and reply in ("junk", "stall"):
            await (response.write(b"data: {\xff\n\n") if reply == "junk" else asyncio.sleep(600))
        if number and gap:
            await asyncio.sleep(gap)
    return response


async def main(port, owner=""):
    handler = vllm if owner == "vllm" else backend
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=4096).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), *sys.argv[2:]))
