"""Every change and refusal in a verdict, as rows that hold no argument's value."""

from proxy.turn.judge import Judged, Verdict
from repair import Repaired, Unrepairable
from repair.catalog import REFUSALS, REPAIRS, REPLY_RULES
from repair.values import safe_name, show_path

Row = dict[str, str]
_DETAILS = REPAIRS | REFUSALS | REPLY_RULES


def row(tool: str, rule: str, path: str = "$", detail: str = "") -> Row:
    return {"tool": tool, "rule": rule, "path": path, "detail": detail or _DETAILS[rule]}


def tool_of(judged: Judged) -> str:
    """The tool's name, fit for a log or a label."""
    outcome = judged.outcome
    name = outcome.tool if isinstance(outcome, Unrepairable) else outcome.calls[0].name
    return safe_name(name or judged.call.name)


def call_hints(judged: Judged) -> list[Row]:
    if judged.hints is None:
        judged.hints = _call_hints(judged)
    return judged.hints


def _call_hints(judged: Judged) -> list[Row]:
    outcome, tool = judged.outcome, tool_of(judged)
    if isinstance(outcome, Unrepairable):
        rows = [row(tool, fault.reason, show_path(fault.path)) for fault in outcome.faults]
        return rows or [row(tool, outcome.reason)]
    hints = outcome.hints if isinstance(outcome, Repaired) else ()
    return [row(tool, hint.rule, hint.path, hint.detail) for hint in hints]


def reply_hints(verdict: Verdict) -> list[Row]:
    rules = [*verdict.rules, verdict.problem.reason] if verdict.problem else verdict.rules
    return [row("", rule) for rule in rules]


def hints_of(verdict: Verdict) -> list[Row]:
    return [*(hint for j in verdict.judged for hint in call_hints(j)), *reply_hints(verdict)]
