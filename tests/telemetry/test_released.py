"""Files that released versions wrote or read. `released/` holds one of each format, unchanged.

`store-N.json` is what the version that wrote `store-N.db` read from it, without the sentences
that describe rules, since those come from the code and not from the store.
"""

import json
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from yarl import URL

from proxy.config.profile_parser import parse
from proxy.model.profile import Profile
from proxy.telemetry import migrations, queries
from proxy.telemetry.store import Store
from repair import Posture, ToolRepair
from tests.support import ROOT
from tests.support.backend import calls
from tests.support.commands import run

RELEASED = ROOT / "tests/released"
THEN = {n: json.loads((RELEASED / f"store-{n}.json").read_text()) for n in (1, 2, 3)}
EVER = 10**9


def holds(now, then):
    """Whether `now` has all that `then` had. Later versions may add fields."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(any(holds(n, t) for n in now) for t in then)
    return now == then


def test_profiles_of_format_1(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "key")
    profiles = parse((RELEASED / "profiles-1.yaml").read_bytes(), "p")
    shared = Posture(disable=frozenset({"key-typo"}), aliases={"mins": "minutes"})
    assert profiles.defaults == Profile(retries=1, on_failure="message", posture=shared)
    assert not profiles.for_model("gpt-4o").repair
    llama, qwen = profiles.for_model("llama3.1:8b"), profiles.for_model("qwen3")
    assert (llama.observe, llama.peek, llama.on_failure) == (True, "never", "error")
    assert (qwen.upstream, qwen.api_key) == (URL("http://127.0.0.1:8000"), "key")
    assert (qwen.on_failure, qwen.constrain, qwen.peek) == ("pass", True, "always")
    assert (qwen.tools, len(qwen.posture.disable)) == ({"read", "edit", "bash"}, 40)
    assert qwen.posture.aliases == {"mins": "minutes", "loc": "location"}
    assert qwen.posture.tool_repairs["finish"] == ToolRepair(("result",), "parse_json")


def test_profiles_of_the_second_release():
    qwen = parse((RELEASED / "profiles-1-later.yaml").read_bytes(), "p").for_model("qwen3")
    posture = Posture(disable={"system-first", "unread-attempt", "recovered-call"})
    settings = {"client": "langchain", "on_failure": "tool", "mend_requests": False}
    assert qwen == Profile(model="Qwen/Qwen3-8B", posture=posture, **settings)


@pytest.mark.parametrize("version", THEN)
async def test_a_store_is_read_whole_and_written_on(start, backend, tmp_path, version):
    original, then = RELEASED / f"store-{version}.db", THEN[version]
    path = Path(shutil.copy(original, tmp_path))
    now = queries.summary(path, EVER, "day") | {"captures": queries.captures(path, 100)}
    assert holds(now | {"requests": queries.requests(path, 100, EVER)}, then)
    assert path.read_bytes() == original.read_bytes()  # reading changes nothing
    for capture in then["captures"]:
        assert (await run("report", capture["id"], "--store", path)).exit_code == 0
        if capture.get("shape") == "runaway":  # it has no call to replay
            continue
        is_refused = capture["outcome"] in ("refused", "reasked")
        for source in (["--capture", capture["id"]], [f"report-{capture['id']}.jsonl"]):
            assert (await run("check", *source, "--store", path)).exit_code == is_refused

    rig = await start(store=path, retention_days=36500)
    backend.will(calls('{"minutes": 7}'))
    await rig.ask(model="new")
    await rig.proxy.telemetry.flush()
    *old, new = sorted(queries.summary(path, EVER)["models"], key=lambda row: row["model"] == "new")
    assert holds(old, then["models"])
    assert (new["model"], new["turns"]) == ("new", 1)
    assert holds(queries.captures(path, 100), then["captures"])


async def test_old_captures_and_requests_have_the_fields_of_new_ones(start, backend, tmp_path):
    rig = await start(capture=True)
    backend.will(calls('{"minutes": "7"}'))
    await rig.ask()
    await rig.proxy.telemetry.flush()
    (capture,), (request,) = (
        queries.captures(Path("store.db"), 9),
        queries.requests(Path("store.db"), 9, EVER),
    )
    for version in THEN:
        path = Path(shutil.copy(RELEASED / f"store-{version}.db", tmp_path))
        assert {frozenset(old) for old in queries.captures(path, 100)} == {frozenset(capture)}
    requests = {old["request_id"]: old for old in queries.requests(path, 100, EVER)}
    assert {frozenset(old) for old in requests.values()} == {frozenset(request)}
    would_be = [requests[id]["would_be"] for id in ("job-1", "job-5", "job-6")]
    assert would_be == [None, "repaired", "refused"]


def test_workers_that_start_at_once_migrate_a_store_of_format_1_whole(tmp_path):
    path, together = Path(shutil.copy(RELEASED / "store-1.db", tmp_path)), threading.Barrier(4)

    def work(_):
        with closing(Store(path, retention_days=36500)) as store:
            together.wait()
            return store.problem()

    with ThreadPoolExecutor(together.parties) as workers:
        assert set(workers.map(work, range(together.parties))) == {None}
    with closing(sqlite3.connect(path)) as db:
        assert migrations.version_of(db) == migrations.VERSION
    now = queries.summary(path, EVER, "day") | {"captures": queries.captures(path, 100)}
    assert holds(now, THEN[1])
    parts = [now["total"][key] for key in ("ok_direct", "ok_repaired", "ok_reasked", "failed")]
    assert parts == [1, 2, 4, 1]


def test_a_capture_that_was_damaged_is_a_problem_of_the_store(tmp_path):
    path = Path(shutil.copy(RELEASED / "store-2.db", tmp_path))
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE captures SET replay = '{'")
    assert "a row is damaged" in Store(path, retention_days=36500).problem()


def test_a_migration_that_fails_leaves_the_store_as_it_was(tmp_path):
    path = shutil.copy(RELEASED / "store-1.db", tmp_path)
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE events (in_the_way)")
        before = list(db.iterdump())
        assert "events already exists" in Store(Path(path), retention_days=36500).problem()
        assert (list(db.iterdump()), migrations.version_of(db)) == (before, 1)
