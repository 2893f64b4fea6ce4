"""Every change and refusal in a verdict, as rows that hold no argument's value."""

import re
from collections.abc import Iterable
from typing import TypedDict

from proxy.model.calls import AllowedTools
from proxy.model.rules import RUNAWAY
from proxy.model.verdict import Judged, Verdict
from repair import Repaired, Unrepairable
from repair.internal import RULES, Path, Rule, fold, show_path

_NAME = re.compile(r"[\w$@./:\-]{1,128}")


class HintRow(TypedDict):
    tool: str
    rule: str
    path: str
    detail: str


def row(tool: str, rule: Rule, path: str = "$") -> HintRow:
    return HintRow(tool=tool, rule=rule.id, path=path, detail=rule.detail)


def call_hints(judged: Judged) -> list[HintRow]:
    """For the client, which has the call itself, and for a capture."""
    outcome, tool = judged.outcome, _name(judged)
    if isinstance(outcome, Unrepairable):
        return [row(tool, rule, show_path(path)) for rule, path in _findings(judged)]
    hints = outcome.hints if isinstance(outcome, Repaired) else ()
    return [
        HintRow(tool=tool, rule=hint.rule, path=hint.path, detail=hint.detail) for hint in hints
    ]


def recorded_hints(judged: Judged, allowed: AllowedTools, tool: str) -> list[HintRow]:
    """For the log and the store, with `tool` as the tool's name.

    A key that the schema does not declare is written `*`, since in a map it is the user's data.
    """
    declared = allowed.toolset.by_name.get(judged.tool)
    keys = declared.schema().keys if declared else frozenset()

    def shown(step: str | int) -> str:
        return show_path((step,))[1:] if isinstance(step, int) or fold(step) in keys else ".*"

    return [row(tool, rule, "$" + "".join(map(shown, path))) for rule, path in _findings(judged)]


def _findings(judged: Judged) -> list[tuple[Rule, Path]]:
    """Each rule that changed or refused the call, and where in its arguments."""
    outcome = judged.outcome
    if isinstance(outcome, Unrepairable):
        faults = [(RULES[fault.reason], fault.path) for fault in outcome.faults]
        return faults or [(RULES[outcome.reason], ())]
    hints = outcome.hints if isinstance(outcome, Repaired) else ()
    return [(RULES[hint.rule], hint.steps) for hint in hints]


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
