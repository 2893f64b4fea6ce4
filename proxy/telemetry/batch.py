"""What has been counted since the last write to the store."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

MAX_CAPTURES = 300
MAX_REQUESTS = 10_000
MAX_WAITING_ROWS = 20_000  # of counts, while the store cannot be written
EventKind = Literal[
    "client", "server", "request", "reply", "last-resort", "error", "relayed", "dropped"
]


class TurnCounts(NamedTuple):
    """What one reply adds to each sum. `ok_proxied` is about what the client really got."""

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
    seen: int = 1
    observed: int = 0
    saved: int = 0
    stopped: int = 0
    spared_tokens: int = 0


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
    """Each key starts with the minute and the model."""

    turns: Counter[tuple[int, str, TurnCounts]] = field(default_factory=Counter)
    # The tool, the shape, the outcome, and whether the call was only observed.
    calls: Counter[tuple[int, str, str, str, str, bool]] = field(default_factory=Counter)
    # The tool, an unknown key, and the property that it likely stood for.
    strays: Counter[tuple[int, str, str, str, str]] = field(default_factory=Counter)
    events: Counter[tuple[int, str, EventKind, str]] = field(default_factory=Counter)
    stalls: Counter[tuple[int, str, str, StallCounts]] = field(default_factory=Counter)
    # A sign that advice goes by, and the settings that would have mended its turn.
    evidence: Counter[tuple[int, str, str, str]] = field(default_factory=Counter)
    requests: deque[StoredRequest] = field(default_factory=lambda: deque(maxlen=MAX_REQUESTS))
    captures: deque[Capture] = field(default_factory=lambda: deque(maxlen=MAX_CAPTURES))

    def __bool__(self) -> bool:
        return any((*self._counts(), self.requests, self.captures))

    def turn_count(self) -> int:
        return sum(counts.turns * times for (*_, counts), times in self.turns.items())

    def followed_by(self, later: "Batch") -> tuple["Batch", int]:
        """Both as one, within the bound, and how many turns went for that: the oldest minutes'."""
        both = Batch()
        for part in (self, later):
            for sums, more in zip(both._counts(), part._counts(), strict=True):
                sums.update(dict(more))
            both.requests += part.requests
            both.captures += part.captures
        minutes = sorted(key[0] for sums in both._counts() for key in sums)
        if len(minutes) <= MAX_WAITING_ROWS:
            return both, 0
        before, last_to_go = both.turn_count(), minutes[-MAX_WAITING_ROWS - 1]
        for sums in both._counts():
            # The count of what went before must not go too.
            for key in [key for key in sums if key[0] <= last_to_go and key[2] != "dropped"]:
                del sums[key]
        return both, before - both.turn_count()

    def _counts(self) -> tuple[Counter[Any], ...]:
        return self.turns, self.calls, self.strays, self.events, self.stalls, self.evidence
