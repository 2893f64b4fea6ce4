"""Every row of the format table, crossed with every kind of damage that we know.

Each call is spelled from its row alone, so a new row gets all of these tests with no other change.
The spellings of `DIALECTS` are added, since some bodies, such as Gemma's, are not in a row.
HYPOTHESIS_PROFILE=deep damages every call in every format, and FORMAT_SEED picks other samples.
"""

import json
import os
import random
import re
from functools import partial
from typing import NamedTuple

import pytest

from repair import Call, Clean, Toolset, Unrepairable, tokens
from repair.dialects.formats import FORMATS
from tests.support import leaked
from tests.support.dialects import DIALECTS, JSON_DIALECTS, own_tags

SEED = os.environ.get("FORMAT_SEED", "0")
IS_DEEP = os.environ.get("HYPOTHESIS_PROFILE") == "deep"
# Nothing is required, so that a call which has lost a parameter is still valid, and shows.
TOOLS = Toolset(
    {"name": name, "parameters": {"properties": tool.parameters["properties"]}}
    for name, tool in leaked.TOOLS.by_name.items()
)
read = partial(leaked.read, tools=TOOLS)
pieces = leaked.pieces
CALLS = [
    ("bash", {"command": "rm -r /srv/cache/old builds", "description": "Tidy up"}),
    ("bash", {"description": "List", "command": "ls lib/router"}),
    ("write", {"path": "docs/a b.md", "content": "# Notes\n\nKeys: a, b"}),
    ("write", {"content": "x = f(1)", "path": "a.py"}),
]
CONTROL_TOKEN = re.compile(
    r"<[|｜][^<>\s]*[|｜]>|<\|\w+>|<\w+\|>|｜DSML｜|\[/?[A-Z_]+\]|<escape>|"
    + re.escape(tokens.MINIMAX_NAMESPACE)
)


class Sample(NamedTuple):
    """A call, its text, and the spans of the format's own tags in that text."""

    call: tuple
    text: str
    tags: list


def spelled(template, name="", key=""):
    """A template of the table as a model writes it, with no optional part."""
    fillings = {
        "{name}": name,
        "{key}": key,
        "{word}": "commentary",
    }
    text = re.sub(r"\[\[.*?\]\]", "", template)
    text = re.sub(r"(?<=[>}]) | (?=[<{])" if "<" in text else "(?!)", "", text)
    return re.sub(r"\{\w+\}", lambda liberty: fillings.get(liberty[0], ""), text)


def parts_of(row, name, arguments, dice):
    """The pieces of a call in `row`'s format, each with whether it is markup."""
    heads = row.heads or row.bare_heads
    # A row with only parameter tags is used inside the commonest wrapper.
    wrappers = row.wrappers or (() if heads else ("<tool_call>",))
    for templates in filter(None, (wrappers, heads)):
        yield spelled(dice.choice(templates), name), True
    if tags := row.parameters:
        yield "" if heads else name, False
        frame = "\n" if tags.values == "framed" else ""
        for key, value in arguments.items():
            yield spelled(tags.opener, key=key), True
            yield spelled(tags.value_opener), True
            yield f"{frame}{value}{frame}", False
            yield spelled(tags.closer), True
    else:
        yield json.dumps(arguments if heads else {"name": name, "arguments": arguments}), False
    yield from ((spelled(closer), True) for closer in row.closers[:2])


def from_row(row, call, dice):
    text, tags = "", []
    for part, is_markup in parts_of(row, *call, dice):
        if is_markup and part:
            tags.append((len(text), len(text) + len(part)))
        text += part
    return Sample(call, text, tags)


def samples(source):
    dice = random.Random(f"{SEED}{source}")
    for call in dice.sample(CALLS, len(CALLS) if IS_DEEP else 1):
        if write := DIALECTS.get(source):
            yield Sample(call, write(*call), own_tags(write, *call)), dice
        else:
            yield from_row(ROWS[source], call, dice), dice


def tag_dropped(sample, dice):
    for start, end in sample.tags:
        yield sample.text[:start] + sample.text[end:]


def tag_doubled(sample, dice):
    for start, end in sample.tags:
        yield sample.text[:end] + sample.text[start:]


def tag_cut_short(sample, dice):
    for start, end in sample.tags:
        for cut in {end - 1, dice.randrange(start, end)}:
            yield sample.text[:cut] + sample.text[end:]


def control_tokens_stripped(sample, dice):
    """All of the tokens go, or one, or two neighbours."""
    text, found = sample.text, list(CONTROL_TOKEN.finditer(sample.text))
    yield CONTROL_TOKEN.sub("", text)
    for count in (1, 2):
        for first, last in zip(found, found[count - 1 :], strict=False):
            # Without the delimiters between two strings, this is a correct call with one string.
            if count == 2 and first[0] == last[0] in tokens.STRING_DELIMITERS:
                continue
            between = CONTROL_TOKEN.sub("", text[first.start() : last.end()])
            yield text[: first.start()] + between + text[last.end() :]


def closers_of(row):
    """A closer that begins with a letter is left out, since no value shows where it starts."""
    own = (row.parameters.closer,) if row.parameters else ()
    return [spelled(closer) for closer in (*own, *row.closers) if not closer[0].isalpha()]


def markup_of(row):
    tags = (row.parameters.opener, row.parameters.value_opener) if row.parameters else ()
    templates = filter(None, (*row.wrappers, *row.heads, *tags))
    return [*(spelled(each, "bash", "command") for each in templates), *closers_of(row)]


def halves(tag):
    """Each beginning of `tag` that is long enough to tell from a value's own last characters."""
    shortest = 2 if tag.startswith(("</", *tokens.SPECIAL_MARKS)) else 6
    return [tag[:length].rstrip() for length in range(shortest, len(tag))]


def delivered(name, arguments):
    outcome = TOOLS.repair(name, json.dumps(arguments))
    if isinstance(outcome, Unrepairable):
        return []
    return [(call.name, json.loads(call.arguments)) for call in outcome.calls]


ROWS = {row.family: row for row in FORMATS}
# The rows already spell most JSON dialects, so those are added only in a deep run.
SOURCES = [*ROWS, *(name for name in DIALECTS if IS_DEEP or name not in JSON_DIALECTS)]
DAMAGES = [tag_dropped, tag_doubled, tag_cut_short, control_tokens_stripped]
DELIMITERS = [tokens.GEMMA_QUOTE, tokens.MINIMAX_NAMESPACE]
CLOSERS = {**{family: closers_of(row) for family, row in ROWS.items()}, "delimiters": DELIMITERS}
MARKUP = {**{family: markup_of(row) for family, row in ROWS.items()}, "delimiters": DELIMITERS}


@pytest.mark.parametrize("source", SOURCES)
def test_a_damaged_call_in_text_is_the_true_call_or_none(source):
    wrong = []
    for sample, dice in samples(source):
        assert read(sample.text).calls == [sample.call], sample.text
        texts = sorted({text for damage in DAMAGES for text in damage(sample, dice)})
        readings = {text: read(text) for text in texts}
        wrong += [
            (t, got.calls) for t, got in readings.items() if got.calls not in ([], [sample.call])
        ]
        for ending in ("length", "unknown"):
            cut = sample.text[: dice.randrange(1, len(sample.text))]
            assert read(cut, ending=ending).calls in ([], [sample.call]), cut
        for text in dice.sample(texts, 1):
            assert read(*pieces(text, dice.randint(1, 9))) == readings[text], text
    assert wrong == []


@pytest.mark.parametrize("family", [family for family in CLOSERS if CLOSERS[family]])
def test_a_closer_left_in_a_value_is_removed_or_refused(family):
    meant = ("get_tide", {"harbour": "Cobh", "days": 2})
    tags = ROWS[family].parameters if family in ROWS else None
    for closer in CLOSERS[family]:
        assert delivered("get_tide", {"harbour": f"Cobh{closer}", "days": 2}) == [meant], closer
        for residue in (*halves(closer), f"\n{closer}", f"\n{closer[:-1]}", closer * 2):
            got = delivered("get_tide", {"harbour": f"Cobh{residue}", "days": 2})
            assert got in ([], [meant]), residue
        for opener in halves(spelled(tags.opener, key="days")) if tags else ():
            got = delivered("get_tide", {"harbour": f"Cobh{closer}{opener}"})
            assert got in ([], [("get_tide", {"harbour": "Cobh"})]), opener
        for content in (f"a\nb{closer[:-1]}", f"a{closer[:-1]}"):
            assert delivered("write", {"path": "a", "content": content}) == [], content
        assert delivered("write", {"path": f"a{closer}", "content": f"b{closer}"}) == [], closer


@pytest.mark.parametrize("family", MARKUP)
def test_markup_left_in_a_key_is_removed_or_refused(family):
    meant = ("bash", {"command": "rm -r /srv/", "description": "Tidy"})
    for tag in MARKUP[family]:
        for key in (f"description{tag}", f"{tag}description"):
            assert delivered("bash", {"command": "rm -r /srv/", key: "Tidy"}) in ([], [meant]), key
        # The parser ended the command early, and made a key of its tail.
        assert delivered("bash", {"command": "rm -r /srv/", f"old{tag},description": "Tidy"}) == []


@pytest.mark.parametrize("family", MARKUP)
def test_markup_in_a_valid_calls_content_keeps_its_bytes(family):
    dice = random.Random(f"{SEED}{family}")
    calls = [from_row(ROWS[family], CALLS[0], dice).text] if family in ROWS else []
    for text in (*MARKUP[family], *calls):
        for frame in ("$", "a$", "$a", "a\n$", "a\n$\n", "a$b", "a\n$\nb", 'END = "$"'):
            members = {"path": "a.txt", "content": frame.replace("$", text)}
            arguments = json.dumps(members, ensure_ascii=dice.random() < 0.5)
            assert TOOLS.repair("write", arguments) == Clean((Call("write", arguments),))
