"""Steps 6 and 7: keys that are left over, and required ones that are absent."""

import re
from functools import partial

from rapidfuzz import fuzz, process

from repair import tokens
from repair.coaching import listed_names, place
from repair.dialects.patterns import markup
from repair.refusals import AMBIGUOUS, MISSING_REQUIRED, UNKNOWN_KEY
from repair.registry import Example
from repair.schema.describe import describe
from repair.schema.shape import Shape
from repair.site import Object, Rewrite, Rewrites, Site

DROPS = Rewrites("unknown-keys")
_MAX_NAMED = 8
_NOT_IN_A_NAME = "|".join(
    [
        r"[\n\r]|</",
        tokens.any_of(*tokens.SPECIAL_MARKS, *tokens.STRING_DELIMITERS, tokens.MINIMAX_NAMESPACE),
        tokens.CONTROL_PATTERN,
        tokens.CALL_TAG_PATTERN,
    ]
)


def demand_required(value: Object, site: Site) -> Object:
    """Note a fault for each missing required property.

    No other key's value is moved there on a guess. The coaching names the candidates instead.
    """
    for key in site.shape.missing(value):
        words = partial(_is_missing, key, value, site)
        site.notes.fault(MISSING_REQUIRED, (*site.path, key), words)
    return value


def refuse_pieces_of_values(value: Object, site: Site) -> Object:
    """Refuse an unknown key that holds a line break or a model's markup, even in an open object.

    A parser that ends a string too early makes a key of the rest, as in
    `{"command": "rm -r /srv/", "old<|"|>,timeout": 20}`. The value before that key is incomplete.
    """
    if not (unknown := _unknown(value, site.shape)):
        return value
    no_name = re.compile(f"{_NOT_IN_A_NAME}|{markup().any_closer}|{markup().any_opener}")
    if piece := next(filter(no_name.search, unknown), None):
        # The fault has no path, since any of the other values may be the incomplete one.
        site.notes.fault(AMBIGUOUS, site.path, partial(_is_a_piece, piece, site))
    return value


def note_strays(value: Object, site: Site) -> Object:
    """Record each unknown key with its likely meaning, so that `stats` can suggest an alias."""
    if not site.notes.has_room_for_strays:
        return value
    for key in _unknown(value, site.shape)[:_MAX_NAMED]:
        site.notes.stray(key, _likely_meaning(key, value, site.shape))
    return value


@DROPS.rule(
    "drop-unknown-key",
    "dropped an unknown key",
    Example('t {"x": 1}', "t {}", given="unknown_keys: drop"),
)
def drop_unknown_key(value: Object, site: Site) -> Rewrite | None:
    """It is not always safe, since the key may matter. So it applies only if a profile asks for
    it."""
    if site.draft.posture.unknown_keys != "drop" or not (unknown := _unknown(value, site.shape)):
        return None
    dropped = set(unknown)
    kept = {key: item for key, item in value.items() if key not in dropped}
    return Rewrite(kept, [(key,) for key in unknown])


def refuse_unknown(value: Object, site: Site) -> Object:
    rejects = site.draft.posture.unknown_keys == "reject"
    unknown = _unknown(value, site.shape) if rejects or site.shape.closed else []
    # `unevaluatedProperties` lets in what any subschema evaluates: only the validator knows.
    if not unknown or (not rejects and site.shape.accepts(value)):
        return value
    for key in unknown[:_MAX_NAMED]:
        site.notes.fault(UNKNOWN_KEY, (*site.path, key), partial(_is_not_allowed, key, site))
    return value


def _is_missing(key: str, value: Object, site: Site) -> str:
    expected = describe(site.shape.properties[key])
    text = f"{place((*site.path, key))} is missing: it must be {expected}"
    donors = listed_names(site.shape.undeclared(value), _MAX_NAMED)
    return f"{text} (you sent {donors} instead)" if donors else text


def _is_a_piece(key: str, site: Site) -> str:
    return (
        f"the key {place((*site.path, key))} is a piece of some value; "
        "send each value whole, as one string"
    )


def _is_not_allowed(key: str, site: Site) -> str:
    allowed = listed_names(site.shape.properties) or "none"
    return f"{place((*site.path, key))} is not allowed (allowed: {allowed})"


def _unknown(value: Object, shape: Shape) -> list[str]:
    """The undeclared keys of `value`. A map, an open object with no declared properties, has
    none."""
    undeclared = shape.undeclared(value)
    return undeclared if undeclared and (shape.closed or shape.keyword("properties")) else []


def _likely_meaning(key: str, value: Object, shape: Shape) -> str:
    if len(missing := shape.missing(value)) == 1:
        return missing[0]
    absent = [name for name in shape.properties if name not in value]
    nearest = process.extractOne(key[:64], absent, scorer=fuzz.WRatio, score_cutoff=70)
    return nearest[0] if nearest else ""
