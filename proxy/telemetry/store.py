"""Writing the SQLite store. Counts are added to their minute's row, so processes can share it."""

import logging
import os
import sqlite3
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from proxy.telemetry.batch import MAX_CAPTURES, MAX_REQUESTS, Batch, StallCounts, TurnCounts
from proxy.telemetry.migrations import migrate, version_of

log = logging.getLogger("toolmend")

MAX_ROWS = 200_000  # in each table of counts
LOCK_SECONDS = 5  # that one try waits for another writer
_PRUNE_SECONDS = 60
# Each table of counts: its key after the minute and the model, and its sums.
_TABLES = {
    "turns": ((), TurnCounts._fields),
    "calls": (("tool", "shape", "outcome"), ("count", "observed")),
    "strays": (("tool", "key", "likely"), ("count",)),
    "events": (("kind", "name"), ("count",)),
    "stalls": (("rule",), StallCounts._fields),
    "evidence": (("sign", "remedies"), ("count",)),
}
# The oldest of the commonest kind go first, so that a flood of one fault hides no other.
_EVICT = f"""DELETE FROM captures WHERE id IN (SELECT id FROM (
    SELECT id, row_number() OVER (PARTITION BY shape, outcome, model ORDER BY id DESC) AS place
    FROM captures) ORDER BY place, id DESC LIMIT -1 OFFSET {MAX_CAPTURES})"""


class Store:
    """Used from one thread. After a failure it warns once, and tries again with each batch."""

    def __init__(self, path: Path, retention_days: int) -> None:
        self._path, self._retention = path, retention_days * 86400
        self._db: sqlite3.Connection | None = None
        self._warned = False
        self._pruned = 0.0
        self._write_error: str | None = None

    def write(self, batch: Batch) -> bool:
        """Whether it was written. Nothing of it is otherwise."""
        try:
            with self._connection() as db:
                db.execute("BEGIN IMMEDIATE")
                _insert(db, batch)
                if time.time() - self._pruned > _PRUNE_SECONDS:
                    self._prune(db)
            self._write_error = None
        except (sqlite3.Error, OSError) as error:
            self._write_error = self._failed(error)
        return self._write_error is None

    def problem(self) -> str | None:
        """Why the latest write failed, or why the next one would."""
        try:
            self._connection()
        except (sqlite3.Error, OSError) as error:
            return self._failed(error)
        return self._write_error

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def _failed(self, error: Exception) -> str:
        if not self._warned:
            text = "telemetry is not being stored in %s: %s. Requests are not affected."
            log.warning(text, self._path, error)
        self._warned = True
        self.close()
        return str(error)

    def _connection(self) -> sqlite3.Connection:
        if not self._path.exists():  # it is new, or was deleted under us
            self.close()
            self._path.parent.mkdir(parents=True, exist_ok=True)
            os.close(os.open(self._path, os.O_CREAT | os.O_WRONLY, 0o600))  # captures are private
        if self._db is None:
            self._db = sqlite3.connect(self._path, timeout=LOCK_SECONDS, isolation_level=None)
            _prepare(self._db)
        return self._db

    def _prune(self, db: sqlite3.Connection) -> None:
        self._pruned = time.time()
        oldest = self._pruned - self._retention
        for table in ("captures", "requests"):
            db.execute(f"DELETE FROM {table} WHERE time < ?", (oldest,))
        for table in _TABLES:
            overflow = f"SELECT minute FROM {table} ORDER BY minute DESC LIMIT 1 OFFSET {MAX_ROWS}"
            db.execute(f"DELETE FROM {table} WHERE minute < ? OR minute <= ({overflow})", (oldest,))


def _prepare(db: sqlite3.Connection) -> None:
    version_of(db)  # a newer store is not touched
    _use_wal(db)
    db.execute("PRAGMA synchronous = NORMAL")
    db.execute("PRAGMA cache_size = -256")  # KiB: a writer touches only the newest pages
    migrate(db)


def _use_wal(db: sqlite3.Connection) -> None:
    """The switch ignores the busy timeout, and workers all make it at once on a new store."""
    for wait in (0.05, 0.2, 1, 0):
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not wait or "locked" not in str(error):
                raise
            time.sleep(wait)


def _insert(db: sqlite3.Connection, batch: Batch) -> None:
    for table, tallies in (("turns", batch.turns.items()), ("stalls", batch.stalls.items())):
        _add(db, table, [(*key, *(n * each for each in sums)) for (*key, sums), n in tallies])
    _add(db, "calls", [(*key, n, n * observed) for (*key, observed), n in batch.calls.items()])
    for table, counts in (("strays", batch.strays), ("evidence", batch.evidence)):
        _add(db, table, [(*key, n) for key, n in counts.items()])
    # A copy, since a request that is being mended on another thread may still add one.
    _add(db, "events", [(*key, n) for key, n in dict(batch.events).items()])
    if batch.requests:
        db.executemany("INSERT INTO requests VALUES (NULL, ?, ?, ?, ?)", batch.requests)
        db.execute(f"DELETE FROM requests WHERE id <= last_insert_rowid() - {MAX_REQUESTS}")
    if batch.captures:
        db.executemany("INSERT INTO captures VALUES (NULL, ?, ?, ?, ?, ?, ?)", batch.captures)
        db.execute(_EVICT)


def _add(db: sqlite3.Connection, table: str, rows: Iterable[Sequence[object]]) -> None:
    own_key, sums = _TABLES[table]
    key = ("minute", "model", *own_key)
    columns = (*key, *sums)
    additions = ", ".join(f"{column} = {column} + excluded.{column}" for column in sums)
    db.executemany(
        f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))}) "
        # SQLite before 3.35 needs the conflict's columns spelt out.
        f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {additions}",
        rows,
    )
