"""Steps 6 and 7: keys that are left over, and required ones that are absent."""

from rapidfuzz import fuzz, process

from repair.coaching import listed, place, quoted
from repair.posture import Posture
from repair.rules.notes import Notes
from repair.schema.describe import describe
from repair.schema.shape import Shape
from repair.values import Json, Path

_MAX_NAMED = 8


def settle(value: Json, shape: Shape, path: Path, posture: Posture, notes: Notes) -> Json:
    """Refuse, drop or pass leftover keys. No value is moved to a missing property on a guess."""
    if shape.required.keys() <= value.keys() <= shape.properties.keys():
        return value
    leftover = [key for key in value if not shape.member(key)]
    missing = [key for key in shape.required if key not in value]
    if shape.schema.strict and not leftover and "strict-null" not in posture.disable:
        for key in [key for key in missing if shape.properties[key].accepts(None)]:
            value = {**value, key: None}
            missing.remove(key)
            notes.hint("strict-null", (*path, key))
    for key in missing:
        text = f"{place((*path, key))} is missing: it must be {describe(shape.properties[key])}"
        if leftover:
            text += f" (you sent {listed([quoted(k) for k in leftover], _MAX_NAMED)} instead)"
        notes.fault("missing-required", (*path, key), text)
    # An object that declares no properties is a map: its keys are data.
    if not leftover or not (shape.closed or shape.keyword("properties")):
        return value
    for key in leftover[:_MAX_NAMED]:
        notes.stray(key, _likely(key, missing, [k for k in shape.properties if k not in value]))
    if posture.unknown_keys == "drop" and "drop-unknown-key" not in posture.disable:
        for key in leftover:
            notes.hint("drop-unknown-key", (*path, key))
        return {key: item for key, item in value.items() if shape.member(key)}
    if shape.closed or posture.unknown_keys == "reject":
        allowed = listed([quoted(key) for key in shape.properties]) or "none"
        for key in leftover[:_MAX_NAMED]:
            text = f"{place((*path, key))} is not allowed (allowed: {allowed})"
            notes.fault("unknown-key", (*path, key), text)
    return value


def _likely(key: str, missing: list[str], absent: list[str]) -> str:
    if len(missing) == 1:
        return missing[0]
    nearest = process.extractOne(key[:64], absent, scorer=fuzz.WRatio, score_cutoff=70)
    return nearest[0] if nearest else ""
