import logging
import sqlite3
import time

import pytest
from prometheus_client.parser import text_string_to_metric_families

from proxy.telemetry import metrics, queries, store
from tests.backend import SEVEN, calls, says

SECRET = "hunter2"


def samples(text, name):
    families = text_string_to_metric_families(text)
    return {
        tuple(s.labels.values()): s.value for f in families for s in f.samples if s.name == name
    }


def batch(minute, model="m"):
    rows = store.Batch()
    rows.calls[minute, model, "t", "", "clean"] += 1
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
    assert stats["models"] == [{"model": "m", **turns}]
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
        calls("{}", name=f'nothing{{"a": "{SECRET}"}}'),
        says(f'<tool_call>{{"name": "set_timer", "arguments": {{"label": "{SECRET}'),
    ):
        backend.will(reply)
        await rig.ask(history=[{"role": "user", "content": "my prompt"}], model="a\nb")
    shown = str(await rig.get("stats")) + await rig.get("metrics") + caplog.text
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("store.db*"))
    assert SECRET not in shown
    assert (SECRET.encode() in stored, b"my prompt" in stored) == (capture, False)
    line = 'repaired model="a\\nb" tool=set_timer trailing-comma string-to-number@$.minutes'
    assert caplog.messages[0] == line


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
    many.captures.extend([store.Capture(now, "m", "t", "refused", "", "{}")] * 200)
    for writer in writers:
        writer.write(many)
        writer.close()
    assert queries.summary(path, 7 * 86400)["tools"][0]["calls"] == 3
    assert len(queries.captures(path, 1000)) == store.MAX_CAPTURES
    with sqlite3.connect(path) as db:
        pragmas = [
            db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "user_version")
        ]
    assert pragmas == ["wal", 1]


async def test_our_routes_explain_bad_requests(rig, backend):
    assert "such as 30m" in (await rig.get("stats?since=soon"))["error"]["message"]
    assert (await rig.get("nothing"))["error"]["code"] == "not_found"
    async with rig.http.get("/_toolmend") as response:
        assert (response.url.path, response.content_type) == ("/_toolmend/", "text/html")
    assert backend.seen == []
