"""Calls made of real source files and shell commands, damaged as models damage them.

Each must come back as it was, or be refused. HYPOTHESIS_PROFILE=deep draws 100,000 of them,
and SEED picks others.
"""

import json
import os
import random
import re
from collections import Counter

from repair import Toolset, Unrepairable
from tests.support.damage import DAMAGE, STANDARD_LIBRARY, THIS_PROJECT, TOOLS, originals, write

DEEP = os.environ.get("HYPOTHESIS_PROFILE") == "deep"
ROUNDS = 100_000 if DEEP else 2_500
# The quick run leaves out our own files, so that its sample does not change with every commit.
FILES = STANDARD_LIBRARY + THIS_PROJECT if DEEP else STANDARD_LIBRARY
ESCAPE = re.compile(r"""\\(?:["'\\/bfnrt]|u[0-9a-fA-F]{4})""")


def loads(text):
    """Python's reading of `text`, with raw line breaks and invalid escapes taken literally."""
    text = re.sub(r"\\u[0-9a-fA-F]{4}|\\.", _as_valid_escape, text, flags=re.DOTALL)
    try:
        return json.loads(text, strict=False)
    except ValueError:
        return None


def _as_valid_escape(found):
    return found[0] if ESCAPE.fullmatch(found[0]) and found[0] != "\\'" else "\\" + found[0]


def outline(value):
    """The structure of `value`, without its text."""
    if isinstance(value, dict):
        return {key: outline(item) for key, item in value.items()}
    return list(map(outline, value)) if isinstance(value, list) else None


def differs_only_by_valid_escapes(got, meant, escapes):
    if not isinstance(meant, str):
        keys = meant if isinstance(meant, dict) else range(len(meant))
        return all(differs_only_by_valid_escapes(got[key], meant[key], escapes) for key in keys)
    body = write(meant, escapes)[1:-1]
    if got == meant or "\\" in ESCAPE.sub("", body):
        return got == meant
    return got == ESCAPE.sub(lambda found: loads(f'"{found[0]}"').replace("\\'", "'"), body)


def same_bytes(got, meant, damage, written):
    """How a model that meant `got`, and escaped it well, would have written the same bytes.

    No reader can tell such originals apart. docs/rules.md names these three kinds.
    """
    if "cut" in damage.name:
        return "cut at a raw quote" if loads(written + "}") == got else None
    if outline(got) != outline(meant):
        is_json = loads(write(meant, damage.escapes)) == got
        return "raw quotes that are JSON" if is_json and '"' not in damage.escapes else None
    if "\\" not in damage.escapes and differs_only_by_valid_escapes(got, meant, damage.escapes):
        return "raw backslashes that are escapes"
    return None


def verdict(outcome, meant, damage, written):
    if isinstance(outcome, Unrepairable):
        return "refused"
    got = [json.loads(call.arguments) for call in outcome.calls]
    if got == [meant]:
        return "delivered"
    kind = same_bytes(got[0], meant, damage, written) if len(got) == 1 else None
    return f"{kind}, {type(outcome).__name__.lower()}" if kind else "wrong"


def test_a_damaged_call_is_delivered_as_it_was_meant_or_not_at_all():
    tools, dice = Toolset(TOOLS), random.Random(int(os.environ.get("SEED", "1")))
    tallies, wrong = {damage: Counter() for damage in DAMAGE}, []
    for name, meant in originals(FILES, dice, ROUNDS):
        damage = dice.choice(DAMAGE)
        if written := damage.write(meant, dice):
            outcome = tools.repair(name, written)
            tallies[damage][found := verdict(outcome, meant, damage, written)] += 1
            if found == "wrong":
                wrong.append(f"{damage.name}: {written!r} gave {outcome.calls}")
    print(sum(tallies.values(), Counter()))

    assert not wrong, "\n".join([f"{len(wrong)} wrong:", *sorted(wrong, key=len)[:20]])
    shares = {damage: tally["delivered"] / tally.total() for damage, tally in tallies.items()}
    assert {each.name: share for each, share in shares.items() if share < each.floor} == {}
