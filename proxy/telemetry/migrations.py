"""The store's format, and how each older one becomes it."""

import json
import sqlite3
from collections.abc import Callable

from proxy.model import Json


def _complete_captures(db: sqlite3.Connection) -> None:
    """Give the captures that versions 1 and 2 wrote the fields that were added later."""
    origin = dict.fromkeys(("request_id", "response_id", "client", "key_name", "version"), "")
    rows = db.execute("SELECT id, tool, outcome, replay FROM captures").fetchall()
    for id, tool, outcome, text in rows:
        replay = origin | {"profile": None} | json.loads(text)
        if "delivered" not in replay:
            replay |= _added_in_version_2(tool, outcome, replay)
        db.execute("UPDATE captures SET replay = ? WHERE id = ?", (json.dumps(replay), id))


def _added_in_version_2(tool: str, outcome: str, replay: dict[str, Json]) -> dict[str, Json]:
    """Version 1 had one field, `after`, for both the coaching and the delivered arguments."""
    added = {"hints": [], "reasks": 0, "last_resort": None, "observed": False}
    if outcome == "refused":
        return added | {"delivered": [], "coaching": replay["after"]}
    name = replay["tools"][0].get("name", tool)  # `tool` may be "(garbled)"
    return added | {"delivered": [{"name": name, "arguments": replay["after"]}], "coaching": ""}


def _complete_requests(db: sqlite3.Connection) -> None:
    """Give the requests that version 3 wrote the later fields. Only `would_be` can be inferred."""
    for id, text in db.execute("SELECT id, story FROM requests").fetchall():
        story = json.loads(text)
        seen = {step["outcome"] for step in story["steps"] if story["outcome"] == "observed"}
        would_be = next((each for each in ("refused", "repaired") if each in seen), None)
        story |= {"steps_left_out": 0, "reask_results": [], "last_resort": None}
        story |= {"would_be": would_be}
        db.execute("UPDATE requests SET story = ? WHERE id = ?", (json.dumps(story), id))


# Entry n takes a store from version n to n + 1, by statements and functions that run in order.
# An entry must never change once it has been released.
MIGRATIONS: tuple[tuple[str | Callable[[sqlite3.Connection], None], ...], ...] = (
    (
        """CREATE TABLE calls (minute INTEGER, model TEXT, tool TEXT, shape TEXT, outcome TEXT,
           count INTEGER, PRIMARY KEY (minute, model, tool, shape, outcome)) WITHOUT ROWID""",
        """CREATE TABLE turns (minute INTEGER, model TEXT, turns INTEGER, ok_direct INTEGER,
           ok_proxied INTEGER, reasks INTEGER, reask_tokens INTEGER,
           PRIMARY KEY (minute, model)) WITHOUT ROWID""",
        """CREATE TABLE strays (minute INTEGER, model TEXT, tool TEXT, key TEXT, likely TEXT,
           count INTEGER, PRIMARY KEY (minute, model, tool, key, likely)) WITHOUT ROWID""",
        """CREATE TABLE captures (id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, model TEXT,
           tool TEXT, outcome TEXT, shape TEXT, replay TEXT)""",
    ),
    (
        "ALTER TABLE calls ADD COLUMN observed INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE turns ADD COLUMN ok_reasked INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE turns ADD COLUMN would_repair INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE turns ADD COLUMN would_refuse INTEGER NOT NULL DEFAULT 0",
        # Version 1 counted only the calls that a re-ask saved. A turn seldom has more than one
        # such call, so their number is a good estimate of the turns.
        """UPDATE turns SET ok_reasked = min(reasks, ok_proxied - ok_direct, (
           SELECT coalesce(sum(count), 0) FROM calls WHERE calls.minute = turns.minute
           AND calls.model = turns.model AND outcome = 'reasked')) WHERE reasks > 0""",
        """CREATE TABLE events (minute INTEGER, model TEXT, kind TEXT, name TEXT, count INTEGER,
           PRIMARY KEY (minute, model, kind, name)) WITHOUT ROWID""",
    ),
    (
        """CREATE TABLE stalls (minute INTEGER, model TEXT, rule TEXT, seen INTEGER,
           observed INTEGER, saved INTEGER, stopped INTEGER, spared_tokens INTEGER,
           PRIMARY KEY (minute, model, rule)) WITHOUT ROWID""",
        """CREATE TABLE evidence (minute INTEGER, model TEXT, sign TEXT, remedies TEXT,
           count INTEGER, PRIMARY KEY (minute, model, sign, remedies)) WITHOUT ROWID""",
        """CREATE TABLE requests (id INTEGER PRIMARY KEY, time REAL, request_id TEXT, model TEXT,
           story TEXT)""",
        "ALTER TABLE turns ADD COLUMN let_through INTEGER NOT NULL DEFAULT 0",
    ),
    (
        _complete_captures,
        _complete_requests,
        """CREATE TABLE rejected (id INTEGER PRIMARY KEY, time REAL, request_id TEXT, model TEXT,
           story TEXT)""",
    ),
)
VERSION = len(MIGRATIONS)


def version_of(db: sqlite3.Connection) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise sqlite3.DatabaseError(f"it has version {version}, from a newer toolmend")
    return version


def migrate(db: sqlite3.Connection) -> None:
    """Bring the store to the current version, in one transaction.

    The version is read while the lock is held, because another worker may have migrated it first.
    """
    with db:
        db.execute("BEGIN IMMEDIATE")
        for migration in MIGRATIONS[version_of(db) :]:
            for step in migration:
                try:
                    if callable(step):
                        step(db)
                    else:
                        db.execute(step)
                except (ValueError, LookupError, TypeError) as error:
                    raise sqlite3.DatabaseError("a row is damaged") from error
        db.execute(f"PRAGMA user_version = {VERSION}")
