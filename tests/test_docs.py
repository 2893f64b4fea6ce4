"""The docs' examples run, and the rule reference stays in step with the code."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from docs.tables import PAGE, filled
from proxy.config.profile_parser import parse
from repair import Posture, Toolset
from repair.registry import RULES
from tests.support.suite import tool

ROOT = Path(__file__).parent.parent
EXAMPLES = [rule for rule in RULES.values() if rule.example]
CHANGE = {"properties": {"old": {}, "new": {}}}
EDIT = tool(
    "edit",
    {"properties": {"edits": {"type": "array", "items": CHANGE}}, "required": ["path", "edits"]},
)
POSTURES = {
    "unknown_keys: drop": Posture("drop"),
    "unknown_keys: reject": Posture("reject"),
    "disable: [trailing-comma]": Posture(disable={"trailing-comma"}),
}


def block(page, language):
    text = (ROOT / "docs" / page).read_text("utf-8")
    return re.search(rf"```{language}\n(.*?)```", text, re.S)[1]


def run(example, disable=frozenset()):
    name, _, arguments = example.before.partition(" ")
    schema, strict = json.loads(block("rules.md", "json")), example.given == "strict: true"
    tools = Toolset([EDIT, *(tool(each, schema, strict=strict) for each in ("t", "task", "yield"))])
    if example.given == "an object for the string":
        arguments = json.loads(arguments)
    posture = POSTURES.get(example.given, Posture())
    posture = replace(posture, disable=posture.disable | disable)
    return tools.repair(name, arguments, posture=posture)


def shown(outcome):
    return " ".join(f"{call.name} {call.arguments}" for call in getattr(outcome, "calls", ()))


def test_the_tables_of_rules_are_fresh():
    page = PAGE.read_text("utf-8")
    assert filled(page) == page, "run `make docs`"


@pytest.mark.parametrize("rule", [r for r in EXAMPLES if r.kind == "repair"], ids=lambda r: r.id)
def test_each_repair_does_what_its_example_shows_unless_disabled(rule):
    outcome = run(rule.example)
    assert shown(outcome) == rule.example.after
    assert rule.id in [hint.rule for hint in outcome.hints]
    assert shown(run(rule.example, {rule.id})) != rule.example.after


@pytest.mark.parametrize("rule", [r for r in EXAMPLES if r.kind == "refusal"], ids=lambda r: r.id)
def test_each_refusal_has_a_true_example(rule):
    assert run(rule.example).reason == rule.id


def test_the_library_examples(capsys):
    page, names = (ROOT / "docs/library.md").read_text("utf-8"), {}
    examples = re.findall(r"```python\n(.*?)```\s+```text\n(.*?)```", page, re.S)
    assert len(examples) == 4
    for code, output in examples:
        exec(code, names)
        assert capsys.readouterr().out == output


def test_the_profiles_example():
    assert parse(block("profiles.md", "yaml").encode(), "p").for_model("qwen3").retries == 1


def test_every_error_code_is_listed():
    source = "".join(path.read_text("utf-8") for path in (ROOT / "proxy").rglob("*.py"))
    listed = (ROOT / "docs/reference.md").read_text("utf-8").partition("## Error codes")[2]
    codes = set(re.findall(r'ApiError\(\s*\d+, "(\w+)"', source))
    assert len(codes) > 15
    assert codes <= set(re.findall(r"`(\w+)`", listed))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8").lower(), re.M)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {name}#{anchor}"
