"""One place in a call's arguments, as the steps that apply at every depth see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from repair.draft import Draft
from repair.notes import Notes
from repair.registry import Family, Rule
from repair.schema.limits import OverLimit
from repair.schema.shape import Shape
from repair.values import Json, Path

Object: TypeAlias = dict[str, Json]
ObjectStep: TypeAlias = Callable[[Object, "Site"], Object]
# One reading of a value, and what it took to reach it.
Candidate: TypeAlias = tuple[Json, Notes]
# What a rule returns for a value that it has no reading of. None would be JSON's null.
NO = object()


@dataclass(slots=True)
class Descent:
    """What one descent through the arguments remembers. Values are keyed by their identity."""

    object_steps: Sequence[ObjectStep] = ()
    trials_left: int = 0
    # The result of each value under each union branch. Without this cache, nested unions would take
    # time exponential in their depth.
    attempts: dict[tuple[int, Shape], tuple[Json, Candidate]] = field(default_factory=dict)
    being_wrapped: set[int] = field(default_factory=set)

    def spend(self, trials: int) -> None:
        self.trials_left -= trials
        if self.trials_left < 0:
            raise OverLimit


@dataclass(slots=True)
class Site:
    """One value's place in the arguments. `shape` is the schema that applies to the value, and
    `parent` the one that applies to the object or list around it."""

    draft: Draft
    descent: Descent
    notes: Notes
    shape: Shape
    path: Path = ()
    parent: Shape | None = None

    def child(self, key: str | int, shape: Shape) -> "Site":
        return Site(self.draft, self.descent, self.notes, shape, (*self.path, key), self.shape)

    def trial(self, shape: Shape) -> "Site":
        """The same place with notes of its own, for a reading that may be discarded."""
        return Site(self.draft, self.descent, Notes(), shape, self.path, self.parent)


@dataclass(frozen=True, slots=True)
class Rewrite:
    """An object after a rule, and the paths within it that changed.

    `helpers` are other rules that the edit needed, each with its path.
    """

    value: Object
    paths: Sequence[Path]
    helpers: Sequence[tuple[Rule, Path]] = ()


class Rewrites(Family[Callable[[Object, Site], Rewrite | None]]):
    """Rules that edit an object. The family is itself a step, which applies each in turn."""

    def __call__(self, value: Object, site: Site) -> Object:
        for rule in site.draft.posture.rules_of(self):
            if edit := rule.apply(value, site):
                value = edit.value
                for used, path in (*edit.helpers, *((rule, path) for path in edit.paths)):
                    site.notes.hint(used, (*site.path, *path))
        return value
