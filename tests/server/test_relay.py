"""Everything that is not a faulty call passes as it is."""

import asyncio
import gzip
import json

import pytest
from aiohttp import web
from yarl import URL

from tests.support import wire
from tests.support.backend import SEVEN, TIMER, calls, fails

CHAT = "/v1/chat/completions"
FAULTY = wire.chat(calls('{"minutes": "7",}'), {}).encode()


async def test_a_clean_turn_keeps_every_byte_both_ways(rig, backend):
    reply = (
        b' {"choices" : [{"message": {"tool_calls": [{"id": "a", "type": "function", "function":'
    )
    reply += b'{"name": "set_timer", "arguments": "{ \\"minutes\\":7 }"}}]},'
    reply += b'"finish_reason": "tool_calls"}], "x": 1.10}'
    backend.will(fails(200, reply))
    body = json.dumps(
        {"messages": [{"content": "\ud83d"}], "tools": [TIMER], "t": 0.10}, indent=3
    ).encode()
    async with rig.http.post(
        f"{CHAT}?a=1", data=body, headers={"Authorization": "Bearer k"}
    ) as response:
        assert (await response.read(), response.headers["x-toolmend-outcome"]) == (reply, "clean")
    (seen,) = backend.seen
    assert (seen.body, seen.target, seen.headers["Authorization"]) == (
        body,
        f"{CHAT}?a=1",
        "Bearer k",
    )


async def test_a_repair_keeps_the_id_and_unknown_fields_and_says_what_it_did(rig, backend):
    backend.will(calls('{"minutes": "7"}', extra={"timings": {"ms": 1.5}}))
    async with rig.post() as response:
        reply = await response.json()
    assert reply["choices"][0]["message"]["tool_calls"][0]["id"] == "call_0"
    assert (reply["timings"], response.headers["x-toolmend-outcome"]) == ({"ms": 1.5}, "repaired")
    hint = {"tool": "set_timer", "rule": "string-to-number", "path": "$.minutes"}
    assert reply["toolmend"]["hints"] == [{**hint, "detail": "unquoted a number"}]


@pytest.mark.parametrize("method", ["GET", "POST", "PUT", "DELETE", "OPTIONS"])
@pytest.mark.parametrize(
    "target", ["/health", "/metrics", "/v1/a%2Fb?x=%20&x=2", "//other.invalid/a", "/@other.invalid"]
)
async def test_other_paths_and_methods(rig, backend, method, target):
    backend.will(fails(418, b"\xff tea", "text/x-tea"))
    url = URL(rig.url + target, encoded=True)
    async with rig.http.request(method, url, data=b"body") as response:
        assert (response.status, response.content_type) == (418, "text/x-tea")
        assert await response.read() == b"\xff tea"
    assert [(s.method, s.target, s.body) for s in backend.seen] == [(method, target, b"body")]


@pytest.mark.parametrize(
    "body",
    [
        *(b"", b"not json", b"[]", b'{"tools": [', b"\xff\xfe", b"[" * 100_000),
        b'{"tools": [%b], "x": %b}' % (json.dumps(TIMER).encode(), b"[" * 100_000 + b"]" * 100_000),
        *(
            json.dumps({"tools": tools}).encode()
            for tools in (None, [], "x", {}, [1], [{"function": 1}], [{"type": "custom"}])
        ),
        json.dumps({"functions": [TIMER["function"]]}).encode(),
        json.dumps({"messages": 1, "tools": [TIMER]}).encode(),
    ],
    ids=lambda body: repr(body[:30]),
)
async def test_a_request_without_usable_tools_is_the_backends_to_answer(rig, backend, body):
    backend.will(fails(200, FAULTY))
    async with rig.http.post(CHAT, data=body) as response:
        assert (await response.read(), backend.seen[0].body) == (FAULTY, body)


async def test_compressed_responses(rig, backend):
    async def compressed(_):
        headers = {"Content-Encoding": "gzip", "Content-Type": "application/json"}
        return web.Response(body=gzip.compress(FAULTY, mtime=0), headers=headers)

    backend.will(compressed)
    assert (await rig.ask()).calls == SEVEN
    async with rig.http.get("/v1/models", auto_decompress=False) as response:
        assert await response.read() == gzip.compress(FAULTY, mtime=0)


async def test_a_compressed_request_is_inspected(rig, backend):
    backend.will(fails(200, FAULTY))
    body = gzip.compress(json.dumps({"tools": [TIMER]}).encode())
    async with rig.http.post(CHAT, data=body, headers={"Content-Encoding": "gzip"}) as response:
        assert response.headers["x-toolmend-outcome"] == "repaired"
    async with rig.http.post(CHAT, data=b"plain", headers={"Content-Encoding": "gzip"}) as response:
        assert (response.status, (await response.json())["error"]["code"]) == (
            400,
            "invalid_encoding",
        )


async def test_redirects_cookies_and_hop_by_hop_headers(rig, backend, new_backend):
    elsewhere = await new_backend()

    async def redirect(_):
        headers = {
            "Location": elsewhere.url,
            "Set-Cookie": "a=1",
            "Connection": "x-hop",
            "x-hop": "1",
        }
        return web.Response(status=307, headers=headers)

    backend.will(redirect)
    headers = {"Connection": "x-mine", "x-mine": "1", "Proxy-Authorization": "p", "Origin": "o"}
    for _ in range(2):
        sent = rig.http.post(CHAT, json={"tools": [TIMER]}, headers=headers, allow_redirects=False)
        async with sent as response:
            assert (response.status, response.headers["Location"]) == (307, elsewhere.url)
            assert (response.headers["Set-Cookie"], response.headers.get("x-hop")) == ("a=1", None)
    names = {name.lower() for name in backend.seen[1].headers}
    assert "origin" in names
    assert not names & {"cookie", "x-mine", "proxy-authorization"}
    assert elsewhere.seen == []


async def test_an_absolute_target_still_goes_to_the_upstream(rig, backend, new_backend):
    elsewhere = await new_backend()
    backend.will(fails(200, b"ours"))
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(rig.url).port)
    writer.write(
        f"GET {elsewhere.url}/a HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".encode()
    )
    assert (await reader.read()).endswith(b"ours")
    writer.close()
    assert (backend.seen[0].target, elsewhere.seen) == ("/a", [])


async def test_an_upload_streams_and_has_no_size_limit(start, backend):
    rig, arrived = await start(max_body=1000), asyncio.Event()

    async def counts(request):
        size = 0
        async for data in request.content.iter_any():
            size += len(data)
            arrived.set()
        return web.Response(text=str(size))

    async def upload():
        yield b"x" * 100_000
        await arrived.wait()
        yield b"x" * 100_000

    backend.raw = counts
    async with rig.http.post("/api/blobs/a", data=upload(), expect100=True) as response:
        assert await response.text() == "200000"
