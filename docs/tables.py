"""Fills the tables of rules.md from the registry. `make docs` runs it."""

import importlib
import re
from pathlib import Path

from repair.registry import RULES, Example, Rule

PAGE = Path(__file__).with_name("rules.md")
_TABLE = re.compile(r"(<!-- rules: (?P<table>[\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)


def filled(page: str) -> str:
    """`page` with a fresh table between each pair of markers."""
    importlib.import_module("proxy.config.profile_parser")  # which loads the proxy's own rules
    if homeless := {rule.table for rule in RULES.values()} - {m[1] for m in _TABLE.findall(page)}:
        raise ValueError(f"{PAGE.name} has no marker for the tables {sorted(homeless)}")
    return _TABLE.sub(lambda found: found[1] + _table(found["table"]) + found[3], page)


def _table(name: str) -> str:
    rows = [_cells(rule) for rule in RULES.values() if rule.table == name]
    columns = list(max(rows, key=len))
    lines = [columns, ["---"] * len(columns)]
    lines += [[row.get(column, "").replace("|", r"\|") for column in columns] for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _cells(rule: Rule) -> dict[str, str]:
    id, example = f"`{rule.id}`", rule.example
    if example is None:
        return {"Id": id, "Kind": rule.kind, "Meaning": rule.reason}
    if rule.kind == "refusal":
        return {"Reason": id, "Example": _before(example), "When": rule.reason}
    after = f"`{example.after}`"
    return {"Rule": id, "Before": _before(example), "After": after, "Why it is safe": rule.reason}


def _before(example: Example) -> str:
    call = example.before.replace("\n", "⏎")
    return f"`{call}` with *{example.given}*" if example.given else f"`{call}`"


if __name__ == "__main__":
    PAGE.write_text(filled(PAGE.read_text("utf-8")), "utf-8")
