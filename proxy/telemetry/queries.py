"""Reading the store. The dashboard and `toolmend stats` both show what `summary` returns."""

import contextlib
import json
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from proxy.model import Json
from proxy.telemetry import figures
from proxy.telemetry.batch import StallCounts, TurnCounts
from proxy.telemetry.migrations import VERSION, migrate, version_of

PERIODS = {"minute": 60, "hour": 3600, "day": 86400}
MAX_ROWS = 1000
_UNITS = {"m": 60, "h": 3600, "d": 86400, "w": 604800}
_OUTCOMES = ", ".join(
    f"sum(count * (outcome = '{name}')) AS {name}"
    for name in ("clean", "repaired", "reasked", "refused")
)


def _sums(columns: Iterable[str]) -> str:
    return ", ".join(f"coalesce(sum({name}), 0) AS {name}" for name in columns)


_SUMS = _sums(TurnCounts._fields)
_OF_MODEL = "(:model = '*' OR lower(model) GLOB lower(:model))"
_WHERE = f"WHERE minute >= :start AND {_OF_MODEL}"
_WHERE_TOOL = f"{_WHERE} AND tool GLOB :tool"
# The tables `turns` and `calls` are large. Each is summed once into a temporary table, and most
# figures are worked out from those.
_SUBTOTALS = (
    f"CREATE TEMP TABLE steps AS SELECT minute / :step * :step AS start, model, {_SUMS} "
    f"FROM turns {_WHERE} GROUP BY 1, 2",
    "CREATE TEMP TABLE shapes AS SELECT model, tool, shape, outcome, sum(count) AS count, "
    f"sum(observed) AS observed FROM calls {_WHERE_TOOL} GROUP BY 1, 2, 3, 4",
)
# A row can have re-asks and no turn: a reply of words was doubted, and the re-ask brought no call.
_ANY_TURN = "HAVING sum(turns) > 0"
_TURN_TABLES = {
    "models": f"SELECT model, {_SUMS} FROM steps GROUP BY 1 {_ANY_TURN} ORDER BY 2 DESC",
    "timeline": f"SELECT start, {_SUMS} FROM steps GROUP BY 1 {_ANY_TURN} ORDER BY 1 DESC",
    "periods": "SELECT * FROM steps WHERE turns > 0 ORDER BY start DESC",
}
_OTHER_TABLES = {
    "tools": f"SELECT model, tool, sum(count) AS calls, {_OUTCOMES}, sum(observed) AS observed, "
    "sum(observed * (outcome = 'repaired')) AS would_repair, "
    "sum(observed * (outcome = 'refused')) AS would_refuse "
    "FROM shapes GROUP BY 1, 2 ORDER BY 3 DESC",
    "faults": "SELECT * FROM shapes WHERE outcome != 'clean' ORDER BY count DESC",
    "aliases": "SELECT model, key, likely AS property, sum(count) AS count FROM strays "
    f"{_WHERE_TOOL} AND likely != '' AND key != '(garbled)' GROUP BY 1, 2, 3 "
    f"HAVING sum(count) >= {figures.RECURRING} ORDER BY 4 DESC",
    "events": f"SELECT model, kind, name, sum(count) AS count FROM events {_WHERE} "
    "GROUP BY 1, 2, 3 ORDER BY 4 DESC",
    "evidence": f"SELECT model, sign, remedies, sum(count) AS count FROM evidence {_WHERE} "
    "GROUP BY 1, 2, 3 ORDER BY 4 DESC",
    "stalls": f"SELECT rule, {_sums(StallCounts._fields)} FROM stalls {_WHERE} "
    "GROUP BY 1 ORDER BY 2 DESC",
}
_TOTAL = f"SELECT {_SUMS} FROM steps"
_LATEST = f"SELECT minute FROM turns WHERE turns AND {_OF_MODEL} ORDER BY minute DESC LIMIT 1"
_CAPTURED = f"SELECT shape FROM captures WHERE time >= :start AND {_OF_MODEL} AND tool GLOB :tool"
_CAPTURES = f"""SELECT * FROM captures WHERE time >= :start AND {_OF_MODEL}
    AND id = coalesce(:id, id)
    AND (:request IS NULL OR instr(replay, :request))
    AND (:rule IS NULL OR instr('+' || shape || '+', '+' || :rule || '+'))
    ORDER BY id DESC LIMIT :limit"""
_REQUESTS = f"""SELECT time, story FROM requests WHERE time >= :start AND {_OF_MODEL}
    ORDER BY id DESC LIMIT :limit"""
_REQUESTS_BY_ID = """SELECT time, story FROM (
    SELECT * FROM requests UNION ALL SELECT * FROM rejected
    ) WHERE request_id = :id ORDER BY time DESC, id DESC LIMIT :limit"""


def seconds(span: str) -> int:
    """Convert a span such as `30m` to seconds, or raise `ValueError`."""
    if not (found := re.fullmatch(r"([1-9][0-9]{0,5})([mhdw])", span)):
        raise ValueError("expected a span such as 30m, 24h, 7d or 2w")
    return int(found[1]) * _UNITS[found[2]]


def summary(
    path: Path | None, since: int, period: str | None = None, model: str = "*", tool: str = "*"
) -> dict[str, Json]:
    """Return all the figures for the last `since` seconds. `model` and `tool` are globs."""
    period = period or ("minute" if since <= 3 * 3600 else "hour" if since <= 3 * 86400 else "day")
    end = int(time.time())
    start = _start(end, since)
    values = {"start": start, "step": PERIODS[period], "model": model, "tool": tool}
    with _reading(path) as db:

        def rows(query: str) -> list[dict[str, Json]]:
            return [dict(row) for row in db.execute(query, values)]

        for statement in _SUBTOTALS:
            db.execute(statement, values)
        turns = {name: rows(query) for name, query in _TURN_TABLES.items()}
        tables = {name: rows(query) for name, query in _OTHER_TABLES.items()}
        (total,), latest = rows(_TOTAL), rows(_LATEST)
        captured = [row["shape"] for row in rows(_CAPTURED)]
    tables |= {name: list(map(figures.with_shares, each)) for name, each in turns.items()}
    tables["models"] = figures.with_ranks(tables["models"])
    tables["evidence"] = [r | {"remedies": json.loads(r["remedies"])} for r in tables["evidence"]]
    tables["stalls"] = list(map(figures.with_its_result, tables["stalls"]))
    return {
        "start": start,
        "end": end,
        "period": period,
        "latest": latest[0]["minute"] if latest else None,
        "total": figures.with_shares(total),
        "rules": figures.by_rule(tables["faults"], captured),
        "actions": figures.by_action(tables["events"]),
        "troubles": figures.troubles(tables["events"]),
        **{name: each[:MAX_ROWS] for name, each in tables.items()},
        "truncated": [name for name, each in tables.items() if len(each) > MAX_ROWS],
    }


def captures(
    path: Path | None,
    limit: int,
    only: int | None = None,
    *,
    since: int | None = None,
    model: str = "*",
    rule: str | None = None,
    request: str | None = None,
) -> list[dict[str, Json]]:
    """Return captures, the latest first. If `only` is given, return the capture with that id."""
    start = _start(int(time.time()), since) if since else 0
    values = {"start": start, "model": model, "rule": rule, "id": only, "limit": limit}
    # The id is sought as the text `"request_id": "..."` in the capture's JSON. A string value
    # cannot match by accident, because the quotes inside it are escaped.
    values["request"] = request and json.dumps({"request_id": request})[1:-1]
    with _reading(path) as db:
        rows = [dict(row) for row in db.execute(_CAPTURES, values)]
    return [json.loads(row.pop("replay")) | row for row in rows]


def requests(
    path: Path | None, limit: int, since: int, model: str = "*", only: str | None = None
) -> list[dict[str, Json]]:
    """Return the requests that had a fault or an error, the latest first.

    If `only` is given, return the requests with that id, whatever their time and model. Those
    that had a wrong key are then included.
    """
    values = {"start": _start(int(time.time()), since), "model": model, "id": only, "limit": limit}
    with _reading(path) as db:
        rows = db.execute(_REQUESTS if only is None else _REQUESTS_BY_ID, values).fetchall()
    return [json.loads(row["story"]) | {"time": row["time"]} for row in rows]


def _start(end: int, since: int) -> int:
    return (end - since) // 60 * 60


@contextlib.contextmanager
def _reading(path: Path | None) -> Iterator[sqlite3.Connection]:
    """Open one snapshot of the store. An absent or older store is migrated in a copy in memory."""
    name = f"{path.absolute().as_uri()}?mode=ro" if path and path.exists() else ":memory:"
    with _connected(name) as stored, _connected(":memory:") as copy:
        db = stored
        if version_of(stored) < VERSION:
            stored.backup(copy)
            migrate(copy)
            db = copy
        db.execute("PRAGMA temp_store = MEMORY")  # a container may have no folder to write in
        db.execute("BEGIN")
        yield db


def _connected(name: str) -> contextlib.closing[sqlite3.Connection]:
    db = sqlite3.connect(name, uri=True, timeout=5, isolation_level=None)
    db.row_factory = sqlite3.Row
    return contextlib.closing(db)
