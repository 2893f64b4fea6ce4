"""The one record of a turn, and the hints that are made from it.

`steps_of` lists all that happened in a turn as rows. The response's `toolmend` object, the log,
the metrics and the store are all made from those rows. A hint is a row as others are shown it: it
names a tool, a rule and a path, and never holds an argument's value.
"""

import re
from collections.abc import Iterable, Iterator
from typing import TypedDict

from proxy.model.calls import AllowedTools
from proxy.model.rules import RUNAWAY
from proxy.model.verdict import Judged, Reask, ReaskResult, Settled, Step, Verdict
from repair import Repaired, Unrepairable
from repair.internal import RULES, Path, Rule, fold, show_path

_NAME = re.compile(r"[\w$@./:\-]{1,128}")


class HintRow(TypedDict):
    tool: str
    rule: str
    path: str
    detail: str


def steps_of(settled: Settled) -> tuple[Step, ...]:
    """List what happened: in the first answer, then in each re-ask, and last on the way out."""
    steps: list[Step] = []
    for verdict in settled.first:
        steps += _verdict_steps(verdict, 0)
        if (doubt := verdict.doubt) and (settled.reasks or verdict.stall):
            tool = doubt.tools[0] if len(doubt.tools) == 1 else ""
            steps.append(Step(0, "doubt", "doubted", doubt.rule, tool, verdict=verdict))
    for attempt, reask in enumerate(settled.reasks, 1):
        if reask.verdict:
            steps += _verdict_steps(reask.verdict, attempt)
        is_accepted = settled.outcome == "reasked" and attempt == len(settled.reasks)
        result = "accepted" if is_accepted else _why_not_accepted(reask)
        steps.append(Step(attempt, "reask", result, verdict=reask.verdict))
    is_refused = settled.outcome == "refused"
    for rule in settled.rules:
        steps.append(Step(0, "delivery", "refused" if is_refused else "repaired", rule))
    return tuple(steps)


def _why_not_accepted(reask: Reask) -> ReaskResult:
    if reask.verdict is None:
        return "failed"
    if reask.verdict.refusals or reask.verdict.stall:
        return "faulty"
    return "unused" if reask.verdict.judged else "words"


def _verdict_steps(verdict: Verdict, attempt: int) -> Iterator[Step]:
    for number, judged in enumerate(verdict.judged):
        status, tool = judged.status, judged.tool
        for rule, path, detail in _findings(judged) or [(None, (), "")]:
            yield Step(attempt, "call", status, rule, tool, path, detail, verdict, number)
    for rule in verdict.rules:
        yield Step(attempt, "reply", "repaired", rule, verdict=verdict)
    if verdict.stall is RUNAWAY:  # a flood needs no row here, since it is a refused call
        yield Step(attempt, "runaway", "refused", RUNAWAY, verdict=verdict)
    if verdict.problem:
        yield Step(attempt, "problem", "refused", RULES[verdict.problem.reason], verdict=verdict)


def _findings(judged: Judged) -> list[tuple[Rule | None, Path, str]]:
    """List each rule that changed or refused the call, with its place and its own words."""
    outcome = judged.outcome
    if isinstance(outcome, Unrepairable):
        faults = [(fault.reason, fault.path) for fault in outcome.faults] or [(outcome.reason, ())]
        return [(RULES[reason], path, "") for reason, path in faults]
    hints = outcome.hints if isinstance(outcome, Repaired) else ()
    return [(RULES[hint.rule], hint.steps, hint.detail) for hint in hints]


def row(tool: str, rule: Rule, path: str = "$", detail: str = "") -> HintRow:
    return HintRow(tool=tool, rule=rule.id, path=path, detail=detail or rule.detail)


def client_hints(steps: Iterable[Step]) -> list[HintRow]:
    """Make the hints for the client. It has the call itself, so every key is written out."""
    return [
        row(_name(step.judged) if step.judged else "", step.rule, show_path(step.path), step.detail)
        for step in steps
        if step.rule
    ]


def recorded_hints(steps: Iterable[Step], allowed: AllowedTools, tool: str) -> list[HintRow]:
    """Make the hints for the log and the store, with `tool` as the tool's name.

    A key that the schema does not declare is written as `*`, because the keys of a map are the
    user's data: `$.pay["ann@example.com"]` becomes `$.pay.*`.
    """

    def masked(step: Step) -> str:
        declared = allowed.toolset.by_name.get(step.tool)
        keys = declared.schema().keys if declared else frozenset()
        return "$" + "".join(
            show_path((part,))[1:] if isinstance(part, int) or fold(part) in keys else ".*"
            for part in step.path
        )

    return [row(tool, step.rule, masked(step)) for step in steps if step.rule]


def rule_hints(rules: Iterable[Rule]) -> list[HintRow]:
    """Make hints for rules that concern no single call."""
    return [row("", rule) for rule in rules]


def call_hints(judged: Judged) -> list[HintRow]:
    """Make the client's hints for one call."""
    found, tool = _findings(judged), _name(judged)
    return [row(tool, rule, show_path(path), detail) for rule, path, detail in found if rule]


def reply_hints(verdict: Verdict) -> list[HintRow]:
    """Make the client's hints for a reply as a whole, without those for its calls."""
    return client_hints(step for step in _verdict_steps(verdict, 0) if step.about != "call")


def hints_of(verdict: Verdict) -> list[HintRow]:
    """Make the client's hints for a reply and all its calls."""
    return client_hints(_verdict_steps(verdict, 0))


def _name(judged: Judged) -> str:
    """Return the call's name, unless it fits no tool and may have arguments run into it."""
    is_known = not isinstance(judged.outcome, Unrepairable) or judged.outcome.tool
    return judged.tool if is_known or _NAME.fullmatch(judged.tool) else "(garbled)"
