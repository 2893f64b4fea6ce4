"""Step 3: keys that are nested one level too deep, or not deep enough.

The schema alone decides where a key belongs. Both rules act only if the misplaced keys are what
makes an object invalid.
"""

from collections import Counter
from collections.abc import Set
from dataclasses import dataclass

from repair.names import is_known
from repair.registry import Example, Rule
from repair.rules.rename import meanings
from repair.rules.types import string_to_container
from repair.schema.shape import Shape
from repair.site import NO, Object, Rewrite, Rewrites, Site
from repair.values import Json, Path, same

# Each leftover key is tried against each possible home.
_MAX_FLATTENED = 64

MOVES = Rewrites("depth")


@MOVES.rule(
    "flattened-keys",
    "moved keys down into the object that lacked them",
    Example(
        'edit {"path": "a", "old": "x", "new": "y"}',
        'edit {"path":"a","edits":[{"old":"x","new":"y"}]}',
    ),
)
def flattened_keys(value: Object, site: Site) -> Rewrite | None:
    """All the unknown keys together fill one absent required object, or one item of an absent
    required list. No other object could hold one of them, and no optional key of the parent
    could also belong in that object."""
    shape = site.shape
    leftover = shape.leftover(value)
    if not 0 < len(leftover) <= _MAX_FLATTENED or not (missing := shape.missing(value)):
        return None
    homes = [key for key in shape.nests if _could_take(key, leftover, value, shape)]
    if len(homes) != 1 or homes[0] not in missing:
        return None
    home, inner = homes[0], shape.nests[homes[0]]
    moved = {key: value[key] for key in leftover}
    could_move = {key for key in value if key not in shape.required and _knows(inner, key)}
    if could_move != moved.keys():
        return None
    # The new member takes the place of the first key that moves.
    result = {home if key in moved else key: item for key, item in value.items()}
    result[home] = [moved] if shape.properties[home].is_list else moved
    return Rewrite(result, [(home,)])


@MOVES.rule(
    "sunk-key",
    "moved a key up out of the items",
    Example(
        'edit {"edits": [{"old": "x", "new": "y", "path": "a"}]}',
        'edit {"edits":[{"old":"x","new":"y"}],"path":"a"}',
    ),
)
def sunk_key(value: Object, site: Site) -> Rewrite | None:
    """The key is unknown in the items, declared on their parent, and has one value wherever it
    stands. An optional key that the parent lacks must be in every item, since moving it up makes
    it apply to them all."""
    if site.shape.nests.keys().isdisjoint(value):
        return None
    missing = site.shape.required.keys() - value.keys()
    found = (_nest(key, value[key], missing, site) for key in value if key in site.shape.nests)
    nests = [nest for nest in found if nest]
    if not any(nest.closed or not missing.isdisjoint(nest.sunk.values()) for nest in nests):
        # The misplaced keys do not make the object invalid, so they stay.
        return None
    settled = missing | value.keys()
    if any(nest.would_empty_an_item or not nest.partial_names <= settled for nest in nests):
        return None
    given = [pair for nest in nests for pair in nest.sunk_values]
    raised = {name: value.get(name, each) for name, each in given}
    if not all(same(each, raised[name]) for name, each in given):
        return None
    result = value | {nest.key: nest.without_sunk() for nest in nests} | raised
    helpers = [helper for nest in nests for helper in nest.helpers]
    return Rewrite(result, [(name,) for name in raised], helpers)


@dataclass(frozen=True, slots=True)
class _Nest:
    """The object or list of objects under `key`, some of whose keys belong to its parent.

    `sunk` maps each such key to the parent's property. `helpers` are the other rules, such as a
    rename, that were needed to recognise them.
    """

    key: str
    held: Object | list[Object]
    closed: bool
    sunk: dict[str, str]
    helpers: list[tuple[Rule, Path]]

    @property
    def items(self) -> list[Object]:
        return self.held if isinstance(self.held, list) else [self.held]

    @property
    def sunk_values(self) -> list[tuple[str, Json]]:
        return [(self.sunk[k], v) for item in self.items for k, v in item.items() if k in self.sunk]

    @property
    def partial_names(self) -> set[str]:
        """The parent's properties that only some of the items give."""
        counts = Counter(name for name, _ in self.sunk_values)
        return {name for name, count in counts.items() if count < len(self.items)}

    @property
    def would_empty_an_item(self) -> bool:
        return any(item.keys() <= self.sunk.keys() for item in self.items)

    def without_sunk(self) -> Json:
        items = [{k: v for k, v in item.items() if k not in self.sunk} for item in self.items]
        return items if isinstance(self.held, list) else items[0]


def _nest(key: str, value: Json, missing: Set[str], site: Site) -> _Nest | None:
    held, helpers = _unstringified(value, site.child(key, site.shape.properties[key]))
    items = held if isinstance(held, list) else [held]
    if not all(isinstance(item, dict) for item in items):
        return None
    inner, sunk = site.shape.nests[key], {}
    for unknown in dict.fromkeys(name for item in items for name in inner.leftover(item)):
        if _knows(inner, unknown):
            continue
        if unknown in site.shape.properties:
            sunk[unknown] = unknown
        elif len(meant := meanings(unknown, missing, site)) == 1:
            sunk[unknown], rule = meant.popitem()
            helpers.append((rule, (sunk[unknown],)))
    if not sunk:
        return None
    rejects = site.draft.posture.unknown_keys == "reject"
    closed = rejects or all(each.closed for each in inner.branches or [inner])
    return _Nest(key, held, closed, sunk, helpers)


def _unstringified(value: Json, site: Site) -> tuple[Json, list[tuple[Rule, Path]]]:
    """`value`, parsed if it is a stringified list or object, and the rule that this took.

    Step 5 does the same, but too late for the keys inside to move up.
    """
    if isinstance(value, str) and site.draft.posture.allows(string_to_container):
        parsed = NO if site.shape.accepts(value) else string_to_container.apply(value, site)
        if parsed is not NO:
            return parsed, [(string_to_container, site.path[-1:])]
    return value, []


def _could_take(key: str, leftover: list[str], parent: Object, shape: Shape) -> bool:
    """Whether a leftover key could belong in the object under `key`.

    If `key` already holds a list, the answer is no, since its items are taken to be complete.
    """
    there = parent.get(key, {})
    if not isinstance(there, dict):
        return False
    return any(each not in there and _knows(shape.nests[key], each) for each in leftover)


def _knows(shape: Shape, key: str) -> bool:
    return key in shape.declared or is_known(key, shape.declared_folded)
