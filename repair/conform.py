"""The descent through the arguments: each value is given the one reading that fits its schema.

Nothing is changed in place. Where a value cannot be made to fit, the site's notes gain a fault.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from repair.coaching import clip, place
from repair.draft import Draft
from repair.refusals import AMBIGUOUS, INVALID_VALUE
from repair.registry import Rule
from repair.rules import tool_specific, types
from repair.schema import limits
from repair.schema.describe import describe
from repair.schema.shape import Shape
from repair.site import NO, Candidate, Descent, Object, ObjectStep, Site
from repair.values import Json, count_values, kind_of, same


def every_object(draft: Draft, steps: Sequence[ObjectStep]) -> Draft:
    values = sum(map(count_values, draft.objects))
    draft.schema.check_affordable(values)
    descent = Descent(steps, limits.BRANCH_TRIALS + limits.BRANCH_TRIALS_PER_VALUE * values)
    root = Site(draft, descent, draft.notes, draft.schema.root)
    return replace(draft, objects=tuple(conform(each, root) for each in draft.objects))


def conform(value: Json, site: Site) -> Json:
    shape = site.shape
    if isinstance(value, str):
        value = tool_specific.repair_field(value, site)
    if not isinstance(value, dict | list) and shape.accepts(value):
        return value
    if shape.branches:
        return _union(value, site)
    if not isinstance(value, dict | list) or kind_of(value) not in shape.kinds:
        return _retype(value, site)
    faults = site.notes.fault_count
    value = _object(value, site) if isinstance(value, dict) else _array(value, site)
    if site.notes.fault_count == faults and not shape.accepts(value):  # step 8
        site.notes.fault(INVALID_VALUE, site.path, partial(_complain, value, site))
    return value


def each_member(value: Object, site: Site) -> Object:
    return {
        key: conform(item, site.child(key, shape)) if (shape := site.shape.member(key)) else item
        for key, item in value.items()
    }


def _object(value: Object, site: Site) -> Object:
    for step in site.descent.object_steps:
        value = step(value, site)
    return value


def _array(value: list[Json], site: Site) -> list[Json]:
    items = [conform(item, site.child(at, site.shape.item(at))) for at, item in enumerate(value)]
    if types.splits_a_row(value, items, site):
        _refuse(AMBIGUOUS, value, site)
    return items


def _retype(value: Json, site: Site) -> Json:
    """Step 5: try each rule's reading of a value of the wrong type, and keep the one that fits.

    No rule is tried on the arguments as a whole, since those are always an object.
    """
    attempts = []
    for rule in site.draft.posture.rules_of(types.READINGS) if site.path else ():
        reading = rule.apply(value, site)
        if reading is not NO and (attempt := _try_reading(rule, value, reading, site)):
            attempts.append(attempt)
    return _choose(attempts, value, site)


def _try_reading(rule: Rule, value: Json, reading: Json, site: Site) -> Candidate | None:
    """Conform one rule's `reading` of `value`, and return it with its notes.

    Returns None if it does not fit. A list or object that the model itself wrote is returned even
    with faults, since those tell the model what to correct.
    """
    trial = site.trial(site.shape)
    trial.notes.hint(rule, site.path)
    if rule is types.item_to_list:
        wrapping = site.descent.being_wrapped
        if id(value) in wrapping:
            return None  # a lone item is not a list of lists
        wrapping.add(id(value))
        reading = conform(reading, trial)
        wrapping.remove(id(value))
    elif rule is types.list_to_item:
        reading = conform(reading, trial)
    elif isinstance(reading, dict | list):  # the model wrote this structure, faults and all
        return conform(reading, trial), trial.notes
    elif not site.shape.accepts(reading):
        return None
    return None if trial.notes.fault_count else (reading, trial.notes)


def _union(value: Json, site: Site) -> Json:
    branches = site.shape.branches
    site.descent.spend(sum(len(branch.nodes) for branch in branches))
    if fitting := [branch for branch in branches if branch.accepts(value)]:
        # Valid as sent: it changes only if every branch that it fits says the same.
        attempts = [_try_branch(value, branch, site) for branch in fitting]
        reading, notes = attempts[0]
        if all(bool(n.problems) == bool(notes.problems) and same(r, reading) for r, n in attempts):
            site.notes.absorb(notes)
            return reading
        return value
    attempts = [_try_branch(value, branch, site) for branch in branches]
    if kind_of(value) in site.shape.kinds:
        # A value of an allowed kind that is out of range is not repaired by converting it to
        # another kind.
        attempts = [a for a in attempts if kind_of(a[0]) == kind_of(value) or _unquotes(a)]
    return _choose(attempts, value, site)


def _try_branch(value: Json, branch: Shape, site: Site) -> Candidate:
    known = site.descent.attempts
    if (id(value), branch) in known:
        return known[id(value), branch][1]
    trial = site.trial(branch)
    attempt = conform(value, trial), trial.notes
    if isinstance(value, dict | list):
        known[id(value), branch] = value, attempt  # held, so that its id is not used again
    return attempt


def _choose(attempts: list[Candidate], value: Json, site: Site) -> Json:
    """The reading that fits, if there is exactly one. Otherwise note a fault, and return
    `value`.

    If some readings failed only further down, the faults noted are those of the one with fewest.
    """
    fits = [(reading, notes) for reading, notes in attempts if not notes.fault_count]
    if plain := [fit for fit in fits if not _wraps_one_of(fit[0], fits)]:
        reading, notes = plain[0]
        if all(same(other, reading) for other, _ in plain[1:]):
            site.notes.absorb(notes)
            return reading
    deeper = [n for _, n in attempts if n.problems and len(n.problems[0].path) > len(site.path)]
    if deeper and not fits:
        site.notes.absorb(min(deeper, key=lambda notes: notes.fault_count))
    else:
        _refuse(AMBIGUOUS if fits else INVALID_VALUE, value, site)
    return value


def _wraps_one_of(reading: Json, attempts: list[Candidate]) -> bool:
    """Whether `reading` is only another attempt's reading in a list. Of 5 and [5], 5 is
    preferred."""
    lone = isinstance(reading, list) and len(reading) == 1
    return lone and any(same(reading[0], other) for other, _ in attempts)


def _unquotes(attempt: Candidate) -> bool:
    """Whether a string became the number, literal or container that it spells."""
    changes = attempt[1].changes
    return bool(changes) and changes[0].rule in types.UNQUOTING


def _refuse(reason: Rule, value: Json, site: Site) -> None:
    def words() -> str:
        came = clip(site.draft.sources.dump(value))
        return f"{place(site.path)} must be {describe(site.shape)}, but was {came}"

    site.notes.fault(reason, site.path, words)


def _complain(value: Json, site: Site) -> str:
    """The fault's text for a list or object that is invalid although each value in it is valid."""
    complaints = "; ".join(map(_shorten, site.shape.complaints(value)))
    why = complaints or "it does not meet the schema's other conditions"
    return f"{place(site.path)} must be {describe(site.shape)}: {why}"


def _shorten(complaint: str) -> str:
    """Cut the middle out of a validator's message, which quotes the whole value before the
    reason."""
    return complaint if len(complaint) <= 160 else f"{complaint[:60]}...{complaint[-90:]}"
