"""Following one request: its id, its log lines, its metrics, its capture and its report."""

import json
import logging
import sqlite3
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web

from bench.processes import started
from proxy.telemetry import batch, queries, store
from tests.support import wire
from tests.support.backend import TIMER, calls, fails, says, streams
from tests.support.clients import ERRORS
from tests.support.commands import COMMAND, run
from tests.support.suite import fault_in
from tests.support.traffic import BODY, samples

GOOD = calls('{"minutes": 7}')
PROFILES = "defaults: {api_key_env: BACKEND_KEY, aliases: {mins: minutes}}"


async def test_from_the_clients_header_to_a_report_that_replays(backend):
    Path("profiles.yaml").write_text(PROFILES)
    flags = "--upstream", backend.url, "--store", "s.db", "--capture", "--access-log"
    env = {"BACKEND_KEY": "sk-backend", "TOOLMEND_NAMED_KEY": "team-a=sk-a team-b=sk-b=="}
    env["TOOLMEND_ADMIN_KEY"] = "sk-admin"
    headers = {"X-Request-Id": "job-42", "x-api-key": "sk-b==", "User-Agent": "opencode/1"}
    backend.will(calls('{"mins": "7"}'))
    with started(*COMMAND, "serve", "--port", "{port}", *flags, env=env) as (url, process):
        async with aiohttp.ClientSession(url, headers=headers) as http:
            async with http.post("/v1/chat/completions", json=BODY) as response:
                assert response.headers["X-Request-Id"] == "job-42"
            async with http.get(
                "/_toolmend/requests?id=job-42", headers={"x-api-key": "sk-admin"}
            ) as response:
                (row,) = (await response.json())["requests"]
        repair, access = Path(process.log).read_text().splitlines()[-2:]
    origin = "request=job-42 response=chatcmpl-1 client=opencode key=team-b"
    assert repair.endswith(f"string-to-number@$.minutes {origin}")
    assert "POST /v1/chat/completions 200 outcome=repaired model=m reasks=0 seconds=" in access
    assert access.endswith(origin)
    (capture,) = queries.captures(Path("s.db"), 9, request="job-42")
    for each in (row, capture):
        keys = "request_id", "response_id", "client", "key_name", "outcome"
        assert [each[k] for k in keys] == ["job-42", "chatcmpl-1", "opencode", "team-b", "repaired"]

    shown = (await run("report", "--request", "job-42", "--store", "s.db")).stdout
    text = Path("report-1.jsonl").read_text()
    case = json.loads(text)
    profile = {"client": "opencode", "aliases": {"mins": "minutes"}}
    assert case["toolmend"] == {"version": version("toolmend"), "profile": profile}
    assert all(json.dumps(value) in shown for value in case.values())
    assert not any(secret in text for secret in ("sk-", "team-b", backend.url, "BACKEND_KEY"))
    Path("profiles.yaml").write_text("defaults: {api_key_env: BACKEND_KEY}")  # which is not set
    (call,) = json.loads((await run("check", "report-1.jsonl", "--json")).stdout)["calls"]
    made = [(each["name"], json.loads(each["arguments"])) for each in call["after"]]
    assert fault_in(case, "", made) is None
    assert (await run("check", "report-1.jsonl", "--profiles", "profiles.yaml")).exit_code == 1


async def test_report_and_check_name_what_is_wrong(start, backend):
    rig = await start(capture=True)
    backend.will(calls("{}", "{,"))
    async with rig.post({"X-Request-Id": "two"}):
        await rig.proxy.telemetry.flush()
    Path("taken").write_text("mine")
    Path("odd.jsonl").write_text(json.dumps({"tools": [TIMER], "reply": []}))
    Path("pasted.jsonl").write_text(f"```json\n{Path('odd.jsonl').read_text()}\n```\n")
    for arguments, words in (
        (["report"], "exactly one of"),
        (["report", 9], "has no capture 9"),
        (["report", "--request", "tw"], "no capture of the request tw"),
        (["report", "--request", "two"], "give one of 2, 1"),
        (["report", 1, "-o", "taken"], "taken cannot be written: File exists"),
        (["check", "odd.jsonl"], "not that of a case"),
        (["check", "pasted.jsonl"], "and nothing around it"),
    ):
        result = await run(*arguments, "--store", "store.db")
        assert (result.exit_code, words in result.stderr) == (2, True), result.stderr
    assert Path("taken").read_text() == "mine"


@pytest.mark.parametrize("offered", ["", "two words", "a" * 129, 'a"b', "é"])
async def test_an_odd_id_is_replaced(rig, offered):
    async with rig.post({"X-Request-Id": offered}) as response:
        assert len(bytes.fromhex(response.headers["X-Request-Id"])) == 8


@pytest.mark.parametrize("fields", [{}, {"stream": True}, {"tools": []}])
async def test_the_backends_own_id_is_kept_beside_ours(rig, backend, fields):
    async def reply(request):
        frames = wire.chat(GOOD, await request.json())
        kind = "application/json" if isinstance(frames, str) else "text/event-stream"
        return web.Response(text="".join(frames), content_type=kind, headers={"x-request-id": "b"})

    backend.will(reply)
    async with rig.post({"X-Request-Id": "a"}, **fields) as response:
        ids = [response.headers.getall(f"X-{kind}Request-Id") for kind in ("", "Upstream-")]
    assert ids == [["a"], ["b"]]


async def test_our_errors_name_the_request_and_the_backends_response(start, backend, mode):
    rig = await start("defaults: {on_failure: error}")
    backend.will(calls("{}"))
    with pytest.raises(ERRORS, match=r"\(request \w{16}\)") as raised:
        await rig.ask(mode)
    (row,) = (await rig.get("requests"))["requests"]
    assert row["request_id"] in str(raised.value)
    ids = {"chat": "chatcmpl-1", "messages": "msg_1", "responses": "resp_1", "ollama": ""}
    assert (row["error"], row["reasks"], row["response_id"]) == (
        "invalid_tool_call",
        2,
        ids[mode[0]],
    )


async def test_errors_and_rejected_keys_are_logged_and_counted(start, backend, caplog):
    caplog.set_level(logging.INFO, "toolmend")
    rig, key = await start(api_keys=("k",)), {"x-api-key": "k"}
    error = {"error": {"message": "cannot read: my prompt"}}
    for headers, fields, script in (
        ({"x-api-key": "sk-wrong"}, {}, [GOOD]),
        (key, {}, [fails(500, error)]),
        (key, {"tools": []}, [fails(429, error)]),
        (key, {"stream": True}, [streams(wire.sse(error))]),
        (key, {"stream": True}, [calls("{}"), GOOD]),
        (key, {}, [says("Hi")]),
    ):
        backend.will(*script)
        async with rig.post(headers, **fields) as response:
            await response.read()
    failures = [line.split()[1:3] for line in caplog.messages if line.startswith("failed")]
    assert failures == [
        ["error=invalid_api_key", "status=401"],
        *(["error=backend_error", f"status={status}"] for status in (500, 429, 200)),
    ]
    assert not any(word in caplog.text for word in ("sk-wrong", "my prompt", "POST"))
    rig.http.headers.update(key)
    text, stats = await rig.get("metrics"), await rig.get("stats")
    statuses = {("", "401"): 1, ("m", "500"): 1, ("m", "429"): 1, ("m", "200"): 3}
    assert samples(text, "toolmend_requests_total") == statuses
    assert sum(samples(text, "toolmend_errors_total").values()) == len(stats["troubles"]) == 4
    for name in ("first_token", "reask"):
        assert samples(text, f"toolmend_{name}_seconds_count") == {("m",): 1}
        assert samples(text, f"toolmend_{name}_seconds_sum")["m",] > 0
    assert [row["status"] for row in stats["requests"]] == [200, 200, 429, 500]


async def test_wrong_keys_push_no_other_request_out(start, backend, monkeypatch):
    monkeypatch.setattr(store, "MAX_REQUESTS", 2)
    monkeypatch.setattr(store, "MAX_REJECTED", 2)
    rig = await start(api_keys=("k",))
    backend.will(calls('{"minutes": "7"}'))
    for id, key in (("real", "k"), ("a", ""), ("b", ""), ("c", "")):
        async with rig.post({"X-Request-Id": id, "x-api-key": key}):
            await rig.proxy.telemetry.flush()
    found = [len(queries.requests(Path("store.db"), 9, 60, only=id)) for id in ("real", *"abc")]
    assert found == [1, 0, 1, 1]


@pytest.mark.parametrize("settings", [{}, {"store": None}])
async def test_each_request_with_an_id_is_found_once(start, backend, settings):
    rig = await start(**settings)
    for reply in (GOOD, calls('{"minutes": "7"}')):
        backend.will(reply)
        await rig.ask(extra_headers={"X-Request-Id": "_job"})
    found = (await rig.get("requests?id=_job"))["requests"]
    assert [row["outcome"] for row in found] == ["repaired", "clean"]


@pytest.mark.parametrize("route", ["", "stats", "captures", "requests", "metrics"])
async def test_with_an_admin_key_a_users_key_opens_no_page(start, route):
    rig = await start(api_keys=("a",), named_keys=(("b", "b"),), admin_key="root")
    statuses = []
    for key in ("a", "b", "root", "none"):
        async with rig.http.get(f"/_toolmend/{route}", headers={"x-api-key": key}) as response:
            statuses.append(response.status)
    assert statuses == [200 if route == "metrics" else 401] * 2 + [200, 401]


async def test_an_admin_key_alone_leaves_the_clients_free(start):
    async with (await start(admin_key="root")).post() as response:
        assert response.status == 200


@pytest.mark.parametrize(
    "flags",
    [
        ["--named-key", "sk-secret"],
        ["--named-key", "sk-secret=="],
        ["--api-key", "sk-secret", "--admin-key", "sk-secret"],
        ["--admin-key", " "],
    ],
)
async def test_a_mistake_in_a_key_is_named_without_the_key(backend, flags):
    result = await run("serve", "--upstream", backend.url, *flags)
    assert (result.exit_code, flags[-2] in result.stderr, "secret" in result.stderr) == (
        2,
        True,
        False,
    )


async def test_a_large_token_passes(rig, backend):
    async with rig.post({"Authorization": f"Bearer {'j' * 60_000}"}) as response:
        assert (response.status, len(backend.seen[0].headers["Authorization"])) == (200, 60_007)


async def test_turns_wait_for_a_locked_store_within_a_bound(rig, backend, monkeypatch):
    monkeypatch.setattr(store, "LOCK_SECONDS", 0)
    telemetry = rig.proxy.telemetry
    backend.will(calls('{"minutes": "7"}'))
    assert await telemetry.store_problem() is None
    with closing(sqlite3.connect("store.db", isolation_level=None)) as lock:
        for most, turns, dropped in ((100, 3, 0), (1, 3, 3)):
            monkeypatch.setattr(batch, "MAX_WAITING_ROWS", most)
            lock.execute("BEGIN IMMEDIATE")
            for _ in range(3):
                await rig.ask()
                await telemetry.flush()
            lock.execute("COMMIT")
            stats = await rig.get("stats")
            assert (stats["total"]["turns"], stats["store_problem"]) == (turns, None)
            assert sum(row["count"] for row in stats["troubles"]) == dropped
    assert samples(await rig.get("metrics"), "toolmend_dropped_turns_total") == {(): 3}
