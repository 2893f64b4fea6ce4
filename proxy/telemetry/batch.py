"""What has been counted since the last write to the store."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

MAX_CAPTURES = 300
EventKind = Literal["client", "server", "request", "reply", "last-resort"]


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
    captures: deque[Capture] = field(default_factory=lambda: deque(maxlen=MAX_CAPTURES))

    def __bool__(self) -> bool:
        return bool(self.turns or self.calls or self.events or self.stalls or self.captures)
