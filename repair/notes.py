"""What the steps write down while they work on one call.

Most notes belong to readings that are tried and discarded, so none is put into words until the end.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from repair.outcome import Fault, Hint, Stray
from repair.registry import Rule
from repair.values import Path, show_path

# A long array can have a fault in every item. Past this many, only a new rule is still listed.
_MAX_LISTED = 32


class Change(NamedTuple):
    rule: Rule
    path: Path
    detail: str

    def as_hint(self) -> Hint:
        return Hint(self.rule.id, show_path(self.path), self.detail or self.rule.detail, self.path)


class Problem(NamedTuple):
    reason: Rule
    path: Path
    words: Callable[[], str]

    def as_fault(self) -> Fault:
        return Fault(self.reason.id, self.path, self.words())


@dataclass(slots=True)
class Notes:
    changes: list[Change] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    strays: dict[Stray, None] = field(default_factory=dict)
    fault_count: int = 0
    _rules: set[Rule] = field(default_factory=set)

    @property
    def lists_every_fault(self) -> bool:
        return self.fault_count == len(self.problems)

    @property
    def has_room_for_strays(self) -> bool:
        return len(self.strays) < _MAX_LISTED

    def hint(self, rule: Rule, path: Path = (), detail: str = "") -> None:
        if len(self.changes) < _MAX_LISTED or rule not in self._rules:
            self.changes.append(Change(rule, path, detail))
            self._rules.add(rule)

    def hint_once(self, rule: Rule) -> None:
        if rule not in self._rules:
            self.hint(rule)

    def fault(self, reason: Rule, path: Path, words: Callable[[], str]) -> None:
        self.fault_count += 1
        if len(self.problems) < _MAX_LISTED:
            self.problems.append(Problem(reason, path, words))

    def stray(self, key: str, likely: str) -> None:
        if self.has_room_for_strays:
            self.strays[key, likely] = None

    def absorb(self, other: "Notes") -> None:
        room = max(_MAX_LISTED - len(self.changes), 0)
        self.changes += other.changes[:room]
        self._rules.update(change.rule for change in other.changes[:room])
        for change in other.changes[room:]:
            self.hint(*change)
        self.problems += other.problems[: _MAX_LISTED - len(self.problems)]
        self.fault_count += other.fault_count
        for stray in other.strays:
            self.stray(*stray)
