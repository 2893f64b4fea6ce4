"""After steps 3 and 5: quotes that a server's parser left in keys and values.

Gemma's `{scale:"log",sets:["rain"]}` may arrive as `{"scale": "\"log\"", "sets": ["\"rain\""]}`.
The enum shows that its quotes are stray. Those in free text may be too, or may mark a phrase.
"""

import re

from repair.draft import Draft
from repair.outcome import Refusal
from repair.refusals import AMBIGUOUS
from repair.rules.rename import key_variant
from repair.rules.types import enum_variant
from repair.values import Json

_IN_QUOTES = re.compile(r""""[^"]*+"|'[^']*+'""")


def refuse_if_some_are_left(before: Draft, after: Draft) -> None:
    if not any(change.rule in (key_variant, enum_variant) for change in after.notes.changes):
        return
    if _count(list(before.objects)) > _count(list(after.objects)) > 0:
        raise Refusal(AMBIGUOUS, "some strings have a second pair of quotes; give each one pair")


def _count(value: Json) -> int:
    """How many keys and strings in `value` are in quotes of their own."""
    if isinstance(value, dict):
        return _count([*value, *value.values()])
    if isinstance(value, list):
        return sum(map(_count, value))
    return isinstance(value, str) and bool(_IN_QUOTES.fullmatch(value))
