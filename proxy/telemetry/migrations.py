"""The store's format, and how each older one becomes it."""

import sqlite3

# Entry n takes a store from version n to n + 1. Released entries never change.
MIGRATIONS = (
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
        # Version 1 counted the calls that a re-ask saved, and a turn seldom has more than one.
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
)
VERSION = len(MIGRATIONS)


def version_of(db: sqlite3.Connection) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise sqlite3.DatabaseError(f"it has version {version}, from a newer toolmend")
    return version


def migrate(db: sqlite3.Connection) -> None:
    """All or nothing. The version is read under the lock, since another worker may be first."""
    with db:
        db.execute("BEGIN IMMEDIATE")
        for migration in MIGRATIONS[version_of(db) :]:
            for statement in migration:
                db.execute(statement)
        db.execute(f"PRAGMA user_version = {VERSION}")
