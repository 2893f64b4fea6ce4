import json
import logging
import re
import sqlite3
import time
import tomllib
from pathlib import Path
from unittest.mock import Mock

import pytest

from proxy.telemetry import figures, metrics, migrations, queries, store
from proxy.telemetry.batch import MAX_CAPTURES, Addition, Batch, Capture
from proxy.turn import remedies
from tests.support.backend import SEVEN, TIMER, calls, fails, says
from tests.support.suite import tool
from tests.support.traffic import samples

SECRET = "hunter2"
REPLAY = '{"after": ""}'


def batch(minute, model="m"):
    rows = Batch()
    rows.counts[Addition("calls", minute, model, ("t", "", "clean"), (1, 0))] += 1
    return rows


async def test_every_outcome_is_counted(rig, backend, mode):
    good = calls('{"minutes": 7}')
    for script in (
        [good],
        [calls('{"minutes": "7"}')],
        [calls("{}"), good],
        [calls("{}")],
        [says("Hi")],
    ):
        backend.will(*script)
        await rig.ask(mode)
    stats, text = await rig.get("stats"), await rig.get("metrics")
    turns = {"turns": 4, "ok_direct": 1, "ok_proxied": 3, "reasks": 3, "reask_tokens": 45}
    (model,) = stats["models"]
    assert model.items() >= {"model": "m", **turns}.items()
    assert [model[key] for key in ("ok_repaired", "ok_reasked", "failed")] == [1, 1, 1]
    assert {(row["shape"], row["outcome"]) for row in stats["faults"]} == {
        ("string-to-number", "repaired"),
        ("missing-required", "reasked"),
        ("missing-required", "refused"),
    }
    assert list(samples(text, "toolmend_calls_total").values()) == [1] * 4
    assert samples(text, "toolmend_reask_tokens_total") == {("m",): 45}


@pytest.mark.parametrize("capture", [False, True])
async def test_values_are_stored_only_with_capture_and_never_logged(
    start, backend, tmp_path, caplog, capture
):
    caplog.set_level(logging.INFO, "toolmend")
    rig = await start(capture=capture)
    for reply in (
        calls(f'{{"minutes": "7", "label": "{SECRET}",}}'),
        calls(f'{{"minutes": "{SECRET}", "my {SECRET}": 1}}'),
        calls("{}", name=SECRET),
        says(f'<tool_call>{{"name": "{SECRET}", "arguments": {{"age": 7}}}}</tool_call>'),
        calls("{}", name=f'nothing{{"a": "{SECRET}"}}'),
        says(f'<tool_call>{{"name": "set_timer", "arguments": {{"label": "{SECRET}'),
    ):
        backend.will(reply)
        await rig.ask(history=[{"role": "user", "content": "my prompt"}], model="a\nb")
    made_up = {"id": "a", "type": "function", "function": {"name": SECRET, "arguments": "{"}}
    await rig.ask(history=[{"role": "assistant", "tool_calls": [made_up]}])
    shown = str(await rig.get("stats")) + await rig.get("metrics") + caplog.text
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("store.db*"))
    assert SECRET not in shown + str([getattr(each, "fields", "") for each in caplog.records])
    assert "history-arguments" in shown
    assert (SECRET.encode() in stored, b"my prompt" in stored) == (capture, False)
    line = 'repaired model="a\\nb" tool=set_timer trailing-comma string-to-number@$.minutes'
    assert caplog.messages[0] == line


@pytest.mark.parametrize("name", ["github/create_issue", "t" * 70, "two\nlines"])
async def test_a_declared_tool_keeps_its_name(rig, backend, caplog, name):
    caplog.set_level(logging.INFO, "toolmend")
    tools = [tool(name, TIMER["function"]["parameters"])]
    backend.will(calls('{"minutes": 7}', '{"minutes": "7"}', name=name))
    async with rig.post(tools=tools) as response:
        (hint,) = (await response.json())["toolmend"]["hints"]
    assert [hint["tool"], *(row["tool"] for row in (await rig.get("stats"))["tools"])] == [name] * 2
    assert ("m", "clean", name) in samples(await rig.get("metrics"), "toolmend_calls_total")
    assert [("\n" in line, name[-5:] in line) for line in caplog.messages] == [(False, True)]


async def test_clean_turns_that_are_counted_in_bulk_all_arrive(rig, backend):
    backend.will(calls('{"minutes": 7}', '{"minutes": 8}'))
    for _ in range(3):
        async with rig.post({"User-Agent": "opencode/1"}):
            pass
    text, stats = await rig.get("metrics"), await rig.get("stats")
    assert samples(text, "toolmend_turns_total") == {("m", "clean"): 3}
    assert (stats["total"]["ok_direct"], stats["tools"][0]["clean"]) == (3, 6)
    assert {"model": "m", "kind": "client", "name": "opencode", "count": 3} in stats["events"]


@pytest.mark.parametrize("resort", ["tool", "message", "error", "pass"])
async def test_the_last_resort_is_counted(start, backend, resort):
    rig = await start(f"defaults: {{on_failure: {resort}, retries: 0}}")
    backend.will(calls("{}"))
    async with rig.post():
        pass
    (action,) = (await rig.get("stats"))["actions"]
    assert (action["kind"], action["name"], action["count"]) == ("last-resort", resort, 1)


def test_a_last_resort_without_a_sentence_is_shown_by_its_name():
    (action,) = figures.by_action([{"kind": "last-resort", "name": "shrug", "count": 1}])
    assert action["detail"] == "used the last resort shrug"


@pytest.mark.parametrize(
    ("settings", "schema", "arguments", "tried"),
    [
        ({}, TIMER["function"]["parameters"], '{"minutes": 7}', 0),
        ({}, TIMER["function"]["parameters"], '{"minutes": 7, "x": 1}', 1),
        ({}, {"properties": {}}, '{"x": 1}', 1),
        ({"store": None}, TIMER["function"]["parameters"], '{"minutes": 7, "x": 1}', 0),
    ],
)
async def test_a_lenient_turn_is_judged_again_only_for_an_unknown_key_and_a_store(
    start, backend, monkeypatch, settings, schema, arguments, tried
):
    judge = Mock(wraps=remedies.judge)
    monkeypatch.setattr(remedies, "judge", judge)
    rig = await start("defaults: {unknown_keys: allow}", **settings)
    backend.will(calls(arguments))
    await rig.ask(tools=[tool("set_timer", schema | {"additionalProperties": False})])
    total = (await rig.get("stats"))["total"]
    assert (judge.call_count, total["let_through"]) == (tried, tried)
    assert total["ok_direct"] == total["turns"] - tried


async def test_a_reask_that_brings_only_words_is_a_cost_and_no_turn(rig, backend):
    backend.will(says("@@invoke set_timer ~ minutes := 7"), says("I meant no call."))
    await rig.ask()
    stats = await rig.get("stats")
    assert (stats["total"]["turns"], stats["total"]["reasks"], stats["models"]) == (0, 1, [])


async def test_a_fault_of_the_whole_reply_is_captured(start, backend):
    rig = await start(capture=True)
    backend.will(fails(500, {"error": "XML syntax error"}), calls('{"minutes": 7}'))
    await rig.ask()
    (capture,) = (await rig.get("captures?rule=swallowed"))["captures"]
    assert capture["delivered"] == [{"name": "set_timer", "arguments": '{"minutes": 7}'}]


def test_a_flood_of_one_fault_evicts_no_other(tmp_path):
    path, now = tmp_path / "s.db", time.time()
    writer = store.Store(path, retention_days=1)
    for shape, count in (("syntax", 2), ("json5", MAX_CAPTURES), ("json5", 5)):
        rows = Batch()
        rows.captures.extend([Capture(now, "m", "t", "refused", shape, REPLAY)] * count)
        writer.write(rows)
    writer.close()
    kept = [capture["id"] for capture in queries.captures(path, 1000)]
    assert kept == [*range(MAX_CAPTURES + 7, 9, -1), 2, 1]


def test_a_store_that_is_deleted_starts_afresh(tmp_path):
    writer = store.Store(tmp_path / "s.db", retention_days=1)
    writer.write(batch(int(time.time()), "before"))
    (tmp_path / "s.db").unlink()
    writer.write(batch(int(time.time()), "after"))
    assert [row["model"] for row in queries.summary(tmp_path / "s.db", 60)["tools"]] == ["after"]
    writer.close()


async def test_label_sets_are_bounded(rig, backend):
    backend.will(calls('{"minutes": 7}'))
    for number in range(metrics.MAX_MODELS + 10):
        async with rig.post(model=f'"{number}\n\ud800'):
            pass
    counts = samples(await rig.get("metrics"), "toolmend_turns_total")
    assert (len(counts), counts[metrics.OTHER, "clean"]) == (metrics.MAX_MODELS + 1, 10)


@pytest.mark.parametrize("fault", ["damaged", "no-folder", "newer", "full"])
async def test_a_store_that_fails_warns_once_and_fails_no_request(
    start, backend, tmp_path, caplog, fault
):
    path = tmp_path / "bad.db"
    if fault == "newer":
        sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close()
    elif fault != "full":
        path.write_bytes(b"not a database" * 100)
    before = path.exists() and path.read_bytes()
    rig = await start(store=path / "inside.db" if fault == "no-folder" else path)
    backend.will(calls('{"minutes": 7}'))
    for number in range(3):
        assert (await rig.ask(model="m")).calls == SEVEN
        await rig.proxy.telemetry.flush()
        if fault == "full" and not number:  # SQLite reports this limit as a full disk
            telemetry = rig.proxy.telemetry
            telemetry._thread.submit(
                telemetry._store._db.execute, "PRAGMA max_page_count = 1"
            ).result()
            telemetry._batch = batch(0, "m" * 100_000)
    assert caplog.text.count("telemetry is not being stored") == 1
    assert bool(await rig.proxy.telemetry.store_problem()) == (fault != "full")  # it has recovered
    assert not before or path.read_bytes() == before


async def test_the_store_can_be_off(start, backend, tmp_path):
    rig = await start(store=None)
    backend.will(calls('{"minutes": 7}'))
    await rig.ask()
    stats = await rig.get("stats")
    assert (stats["storing"], stats["models"], list(tmp_path.rglob("*.db"))) == (False, [], [])
    assert samples(await rig.get("metrics"), "toolmend_turns_total") == {("m", "clean"): 1}


def test_writers_share_a_store_that_retention_bounds(tmp_path):
    path, now = tmp_path / "s.db", int(time.time())
    writers, many = [store.Store(path, retention_days=1) for _ in range(2)], batch(now)
    writers[0].write(batch(now))
    writers[0].write(batch(now - 2 * 86400))
    many.captures.extend([Capture(now, "m", "t", "refused", "", REPLAY)] * 200)
    for writer in writers:
        writer.write(many)
        writer.close()
    assert queries.summary(path, 7 * 86400)["tools"][0]["calls"] == 3
    assert len(queries.captures(path, 1000)) == MAX_CAPTURES
    with sqlite3.connect(path) as db:
        pragmas = [
            db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "user_version")
        ]
    assert pragmas == ["wal", migrations.VERSION]


def test_every_file_of_the_page_is_package_data():
    package = Path(queries.__file__).parents[1]
    project = tomllib.loads((package.parent / "pyproject.toml").read_text("utf-8"))
    patterns = project["tool"]["setuptools"]["package-data"]["proxy"]
    packed = {path for pattern in patterns for path in package.glob(pattern)}
    assert set((package / "telemetry/page").rglob("*.*")) <= packed


async def test_our_routes_explain_bad_requests(rig, backend):
    assert "such as 30m" in (await rig.get("stats?since=soon"))["error"]["message"]
    assert (await rig.get("nothing"))["error"]["code"] == "not_found"
    assert (await rig.get("..%2Fstore.py"))["error"]["code"] == "not_found"
    async with rig.http.get("/_toolmend?since=1h") as response:
        assert (response.url.path_qs, response.content_type) == (
            "/_toolmend/?since=1h",
            "text/html",
        )
    assert backend.seen == []


@pytest.mark.parametrize(
    "arguments",
    [
        '{"pay": {"ann@example.com": "5000"}}',
        '{"pay": {"ann@example.com": "lots"}}',
        '{"ann@example.com": {"a": 1}}',
        '{"pay": {}, "ann": 1}',
    ],
)
async def test_no_undeclared_key_is_kept_without_capture(
    start, backend, caplog, tmp_path, arguments
):
    caplog.set_level("INFO", "toolmend")
    pay = {"type": "object", "additionalProperties": {"type": "integer"}}
    schema = {"properties": {"pay": pay}, "required": ["pay"], "additionalProperties": False}
    rig = await start()
    backend.will(calls(arguments, name="set_pay"))
    await rig.ask(tools=[tool("set_pay", schema)])
    stats = json.dumps(await rig.get("stats"))
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("store.db*"))
    logged = str([vars(record) for record in caplog.records])
    assert ".*" in caplog.text
    assert not re.search(r"\bann\b", stats + logged + stored.decode("latin-1"))
