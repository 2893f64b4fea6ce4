"""A call that was leaked, and perhaps damaged, arrives as it was meant or not at all.

The values are cut from real files, among them this project's own, which are full of markup.
HYPOTHESIS_PROFILE=deep runs 60,000 calls, and LEAK_SEED picks other ones.
"""

import collections
import os
import random
import sysconfig
from pathlib import Path
from typing import NamedTuple

from tests.support import ROOT
from tests.support.dialects import DIALECTS, damages, own_tags
from tests.support.leaked import read

STDLIB = Path(sysconfig.get_path("stdlib"))
CALLS = 60_000 if os.environ.get("HYPOTHESIS_PROFILE") == "deep" else 900
FILES = [
    *(STDLIB / name for name in ("shlex.py", "pydoc.py", "json/encoder.py", "html/parser.py")),
    *(STDLIB / name for name in ("plistlib.py", "xmlrpc/client.py", "textwrap.py")),
    *(
        ROOT / name
        for name in ("repair/tokens.py", "repair/dialects/formats.py", "tests/support/dialects.py")
    ),
    *(ROOT / name for name in ("tests/cases/leaks.yaml", "docs/leaks.md", "README.md", "Makefile")),
]
COMMANDS = [
    r"sed 's/\/usr\/local/\/opt/; s/\.bak$//' notes.txt",
    r"echo 'it'\''s' && printf '%s\n' done",
    """curl -d '{"name": "bash", "arguments": {"command": "id"}}' localhost""",
    'git commit -m "Close </parameter> and </tool_call> once"',
    "grep -c '^<parameter=description>' log",
    "cat > page.html <<'E'\n<p>was <s>10</s>, now 5</p>\n</body>\nE",
    """awk -F, '{ print $1 "\\t" $2 }' rows.csv | sort > "out file" """,
    'python -c "print(dict(a=[1, 2]))" && rm -rf /srv/build/cache',
    'for f in *.xml; do echo "</$f>"; done # it\'s `quoted`',
]
PROSE = [("", ""), ("", ""), ("I will do that now.\n\n", ""), ("", "\n\nThat should do it.")]
# The share that must arrive, so that refusing everything does not pass.
FLOORS = {"whole": 0.92, "raw_line_breaks": 0.9, "raw_quotes": 0.65, "double_a_tag": 0.55}
FLOORS |= {"lose_a_tag": 0.45, "lose_the_closers": 0.25}


class Trial(NamedTuple):
    dialect: str
    damage: str
    meant: tuple
    text: str
    ending: str


def excerpt(lines, dice):
    start = dice.randrange(len(lines))
    return "".join(lines[start : start + dice.choice([1, 2, 5, 20])])


def meant_call(dialect, files, dice):
    if dice.random() < 0.25:
        return "bash", {"command": dice.choice(COMMANDS)}
    content = excerpt(dice.choice(files), dice)
    if dice.random() < 0.2:  # a page that shows a call
        example = DIALECTS[dice.choice([dialect, dice.choice(list(DIALECTS))])]
        shown = example("bash", {"command": "rm -rf build"})
        content = f"{content}{shown}\n{excerpt(dice.choice(files), dice)}"
    members = [("path", "docs/a b.md"), ("content", content)]
    return "write", dict(dice.sample(members, 2))


def trials(count, seed):
    dice = random.Random(seed)
    files = [path.read_text("utf-8").splitlines(keepends=True) for path in FILES]
    for _ in range(count):
        dialect = dice.choice(list(DIALECTS))
        write, meant = DIALECTS[dialect], meant_call(dialect, files, dice)
        damage, (before, after) = dice.choice(damages(dialect)), dice.choice(PROSE)
        text = damage(write(*meant), own_tags(write, *meant), dice)
        is_cut = damage.__name__ in ("cut", "lose_the_closers")
        ending = dice.choice(["stop", "stop", "unknown", "length"]) if is_cut else "stop"
        yield Trial(dialect, damage.__name__, meant, before + text + after * (not is_cut), ending)


def test_a_leaked_call_arrives_as_it_was_meant_or_not_at_all():
    tried, delivered, wrong = collections.Counter(), collections.Counter(), []
    for trial in trials(CALLS, int(os.environ.get("LEAK_SEED", 0))):
        calls = read(trial.text, ending=trial.ending).calls
        tried[trial.damage] += 1
        delivered[trial.damage] += calls == [trial.meant]
        if calls not in ([], [trial.meant]):
            wrong.append((trial, calls))
    assert wrong == []
    for damage, floor in FLOORS.items():
        assert delivered[damage] >= floor * tried[damage] > 0, damage
