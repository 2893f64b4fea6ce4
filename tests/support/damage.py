"""Real text for calls to carry, and the ways in which models get such calls wrong."""

import json
import re
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tests.support import ROOT
from tests.support.suite import tool

TEXT = {"type": "string"}
COMMANDS = r"""
sed 's/\/usr\/local/\/opt/; s/\.bak$//' paths.txt
echo 'it'\''s done'
grep -rnE "^\s*def \w+\(" --include="*.py" .
find . -name "*.tmp" -exec rm {} \;
awk -F'\t' '{print $1 ", " $3}' data.tsv
printf "%s\n" "$HOME" "a b"
git commit -m "Fix \"quoted\" names" --author="Ann <ann@example.com>"
curl -s localhost:8000 -d '{"path": "a", "content": "b"}'
jq -r '.items[] | "\(.id): \(.name)"' out.json
python -c "import json; print(json.dumps({'a': [1, 2]}))"
tr -d '\r' < in.txt | tr '\\' '/' > out.txt
test -n "${NAME:-}" && echo "name: $NAME", "done"
rg '\bTODO\b|\bFIXME\b' src
cp My\ File.txt "Old Files/"
dir C:\Users\ann\new && type "C:\temp\notes.txt"
echo "{\"command\": \"ls\"}" | tee call.json
ssh host "cd /srv && echo \"$PWD\""
grep -c '</parameter>' log.xml
node -p '/https?:\/\/\w+/.test("a")'
git log --format="%h %s" -3 -- "docs/*.md"
echo "", "description": "x"
echo don\'t
make test
""".strip().split("\n")


def _record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


TOOLS = [
    tool("write", _record(path=TEXT, content=TEXT)),
    tool("bash", {**_record(command=TEXT, description=TEXT), "required": ["command"]}),
    tool("run", _record(argv={"type": "array", "items": TEXT})),
    tool("edit", _record(path=TEXT, edits={"type": "array", "items": _record(old=TEXT, new=TEXT)})),
]


STANDARD_LIBRARY = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
_OURS = ("repair/**/*.py", "proxy/**/*.html", "docs/*.md", "deploy/*", "tests/optional/*.js*")
THIS_PROJECT = sorted(path for each in _OURS for path in ROOT.glob(each))


def originals(paths, dice, count):
    """Pairs of a tool's name and the arguments that the model meant."""
    files = [lines for path in paths if (lines := path.read_text("utf-8").splitlines(True))]

    def excerpt():
        lines = dice.choice(files)
        start = dice.randrange(len(lines))
        text = "".join(lines[start : start + dice.choice((1, 1, 2, 5, 20))])
        return dice.choice((text, text.strip()))

    def command():
        return dice.choice((" && ", "\n")).join(dice.sample(COMMANDS, dice.choice((1, 1, 2))))

    makers = (
        lambda: ("write", {"path": "src/a.py", "content": excerpt()}),
        lambda: ("write", {"content": excerpt(), "path": "src/a.py"}),
        lambda: ("bash", {"command": command()}),
        lambda: ("bash", {"command": command(), "description": "Look around"}),
        lambda: ("run", {"argv": ["sh", "-c", command()]}),
        lambda: ("edit", {"path": "a.py", "edits": [{"old": excerpt(), "new": excerpt()}]}),
    )
    return (dice.choice(makers)() for _ in range(count))


def write(value, escapes, quote='"'):
    """JSON as a model writes it that escapes only these characters."""
    if isinstance(value, dict):
        members = (f"{write(k, {}, quote)}: {write(v, escapes, quote)}" for k, v in value.items())
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(write(item, escapes, quote) for item in value) + "]"
    return quote + value.translate(str.maketrans(escapes)) + quote


QUOTES, BACKSLASHES = {'"': '\\"'}, {"\\": "\\\\"}
LINES = {"\n": "\\n", "\t": "\\t", "\r": "\\r", "\f": "\\f"}
ALL = QUOTES | BACKSLASHES | LINES
RAW_LINES, RAW_QUOTES = QUOTES | BACKSLASHES, BACKSLASHES | LINES


@dataclass(frozen=True, eq=False)
class Damage:
    """A model that escapes only `escapes`, and then makes the mistake `change`.

    `change` takes the arguments, a function that writes them, and the dice. It gives None if it
    does not apply to them. `floor` is the least share that must be delivered.
    """

    name: str
    floor: float
    escapes: dict
    change: Callable = lambda value, written, dice: written(value)

    def write(self, value, dice):
        return self.change(value, partial(write, escapes=self.escapes), dice)


def _text(change):
    return lambda value, written, dice: change(written(value))


def _one_raw_quote(value, written, dice):
    text = written(value)
    quotes = [found.start() for found in re.finditer(r"\\.", text) if found[0] == '\\"']
    at = dice.choice(quotes) if quotes else None
    return None if at is None else text[:at] + text[at + 1 :]


def _cut(value, written, dice):
    """Inside the last string: a cut between members leaves a whole, shorter call."""
    text, last = written(value), value
    while not isinstance(last, str):
        last = list(last.values() if isinstance(last, dict) else last)[-1]
    end = text.rindex('"')
    return text[: dice.randint(end - len(written(last)) + 2, end)]


def _leak(opener, frame):
    def leak(value, written, dice):
        if len(value) != 2 or not all(isinstance(each, str) for each in value.values()):
            return None
        (first, one), (second, two) = value.items()
        if re.search("</?(parameter|invoke|function|tool_call|arg_)", one + two):
            return None  # such a call is left as sent
        tags = f"{frame}</parameter>\n{opener.format(second)}{frame}"
        return written({first: f"{frame}{one}{tags}{two}{frame}"})

    return leak


def _stringified_lists(value, written, dice):
    lists = {key: written(item) for key, item in value.items() if isinstance(item, list)}
    return json.dumps(value | lists) if lists else None


def _flattened(value, written, dice):
    return written({"path": value["path"], **value["edits"][0]}) if "edits" in value else None


def _sunk(value, written, dice):
    items = [{**item, "path": value["path"]} for item in value.get("edits", ())]
    return written({"edits": items}) if items else None


DAMAGE = [
    Damage("none", 1, ALL),
    Damage("raw lines", 0.9, RAW_LINES),
    Damage("raw quotes", 0.7, RAW_QUOTES),
    Damage("raw backslashes", 0.55, QUOTES | LINES),
    Damage("raw lines and quotes", 0.6, BACKSLASHES),
    Damage("raw lines and backslashes", 0.55, QUOTES),
    Damage("raw quotes and backslashes", 0.45, LINES),
    Damage("nothing escaped", 0.45, {}),
    Damage("escaped apostrophes", 1, ALL | {"'": "\\'"}),
    Damage("one raw quote", 0, ALL, _one_raw_quote),
    Damage("trailing comma", 1, ALL, _text(lambda text: text[:-1] + ",}")),
    Damage("no opening brace", 1, ALL, _text(lambda text: text[1:])),
    Damage("no closing brace", 0.95, ALL, _text(lambda text: text[:-1])),
    Damage("no closing brace, raw quotes", 0.25, RAW_QUOTES, _text(lambda text: text[:-1])),
    Damage("fence", 1, ALL, _text(lambda text: f"```json\n{text}\n```")),
    Damage("token, raw quotes", 0.7, RAW_QUOTES, _text(lambda text: text + "<|call|>")),
    Damage("twice", 1, ALL, _text(lambda text: text * 2)),
    Damage("twice, raw quotes", 0.6, RAW_QUOTES, _text(lambda text: text * 2)),
    Damage("stringified", 1, ALL, _text(json.dumps)),
    Damage("python", 1, ALL, lambda value, written, dice: repr(value)),
    Damage("single quotes", 0.7, RAW_QUOTES, lambda value, written, _: written(value, quote="'")),
    Damage("cut", 0, ALL, _cut),
    Damage("cut, raw quotes", 0, RAW_QUOTES, _cut),
    Damage("stringified list", 1, ALL, _stringified_lists),
    Damage("stringified list, raw lines", 0.9, RAW_LINES, _stringified_lists),
    Damage("stringified list, raw quotes", 0.5, RAW_QUOTES, _stringified_lists),
    Damage("leaked parameter", 1, ALL, _leak('<parameter name="{}">', "")),
    Damage("leaked framed parameter", 1, ALL, _leak("<parameter={}>", "\n")),
    Damage("flattened", 1, ALL, _flattened),
    Damage("sunk", 1, ALL, _sunk),
]
