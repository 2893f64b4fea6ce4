"""Steps 3 to 8, applied at every depth of the arguments. Nothing is changed in place."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from repair.coaching import clip, place
from repair.posture import Posture
from repair.rules import keys, tool_specific, types
from repair.rules.notes import Notes
from repair.rules.rename import rename
from repair.schema.describe import describe
from repair.schema.shape import Shape
from repair.values import Json, Path, Sources, kind_of, same

Attempt = tuple[Json, Notes]


@dataclass
class Conformer:
    posture: Posture
    sources: Sources
    field_rules: Mapping[str, str]
    # Without this, nested unions would take time exponential in their depth.
    _attempts: dict[tuple[int, int], tuple[Json, Attempt]] = field(default_factory=dict)
    _wrapped: dict[int, Json] = field(default_factory=dict)

    def conform(self, value: Json, shape: Shape, path: Path, notes: Notes, file: bool) -> Json:
        """`value` as `shape` wants it. If it cannot be, `notes` gains a fault."""
        if self.field_rules and isinstance(value, str):
            found = tool_specific.apply(value, shape, path, self.field_rules, self.sources)
            if found:
                notes.hint(found[0], path)
                value = found[1]
        if not isinstance(value, dict | list) and shape.accepts(value):
            return value
        if shape.branches:
            return self._union(value, shape, path, notes, file)
        if not isinstance(value, dict | list) or kind_of(value) not in shape.kinds:
            return self._retype(value, shape, path, notes, file)
        faults = notes.fault_count
        mend = self._object if isinstance(value, dict) else self._array
        value = mend(value, shape, path, notes)
        if notes.fault_count == faults and not shape.accepts(value):
            for complaint in shape.complaints(value):
                text = f"{place(path)} must be {describe(shape)}: {_shorten(complaint)}"
                notes.fault("invalid-value", path, text)
        return value

    def _object(self, value: Json, shape: Shape, path: Path, notes: Notes) -> Json:
        if not value.keys() <= shape.properties.keys():
            value = rename(value, shape, path, self.posture, notes)
        may_drop = "drop-placeholder" not in self.posture.disable
        result = {}
        for key, item in value.items():
            if (member := shape.member(key)) is None:
                result[key] = item
            elif (
                types.is_placeholder(item, member)
                and may_drop
                and key in shape.properties
                and key not in shape.required
            ):
                notes.hint("drop-placeholder", (*path, key))
            else:
                file = isinstance(item, dict | list) and types.holds_file(key, shape)
                result[key] = self.conform(item, member, (*path, key), notes, file)
        return keys.settle(result, shape, path, self.posture, notes)

    def _array(self, value: Json, shape: Shape, path: Path, notes: Notes) -> Json:
        items = [
            self.conform(item, shape.item(index), (*path, index), notes, False)
            for index, item in enumerate(value)
        ]
        if types.splits_a_row(value, items, shape, self.sources):
            self._refuse("ambiguous", value, shape, path, notes)
        return items

    def _retype(self, value: Json, shape: Shape, path: Path, notes: Notes, file: bool) -> Json:
        site = types.Site(shape, self.sources, file)
        attempts = []
        # The arguments themselves are always an object.
        for rule, reread in types.RULES_BY_KIND[kind_of(value)].items() if path else ():
            if rule in self.posture.disable or (reading := reread(value, site)) is types.NO:
                continue
            trial = Notes()
            trial.hint(rule, path)
            if rule == "item-to-list":
                if id(value) in self._wrapped:
                    continue  # a lone item is not a list of lists
                self._wrapped[id(value)] = value
                reading = self.conform(reading, shape, path, trial, file)
                del self._wrapped[id(value)]
            elif isinstance(reading, dict | list) or rule == "list-to-item":
                reading = self.conform(reading, shape, path, trial, file)
            elif not shape.accepts(reading):
                continue
            if not trial.fault_count or rule in ("string-to-container", "item-wrapper"):
                attempts.append((reading, trial))
        return self._choose(attempts, value, shape, path, notes)

    def _union(self, value: Json, shape: Shape, path: Path, notes: Notes, file: bool) -> Json:
        if fitting := [branch for branch in shape.branches if branch.accepts(value)]:
            # Valid as sent: it changes only if every branch that it fits says the same.
            attempts = [self._attempt(value, branch, path, file) for branch in fitting]
            reading, trial = attempts[0]
            if all(bool(t.faults) == bool(trial.faults) and same(r, reading) for r, t in attempts):
                notes.absorb(trial)
                return reading
            return value
        attempts = [self._attempt(value, branch, path, file) for branch in shape.branches]
        if kind_of(value) in shape.kinds:
            # The right kind with the wrong value is not mended by making it another kind.
            attempts = [
                a for a in attempts if kind_of(a[0]) == kind_of(value) or _unquotes(value, a)
            ]
        return self._choose(attempts, value, shape, path, notes)

    def _attempt(self, value: Json, shape: Shape, path: Path, file: bool) -> Attempt:
        key = id(value), id(shape)
        if key in self._attempts:
            return self._attempts[key][1]
        trial = Notes()
        attempt = self.conform(value, shape, path, trial, file), trial
        if isinstance(value, dict | list):
            self._attempts[key] = value, attempt
        return attempt

    def _choose(
        self, attempts: list[Attempt], value: Json, shape: Shape, path: Path, notes: Notes
    ) -> Json:
        """Take the one reading that fits, or note the fault of the nearest."""
        fits = [attempt for attempt in attempts if not attempt[1].fault_count]
        if len(fits) > 1:  # 5 and [5] are one reading, and the plainer one is meant
            fits = [a for a in fits if not any(same(a[0], [other]) for other, _ in fits)]
        if fits and (len(fits) == 1 or all(same(reading, fits[0][0]) for reading, _ in fits)):
            notes.absorb(fits[0][1])
            return fits[0][0]
        inner = [t for _, t in attempts if t.faults and len(t.faults[0].path) > len(path)]
        if inner and not fits:
            notes.absorb(min(inner, key=lambda trial: trial.fault_count))
        else:
            self._refuse("ambiguous" if fits else "invalid-value", value, shape, path, notes)
        return value

    def _refuse(self, reason: str, value: Json, shape: Shape, path: Path, notes: Notes) -> None:
        if notes.full:
            notes.fault_count += 1
        else:
            came = clip(self.sources.dump(value))
            notes.fault(reason, path, f"{place(path)} must be {describe(shape)}, but was {came}")


def _unquotes(value: Json, attempt: Attempt) -> bool:
    """Whether a string became the number, literal or container that it spells."""
    hints = attempt[1].hints
    return isinstance(value, str) and bool(hints) and hints[0].rule.startswith("string-to-")


def _shorten(complaint: str) -> str:
    """The validator's message starts with the whole value and ends with the point."""
    return complaint if len(complaint) <= 160 else f"{complaint[:60]}...{complaint[-90:]}"
