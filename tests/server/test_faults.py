"""Each row of the faults and limits in docs/operations.md."""

import asyncio
import gzip
import json
import re
import secrets

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from bench.processes import free_port
from proxy.model.settings import MAX_EVENT_BYTES, MAX_HELD_BYTES
from proxy.server.process import allow_many_sockets
from tests.support import wire
from tests.support.backend import (
    PROTOCOLS,
    SEVEN,
    TIMER,
    answer,
    calls,
    fails,
    reset,
    says,
    streams,
)
from tests.support.clients import ERRORS

CHAT, STREAMED = "/v1/chat/completions", ("chat", True)
TEXT = wire.chunk({"role": "assistant", "content": "Hello"})
OPEN_CALL = wire.chunk(
    {"tool_calls": [{"index": 0, "function": {"name": "set_timer", "arguments": '{"minutes": 7}'}}]}
)


async def forever(_):
    await asyncio.Event().wait()


async def pause(_):
    await asyncio.sleep(0.05)


async def test_a_backend_that_is_down_is_named_without_its_password(start, mode, caplog):
    port = free_port()
    rig = await start(upstream=f"http://me:hunter2@127.0.0.1:{port}")
    with pytest.raises(ERRORS, match=f"127.0.0.1:{port} cannot be reached") as caught:
        await rig.ask(mode)
    assert caught.value.status_code == 502
    assert "hunter2" not in str(caught.value) + caplog.text


async def test_a_silent_backend_times_out_but_a_slow_one_does_not(start, backend):
    rig = await start(idle_timeout=0.3)
    backend.will(forever)
    async with rig.post() as response:
        assert (response.status, (await response.json())["error"]["code"]) == (
            504,
            "upstream_timeout",
        )
    backend.will(streams(TEXT, forever))
    with pytest.raises(ERRORS, match="was silent"):
        await rig.ask(STREAMED)
    backend.will(streams(*[TEXT, pause] * 10, wire.chunk({}, "stop")))
    async with rig.post(stream=True) as response:
        assert (await response.text()).endswith("[DONE]\n\n")


async def test_a_slow_reader_is_not_a_silent_backend(start, backend):
    rig, size = await start(idle_timeout=0.1), 32 << 20  # more than the sockets between can hold
    backend.will(streams(*[b"x" * (size // 64)] * 64, content_type="text/plain"))
    async with rig.http.get("/download") as response:
        await asyncio.sleep(0.4)
        assert len(await response.read()) == size


async def test_a_stale_connection_is_retried_once(rig, backend):
    async def half_a_head(request):
        request.transport.write(b"HTTP/1.1 2")
        await pause(request)
        return await reset(request)

    for script, status, requests in (
        ([reset], 502, 1),  # a new connection is not stale
        ([says("a"), reset, says("b")], 200, 3),
        ([says("a"), reset], 502, 3),
        ([says("a"), half_a_head, says("b")], 502, 2),
    ):
        backend.will(*script)
        for _ in script[:2]:
            async with rig.post() as response:
                await response.read()
        assert (response.status, len(backend.seen)) == (status, requests)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(
    "reply", [says("Hello there"), calls('{"minutes": 7}')], ids=["text", "call"]
)
async def test_a_stream_that_is_reset_ends_in_an_error_and_no_call(rig, backend, protocol, reply):
    path = list(wire.BY_PATH)[PROTOCOLS.index(protocol)]
    sent = wire.BY_PATH[path]({**reply, "finish": None, "done": False}, {"stream": True})
    kind = "application/x-ndjson" if protocol == "ollama" else "text/event-stream"
    backend.will(streams(*sent, pause, reset, content_type=kind))
    with pytest.raises(ERRORS, match="broke off"):
        await rig.ask((protocol, True))
    tools = [TIMER if "chat" in path else TIMER["function"]]
    async with rig.http.post(path, json={"tools": tools, "stream": True}) as response:
        assert not re.search(
            r'minutes|DONE|message_stop|response.completed|"done":true', await response.text()
        )


async def test_a_relayed_body_that_is_reset_does_not_look_whole(rig, backend):
    backend.will(streams(TEXT, pause, reset))
    with pytest.raises(aiohttp.ClientPayloadError):
        async with rig.post(tools=None) as response:
            await response.read()
    async with rig.post() as response:
        assert "upstream_broken" in await response.text()


async def test_the_backends_error_event_is_passed_on_and_calls_are_not(rig, backend):
    error = 'data: {"error": {"message": "out of memory"}}\n\n'
    backend.will(streams(TEXT, OPEN_CALL, error))
    async with rig.post(stream=True) as response:
        assert (await response.text(), len(backend.seen)) == (TEXT + error, 1)


@pytest.mark.parametrize(
    "body", [b"<html>Hi</html>", b'{"choices": [', b"\xff\xfe\xfd", b'{"choices": 1}', b""]
)
@pytest.mark.parametrize("stream", [False, True])
async def test_an_unreadable_body_is_relayed_as_it_is(rig, backend, body, stream):
    backend.will(fails(200, body, "text/html"))
    async with rig.post(stream=stream) as response:
        assert (response.status, await response.read()) == (200, body)


@pytest.mark.parametrize(
    "event", ['data: {"choices": [\n\n', "data: <html>\n\n", 'data: {"choices": [1]}\n\n']
)
async def test_an_unreadable_event_may_have_been_part_of_the_call(rig, backend, event):
    backend.will(streams(OPEN_CALL, event, wire.chunk({}, "tool_calls")))
    with pytest.raises(ERRORS, match="has an event that"):
        await rig.ask(STREAMED)


async def test_a_call_with_invalid_utf8_is_refused(rig, backend, chat_mode):
    sent = "".join(wire.chat(calls('{"minutes": 7, "label": "@"}'), {"stream": chat_mode[1]}))
    kind = "text/event-stream" if chat_mode[1] else "application/json"
    backend.will(fails(200, sent.encode().replace(b"@", b"\xff"), kind))
    got = await rig.ask(chat_mode)
    assert got.calls == []
    assert "bytes that are not text" in got.text


@pytest.mark.parametrize(
    "when", ["plain", "before-headers", "in-text", "in-call", "in-reask", "relayed"]
)
async def test_a_client_that_leaves_cancels_the_generation(rig, backend, when):
    began, cancelled = asyncio.Event(), asyncio.Event()

    async def generate(request):
        began.set()
        try:
            await forever(request)
        finally:
            cancelled.set()

    scripts = {"in-text": [streams(TEXT, generate)], "in-call": [streams(OPEN_CALL, generate)]}
    backend.will(*{**scripts, "in-reask": [calls("{}"), generate]}.get(when, [generate]))

    async def ask():
        async with rig.post(
            stream=when != "plain", **({"tools": None} if when == "relayed" else {})
        ) as r:
            await r.read()

    client = asyncio.create_task(ask())
    await began.wait()
    client.cancel()
    await asyncio.wait_for(cancelled.wait(), 10)
    assert len(backend.seen) == (2 if when == "in-reask" else 1)


async def test_a_rule_that_raises_is_contained(rig, backend, monkeypatch, caplog, chat_mode):
    def explode(*_):
        raise KeyError(secret)

    secret = "a value"
    monkeypatch.setattr("repair.toolset.cascade", explode)
    backend.will(calls('{"minutes": 7}', '{"minutes": "1"}'))
    got = await rig.ask(chat_mode)
    assert got.calls == SEVEN
    assert "could not be checked" in got.text
    assert "a rule raised KeyError" in caplog.text
    assert secret not in caplog.text


@pytest.mark.parametrize("how", ["declared", "chunked", "compressed"])
async def test_the_request_body_limit(start, backend, how):
    async def chunks():
        yield body

    rig, body = await start(max_body=5000), b" " * 5001
    data = {"declared": body, "chunked": chunks(), "compressed": gzip.compress(body * 100)}[how]
    headers = {"Content-Encoding": "gzip"} if how == "compressed" else {}
    async with rig.http.post(CHAT, data=data, headers=headers) as response:
        assert (response.status, (await response.json())["error"]["code"]) == (
            413,
            "request_too_large",
        )
    assert backend.seen == []


async def test_the_limits_on_a_reply(rig, backend):
    megabyte = wire.chunk(
        {"tool_calls": [{"index": 0, "function": {"arguments": "x" * (1 << 20)}}]}
    )
    for reply, limit in (
        (
            streams("data: " + "x" * (MAX_EVENT_BYTES + 1), forever),
            "one event has more than 16 MiB",
        ),
        (streams(OPEN_CALL, *[megabyte] * 33, forever), "more than 32 MiB would have to be held"),
        (fails(200, b" " * (MAX_HELD_BYTES + 1)), "it has more than 32 MiB"),
        (calls(*(f'{{"minutes": {n}}}' for n in range(1025))), "more than 1,024 tool calls"),
    ):
        backend.will(reply)
        with pytest.raises(ERRORS, match=limit):
            await rig.ask(STREAMED)


async def test_over_128_calls_are_coached(start, backend, mode):
    backend.will(calls(*(f'{{"minutes": {n}}}' for n in range(1, 130))))
    got = await (await start("defaults: {retries: 0}")).ask(mode)
    assert (got.calls, "at most 128 calls" in got.text) == ([], True)


async def test_a_slow_reader_holds_the_backend_back(rig, backend):
    event, stalled, sent = (
        wire.chunk({"content": secrets.token_hex(4500)}).encode(),
        asyncio.Event(),
        0,
    )

    async def flood(request):
        nonlocal sent
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        try:
            while sent < 200_000_000:
                await asyncio.wait_for(response.write(event), 0.5)
                sent += len(event)
        finally:
            stalled.set()

    backend.will(flood)
    async with rig.post(stream=True):
        await stalled.wait()
    assert sent < 50_000_000


async def test_a_thousand_streams_get_their_own_answers(rig, backend):
    allow_many_sockets()
    everyone = asyncio.Barrier(1000)

    async def echo(request):
        number = (await request.json())["user"]
        await everyone.wait()
        return await answer(request, calls(f'{{"minutes": "{number}"}}', content=f"#{number}"))

    async def ask(number):
        async with rig.post(stream=True, user=number) as response:
            text = await response.text()
        return re.findall(r'#(\d+)|minutes\\":(\d+)', text) == [
            (str(number), ""),
            ("", str(number)),
        ]

    backend.will(echo)
    assert all(await asyncio.gather(*map(ask, range(1, 1001))))


async def test_a_client_that_leaves_during_its_upload_reaches_no_backend(rig, backend):
    _, writer = await asyncio.open_connection("127.0.0.1", URL(rig.url).port)
    body = json.dumps({"tools": [TIMER]})
    writer.write(
        f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n{body}".encode()
    )
    await writer.drain()
    writer.close()
    assert (await rig.ask()).text == "Hi"
    assert len(backend.seen) == 1


@pytest.mark.parametrize("whole", [False, True])
async def test_what_came_just_before_a_reset_is_not_lost(rig, backend, whole):
    async def all_at_once(request):
        body = (TEXT + wire.chunk({}, "stop") * whole).encode()
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked"
        request.transport.write(b"%b\r\n\r\n%x\r\n%b\r\n" % (head, len(body), body))
        request.transport.close()
        return web.Response()

    backend.will(all_at_once)
    async with rig.post(stream=True) as response:
        text = await response.text()
    assert text.startswith(TEXT)
    assert ("[DONE]" in text, "upstream_broken" in text) == (whole, not whole)
