"""Every change and refusal in a verdict, as rows that hold no argument's value."""

import re
from collections.abc import Iterable
from typing import TypedDict

from proxy.model.rules import RUNAWAY
from proxy.model.verdict import Judged, Verdict
from repair import Repaired, Unrepairable
from repair.internal import RULES, Rule, show_path

_NAME = re.compile(r"[\w$@./:\-]{1,128}")


class HintRow(TypedDict):
    tool: str
    rule: str
    path: str
    detail: str


def row(tool: str, rule: Rule, path: str = "$") -> HintRow:
    return HintRow(tool=tool, rule=rule.id, path=path, detail=rule.detail)


def call_hints(judged: Judged, tool: str = "") -> list[HintRow]:
    """`tool` stands in the rows in place of the call's own name."""
    outcome, tool = judged.outcome, tool or _name(judged)
    if isinstance(outcome, Unrepairable):
        rows = [row(tool, RULES[fault.reason], show_path(fault.path)) for fault in outcome.faults]
        return rows or [row(tool, RULES[outcome.reason])]
    hints = outcome.hints if isinstance(outcome, Repaired) else ()
    return [
        HintRow(tool=tool, rule=hint.rule, path=hint.path, detail=hint.detail) for hint in hints
    ]


def rule_hints(rules: Iterable[Rule]) -> list[HintRow]:
    return [row("", rule) for rule in rules]


def reply_hints(verdict: Verdict) -> list[HintRow]:
    problems = [RULES[verdict.problem.reason]] if verdict.problem else []
    runaways = [RUNAWAY] if verdict.stall is RUNAWAY else []  # a flood is a refused call
    return rule_hints([*verdict.rules, *runaways, *problems])


def hints_of(verdict: Verdict) -> list[HintRow]:
    return [*(hint for each in verdict.judged for hint in call_hints(each)), *reply_hints(verdict)]


def _name(judged: Judged) -> str:
    """A name that fits no tool may have arguments run into it."""
    is_known = not isinstance(judged.outcome, Unrepairable) or judged.outcome.tool
    return judged.tool if is_known or _NAME.fullmatch(judged.tool) else "(garbled)"
