"""A shape in plain words. Ollama hides bounds and patterns from the model, so all are spelt out."""

import json

from repair.coaching import clip, listed, quoted
from repair.schema.shape import Shape

_NOUNS = {
    "string": "a string",
    "number": "a number",
    "boolean": "true or false",
    "array": "an array",
    "object": "an object",
    "null": "null",
}
_LIMITS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "multipleOf": "a multiple of {}",
    "minLength": "at least {} characters",
    "maxLength": "at most {} characters",
    "pattern": "matching {}",
    "minItems": "at least {} items",
    "maxItems": "at most {} items",
}
_NO_BOUND = 2**53 - 1  # what Zod writes for an integer without bounds


def describe(shape: Shape, depth: int = 0) -> str:
    if shape.branches:
        return " or ".join(dict.fromkeys(describe(each, depth) for each in shape.branches[:8]))
    if shape.enum:
        members = [clip(json.dumps(member, ensure_ascii=False)) for member in shape.enum]
        return members[0] if len(members) == 1 else f"one of {listed(members, 30)}"
    if len(shape.kinds) == len(_NOUNS):
        text = "a value"
    else:
        nouns = {**_NOUNS, "number": "an integer"} if shape.integer else _NOUNS
        text = " or ".join(noun for kind, noun in nouns.items() if kind in shape.kinds) or "nothing"
    limits = [
        template.format(clip(str(value), 120))
        for keyword, template in _LIMITS.items()
        for value in shape.keyword(keyword)
        if value not in (_NO_BOUND, -_NO_BOUND)
    ]
    if True in shape.keyword("uniqueItems"):
        limits.append("no item twice")
    if depth < 2 and shape.keyword("items"):
        limits.append(f"each item {describe(shape.item(1 << 30), depth + 1)}")
    if shape.properties:
        limits.append(f"with {listed([quoted(key) for key in shape.properties])}")
    return ", ".join([text, *limits])
