"""What the steps write down while they work on one call."""

from dataclasses import dataclass, field

from repair.catalog import REPAIRS
from repair.outcome import Fault, Hint, Stray
from repair.values import Path, show_path

# A long array can have a fault in every item. Past this many, only a new rule is still listed.
_MAX_LISTED = 32


@dataclass(slots=True)
class Notes:
    hints: list[Hint] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    strays: dict[Stray, None] = field(default_factory=dict)
    fault_count: int = 0
    _rules: set[str] = field(default_factory=set)

    @property
    def full(self) -> bool:
        return len(self.faults) >= _MAX_LISTED

    def hint(self, rule: str, path: Path = (), detail: str = "") -> None:
        if self._lists(rule):
            self.hints.append(Hint(rule, show_path(path), detail or REPAIRS[rule]))

    def fault(self, reason: str, path: Path, text: str) -> None:
        self.fault_count += 1
        if not self.full:
            self.faults.append(Fault(reason, path, text))

    def stray(self, key: str, likely: str) -> None:
        if len(self.strays) < _MAX_LISTED:
            self.strays[key, likely] = None

    def absorb(self, other: "Notes") -> None:
        self.hints += [hint for hint in other.hints if self._lists(hint.rule)]
        self.faults += other.faults[: _MAX_LISTED - len(self.faults)]
        self.fault_count += other.fault_count
        for stray in other.strays:
            self.stray(*stray)

    def _lists(self, rule: str) -> bool:
        new = rule not in self._rules
        self._rules.add(rule)
        return new or len(self.hints) < _MAX_LISTED
