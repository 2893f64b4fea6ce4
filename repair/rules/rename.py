"""Step 3: an unknown key that can only mean one declared property.

Each rule returns the properties that a key may stand for.
"""

import re
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass

from rapidfuzz.distance import OSA

from repair import tokens
from repair.coaching import listed_names, place
from repair.names import ALIASES
from repair.refusals import KEY_CONFLICT
from repair.registry import Example, Family, Rule
from repair.schema.shape import Shape
from repair.site import Object, Site
from repair.values import Json, Path, fold, safe_name, same

# These often mean something else, so they only fill a required property that is absent.
_LOOSE = frozenset(("file", "filename", "text", "body", "dir"))
_MARKUP = re.compile(f"{tokens.PARAMETER_TAG_PATTERN}|{tokens.SPECIAL_PATTERN}")
_COMPARISON = re.compile(r"[^<>]+[<>]=? ?")
_DIGITS = re.compile(r"\d")
_PLURAL = re.compile(r"(?<!s)s(?![a-z])")
# Each unknown key is compared with each missing property. With more missing, it is no mere typo.
_MAX_TYPO_TARGETS = 16


@dataclass(slots=True)
class UnknownKey:
    """What the rename rules know about one unknown key.

    `bare` is the key without stray markup, and `folded` is that without case and separators.
    `shape` is the object's schema, and `missing` the required properties that it lacks. `alias` is
    the property that the profile says the key stands for.
    """

    bare: str
    folded: str
    shape: Shape
    missing: Set[str]
    alias: str | None


MEANINGS: Family[Callable[[UnknownKey], Iterable[str]]] = Family("rename")


@MEANINGS.rule(
    "key-variant", "restored a key's spelling", Example('t {"Path": "a"}', 't {"path":"a"}')
)
def key_variant(key: UnknownKey) -> Iterable[str]:
    """It differs only in case, separators or stray markup. A comparison, such as `"price>": 5`,
    is refused."""
    return key.shape.folded.get(key.folded, ()) if key.folded else ()


@MEANINGS.rule("key-alias", "renamed an alias", Example('t {"filepath": "a"}', 't {"path":"a"}'))
def key_alias(key: UnknownKey) -> Iterable[str]:
    """A profile's alias, or a common one for a path, content, command, query, directory, or old
    and new text. `file`, `filename`, `text`, `body` and `dir` only fill an absent required
    property."""
    if key.alias:
        return [key.alias]
    aliases = [alias for alias in ALIASES.get(key.folded, ()) if alias != key.folded]
    names = [name for alias in aliases for name in key.shape.folded.get(alias, ())]
    return [name for name in names if key.folded not in _LOOSE or name in key.missing]


@MEANINGS.rule(
    "key-typo",
    "corrected a typo in a key",
    Example('t {"to": {"adress": "a"}}', 't {"to":{"address":"a"}}'),
)
def key_typo(key: UnknownKey) -> Iterable[str]:
    """One swap, or one inner letter that is no plural, in a name of six or more. Only for an
    absent required property, since `county` is that close to `country`."""
    if len(key.missing) > _MAX_TYPO_TARGETS or key.folded in key.shape.folded:
        return ()
    return [name for name in key.missing if _is_typo(key.bare, name)]


def meanings(key: str, missing: Set[str], site: Site) -> dict[str, Rule]:
    """Each property at `site` that an unknown key may stand for, with the rule that says so."""
    bare = _MARKUP.sub("", key).strip("\"'`<>:=\\ \n").replace("\\_", "_")
    alias = site.draft.posture.aliases.get(key)
    alias = alias if alias in site.shape.properties else None
    unknown = UnknownKey(bare, fold(bare), site.shape, missing, alias)
    found: dict[str, Rule] = {}
    for rule in site.draft.posture.rules_of(MEANINGS):
        for name in rule.apply(unknown):
            found.setdefault(name, rule)
    return {alias: found[alias]} if alias in found else found  # the profile has the last word


def rename_keys(value: Object, site: Site) -> Object:
    if not (leftover := site.shape.leftover(value)):
        return value
    renames: dict[str, str] = {}
    for target, donors in _donors(leftover, value, site).items():
        (key, rule), path = next(iter(donors.items())), (*site.path, target)
        if len(donors) == 1 and (target not in value or same(value[target], value[key])):
            renames[key] = target
            site.notes.hint(rule, path, f"renamed from {safe_name(key)}")
        else:
            given = listed_names([name for name in (*donors, target) if name in value])
            _conflict(path, f"{given} each give a value for {place(path)}; give it once", site)
    return {renames.get(key, key): item for key, item in value.items()} if renames else value


def _donors(leftover: list[str], value: Object, site: Site) -> dict[str, dict[str, Rule]]:
    """For each property, the leftover keys that can only mean it."""
    missing = dict.fromkeys(site.shape.missing(value)).keys()
    donors: dict[str, dict[str, Rule]] = {}
    for key in leftover:
        if not (targets := meanings(key, missing, site)):
            continue
        if doubt := _doubt(key, value[key], list(targets)):
            path = (*site.path, key)
            _conflict(path, f"{place(path)} {doubt}", site)
        else:
            target, rule = targets.popitem()
            donors.setdefault(target, {})[key] = rule
    return donors


def _conflict(path: Path, text: str, site: Site) -> None:
    site.notes.fault(KEY_CONFLICT, path, lambda: text)


def _doubt(key: str, item: Json, targets: list[str]) -> str | None:
    if len(targets) > 1:
        return f"could mean {listed_names(targets)}; use one name"
    if _MARKUP.search(key) and _MARKUP.search(str(item)):
        return "and its value hold stray markup"
    # With a number or a date, "price>" may be a condition and not the end of a tag.
    if _COMPARISON.fullmatch(key) and _DIGITS.search(str(item)[:2]):
        return "holds a comparison; use plain names"
    return None


def _is_typo(written: str, meant: str) -> bool:
    """One transposition, or one inner letter too many or too few that is not a plural."""
    short, long = sorted((fold(written), fold(meant)), key=len)
    if len(long) < 6 or short[:1] != long[0] or OSA.distance(short, long, score_cutoff=1) != 1:
        return False
    if _DIGITS.findall(short) != _DIGITS.findall(long):
        return False
    if len(short) == len(long):
        return sorted(short) == sorted(long)
    plural = fold(_PLURAL.sub("", written)) == fold(_PLURAL.sub("", meant))
    return not (plural or long.startswith(short))
