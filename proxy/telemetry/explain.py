"""Telling what happened to a request, in the log and in the story that the store keeps of it.

Both hold names and rule ids, and never an argument's value.
"""

import json
import logging
from collections.abc import Sequence

from proxy.model import rules
from proxy.model.hints import HintRow, recorded_hints, rule_hints
from proxy.model.profile import Profile
from proxy.model.verdict import Stall, Step
from proxy.telemetry.account import Turn, by_subject, tool_label
from proxy.telemetry.logs import quoted_if_needed
from proxy.telemetry.requests import RequestRecord, current_request
from repair.internal import Rule

log, _access_log = logging.getLogger("toolmend"), logging.getLogger("toolmend.access")
_ACCESS_FIELDS = (
    "outcome",
    "error",
    "model",
    "reasks",
    "seconds",
    "first_token_seconds",
    "reask_seconds",
)


def access(record: RequestRecord) -> None:
    fields = record.when_over()
    known = (key for key in _ACCESS_FIELDS if fields[key] not in ("", None))
    rest = " ".join(f"{key}={quoted_if_needed(str(fields[key]))}" for key in known)
    values = record.method, quoted_if_needed(fields["path"]), record.status, rest
    _access_log.info("%s %s %d %s", *values, extra={"fields": fields})


def failure(record: RequestRecord) -> None:
    """Log a failed request. The backend's message is left out, since it may quote the prompt."""
    fields, reason = record.when_over(), record.reason and f": {record.reason}"
    values = (
        record.error,
        record.status,
        quoted_if_needed(fields["path"]),
        json.dumps(fields["model"]),
        reason,
    )
    log.warning("failed error=%s status=%d path=%s model=%s%s", *values, extra={"fields": fields})


def stall(model: str, outcome: str, met: Stall) -> None:
    rule, stopped = met.rule, ", and was stopped" if met.was_stopped else ""
    if rule not in (rules.RUNAWAY, rules.FLOOD):  # the turn's record has rows for these two
        current_request.get().note(outcome, 0, rule_hints([rule]))
    level = logging.WARNING if rule is rules.TURN_LOOP else logging.INFO
    fields = {"outcome": outcome, "model": model, "rule": rule.id, "stopped": met.was_stopped}
    values = rule.detail, stopped, json.dumps(model), rule.id, outcome
    log.log(level, "%s%s model=%s rule=%s outcome=%s", *values, extra={"fields": fields})


def mends(model: str, made: Sequence[Rule], profile: Profile) -> None:
    hints = rule_hints(made)
    current_request.get().note("mended", 0, hints)
    _log_changes("mended", model, 0, hints, profile)


def turn(record: RequestRecord, turn: Turn) -> None:
    """Add the rows of the turn's record to the request's story, and to the log."""
    record.last_resort, record.reask_results = turn.ending, tuple(turn.reask_results)
    if turn.profile.observe and turn.settled.outcome != "clean":
        record.would_be = turn.settled.outcome
    subjects = [(steps[0], _masked(turn, steps)) for steps in by_subject(turn.steps)]
    for first, hints in subjects:
        # The story's last resort stands for the error call, and a stall may have named the doubt.
        known = {step["rule"] for step in record.steps} if first.about == "doubt" else ()
        news = (h for h in hints if h["rule"] != rules.ERROR_CALL.id and h["rule"] not in known)
        record.note(first.outcome, first.attempt, news)
    lines: dict[tuple[object, ...], tuple[Step, list[HintRow]]] = {}
    for first, hints in subjects:
        if first.about != "doubt":
            key = first.attempt, id(first.verdict), first.call
            lines.setdefault(key, (first, []))[1].extend(hints)
    for first, hints in lines.values():
        _log_line(turn, first, hints)


def _masked(turn: Turn, steps: list[Step]) -> list[HintRow]:
    tool = tool_label(steps[0].tool, turn.allowed) if steps[0].about == "call" else ""
    return recorded_hints(steps, turn.allowed, tool)


def _log_line(turn: Turn, first: Step, hints: list[HintRow]) -> None:
    """Log the rows about one call, or those about one reply as a whole. A clean call has none."""
    verdict = first.verdict
    if hints:
        is_faulty_reply = verdict and first.about != "call" and (verdict.problem or verdict.stall)
        outcome = "refused" if is_faulty_reply else first.outcome
        _log_changes(outcome, turn.model, first.attempt, hints, turn.profile)
    elif first.about == "reask" and verdict and not verdict.refusals:
        text = "brought good calls" if verdict.judged else "brought only words"
        log.info("re-ask %d %s model=%s", first.attempt, text, json.dumps(turn.model))


def _log_changes(
    kind: str, model: str, attempt: int, hints: list[HintRow], profile: Profile
) -> None:
    observed = profile.observe
    made = " ".join(hint["rule"] + f"@{hint['path']}".removesuffix("@$") for hint in hints[:8])
    tool = hints[0]["tool"] if hints else ""
    fields = {"outcome": kind, "model": model, "tool": tool, "attempt": attempt, "hints": hints}
    where = f" on re-ask {attempt}" if attempt else " (observed only)" if observed else ""
    extra = {"fields": fields | {"observed": observed}}
    line = "%s%s model=%s tool=%s %s"
    log.info(line, kind, where, json.dumps(model), quoted_if_needed(tool or "-"), made, extra=extra)
