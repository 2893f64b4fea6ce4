"""What has been counted since the last write to the store."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

MAX_CAPTURES = 300
MAX_REQUESTS = 10_000
MAX_REJECTED = 1000
MAX_WAITING_ROWS = 20_000  # rows of counts that are kept while the store cannot be written
Table = Literal["turns", "calls", "strays", "events", "stalls", "evidence"]
EventKind = Literal[
    "client", "server", "request", "reply", "last-resort", "error", "relayed", "dropped"
]


class TurnCounts(NamedTuple):
    """What one turn adds to each sum. `ok_proxied` means that the client got valid calls."""

    turns: int = 0
    ok_direct: int = 0
    ok_proxied: int = 0
    ok_reasked: int = 0
    would_repair: int = 0
    would_refuse: int = 0
    reasks: int = 0
    reask_tokens: int = 0
    let_through: int = 0


class StallCounts(NamedTuple):
    """What one stall adds to each sum."""

    seen: int = 1
    observed: int = 0
    saved: int = 0
    stopped: int = 0
    spared_tokens: int = 0


# For each table of counts: the columns of its key after the minute and the model, and its sums.
COLUMNS: dict[Table, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "turns": ((), TurnCounts._fields),
    "calls": (("tool", "shape", "outcome"), ("count", "observed")),
    "strays": (("tool", "key", "likely"), ("count",)),
    "events": (("kind", "name"), ("count",)),
    "stalls": (("rule",), StallCounts._fields),
    "evidence": (("sign", "remedies"), ("count",)),
}


class Addition(NamedTuple):
    """Numbers to add to one row of a table. `key` and `sums` follow the table's `COLUMNS`."""

    table: Table
    minute: int
    model: str
    key: tuple[str, ...] = ()
    sums: tuple[int, ...] = (1,)


class Capture(NamedTuple):
    time: float
    model: str
    tool: str
    outcome: str
    shape: str
    replay: str


class StoredRequest(NamedTuple):
    time: float
    request_id: str
    model: str
    story: str


@dataclass(slots=True)
class Batch:
    """`counts` says how many times each addition is due.

    Requests with a wrong key are kept apart in `rejected`. Anybody can send those, so they must
    not push the real ones out.
    """

    counts: Counter[Addition] = field(default_factory=Counter)
    requests: deque[StoredRequest] = field(default_factory=lambda: deque(maxlen=MAX_REQUESTS))
    rejected: deque[StoredRequest] = field(default_factory=lambda: deque(maxlen=MAX_REJECTED))
    captures: deque[Capture] = field(default_factory=lambda: deque(maxlen=MAX_CAPTURES))

    def __bool__(self) -> bool:
        return any((self.counts, self.requests, self.rejected, self.captures))

    def add_event(self, minute: int, model: str, kind: EventKind, name: str, n: int = 1) -> None:
        self.counts[Addition("events", minute, model, (kind, name))] += n

    def turn_count(self) -> int:
        return sum(row.sums[0] * n for row, n in self.counts.items() if row.table == "turns")

    def followed_by(self, later: "Batch") -> tuple["Batch", int]:
        """Join two batches, and return the result with the number of turns that were dropped.

        The oldest minutes are dropped if there would be more than `MAX_WAITING_ROWS` rows.
        """
        both = Batch()
        for part in (self, later):
            both.counts.update(part.counts)
            both.requests += part.requests
            both.rejected += part.rejected
            both.captures += part.captures
        if len(both.counts) <= MAX_WAITING_ROWS:
            return both, 0
        before = both.turn_count()
        last_to_go = sorted(row.minute for row in both.counts)[-MAX_WAITING_ROWS - 1]
        for row in list(both.counts):
            # The count of turns that were dropped earlier stays, or their loss would go unseen.
            if row.minute <= last_to_go and row.key != ("dropped", ""):
                del both.counts[row]
        return both, before - both.turn_count()
