"""Writing the SQLite store. Counts are added to their minute's row, so processes can share it."""

import logging
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from proxy.telemetry.batch import (
    COLUMNS,
    MAX_CAPTURES,
    MAX_REJECTED,
    MAX_REQUESTS,
    Batch,
    StoredRequest,
    Table,
)
from proxy.telemetry.migrations import migrate, version_of

log = logging.getLogger("toolmend")

MAX_ROWS = 200_000  # in each table of counts
LOCK_SECONDS = 5  # how long one attempt waits for another writer
_PRUNE_SECONDS = 60
# When there are too many captures, the oldest of the commonest kind are deleted first. A frequent
# fault therefore cannot push out the only example of a rare one.
_EVICT = f"""DELETE FROM captures WHERE id IN (SELECT id FROM (
    SELECT id, row_number() OVER (PARTITION BY shape, outcome, model ORDER BY id DESC) AS place
    FROM captures) ORDER BY place, id DESC LIMIT -1 OFFSET {MAX_CAPTURES})"""


class Store:
    """Only one thread may use this. It warns at its first failure, and retries with each batch."""

    def __init__(self, path: Path, retention_days: int) -> None:
        self._path, self._retention = path, retention_days * 86400
        self._db: sqlite3.Connection | None = None
        self._warned = False
        self._pruned = 0.0
        self._write_error: str | None = None

    def write(self, batch: Batch) -> bool:
        """Write the whole batch or none of it, and return whether it was written."""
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
        """Return why the latest write failed or why the next one would, or None if all is well."""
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
        if not self._path.exists():  # the store is new, or somebody deleted it while we ran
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
        for table in ("captures", "requests", "rejected"):
            db.execute(f"DELETE FROM {table} WHERE time < ?", (oldest,))
        for table in COLUMNS:
            overflow = f"SELECT minute FROM {table} ORDER BY minute DESC LIMIT 1 OFFSET {MAX_ROWS}"
            db.execute(f"DELETE FROM {table} WHERE minute < ? OR minute <= ({overflow})", (oldest,))


def _prepare(db: sqlite3.Connection) -> None:
    version_of(db)  # raises for a store of a newer toolmend, before anything in it is changed
    _use_wal(db)
    db.execute("PRAGMA synchronous = NORMAL")
    db.execute("PRAGMA cache_size = -256")  # KiB: a writer touches only the newest pages
    migrate(db)


def _use_wal(db: sqlite3.Connection) -> None:
    """Switch to write-ahead logging, and retry while the store is locked.

    SQLite ignores the busy timeout for this statement, and on a new store all workers run it at the
    same moment.
    """
    for wait in (0.05, 0.2, 1, 0):
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not wait or "locked" not in str(error):
                raise
            time.sleep(wait)


def _insert(db: sqlite3.Connection, batch: Batch) -> None:
    rows: defaultdict[Table, list[Sequence[object]]] = defaultdict(list)
    for (table, minute, model, key, sums), times in batch.counts.items():
        rows[table].append((minute, model, *key, *(times * each for each in sums)))
    for table, additions in rows.items():
        _add(db, table, additions)
    _append(db, "requests", batch.requests, MAX_REQUESTS)
    _append(db, "rejected", batch.rejected, MAX_REJECTED)
    if batch.captures:
        db.executemany("INSERT INTO captures VALUES (NULL, ?, ?, ?, ?, ?, ?)", batch.captures)
        db.execute(_EVICT)


def _append(db: sqlite3.Connection, table: str, rows: Sequence[StoredRequest], most: int) -> None:
    """Add requests to a table, and delete all but the latest `most`."""
    if rows:
        db.executemany(f"INSERT INTO {table} VALUES (NULL, ?, ?, ?, ?)", rows)
        db.execute(f"DELETE FROM {table} WHERE id <= last_insert_rowid() - {most}")


def _add(db: sqlite3.Connection, table: Table, rows: Iterable[Sequence[object]]) -> None:
    own_key, sums = COLUMNS[table]
    key = ("minute", "model", *own_key)
    columns = (*key, *sums)
    additions = ", ".join(f"{column} = {column} + excluded.{column}" for column in sums)
    db.executemany(
        f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))}) "
        # SQLite before 3.35 needs the conflict's columns spelt out.
        f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {additions}",
        rows,
    )
