"""The log's lines about a request. They hold names and rule ids, and never a value."""

import json
import logging

from proxy.model import rules
from proxy.model.calls import AllowedTools
from proxy.model.hints import HintRow, recorded_hints, reply_hints, rule_hints
from proxy.model.profile import Profile
from proxy.model.verdict import Settled, Stall, Verdict
from proxy.telemetry.account import tool_label
from proxy.telemetry.logs import quoted_if_needed
from proxy.telemetry.requests import RequestRecord, current_request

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
    """A backend's own words may quote the prompt, so they are left out."""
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
    if rule not in (rules.RUNAWAY, rules.FLOOD):  # the verdict's lines have those
        current_request.get().note(outcome, 0, rule_hints([rule]))
    level = logging.WARNING if rule is rules.TURN_LOOP else logging.INFO
    fields = {"outcome": outcome, "model": model, "rule": rule.id, "stopped": met.was_stopped}
    values = rule.detail, stopped, json.dumps(model), rule.id, outcome
    log.log(level, "%s%s model=%s rule=%s outcome=%s", *values, extra={"fields": fields})


def turn(model: str, allowed: AllowedTools, profile: Profile, settled: Settled) -> None:
    for verdict in settled.first:
        _verdict(model, allowed, profile, 0, verdict)
    for attempt, reask in enumerate(settled.reasks, 1):
        if reask.verdict:
            _verdict(model, allowed, profile, attempt, reask.verdict)
    if hints := rule_hints(settled.rules):
        changes("refused" if settled.outcome == "refused" else "repaired", model, 0, hints, profile)


def _verdict(
    model: str, allowed: AllowedTools, profile: Profile, attempt: int, verdict: Verdict
) -> None:
    """One line for each call that was not clean, and one for the reply as a whole."""
    for judged in verdict.judged:
        if judged.status != "clean":
            hints = recorded_hints(judged, allowed, tool_label(judged.tool, allowed))
            changes(judged.status, model, attempt, hints, profile)
    if hints := reply_hints(verdict):
        changes(
            "refused" if verdict.problem or verdict.stall else "repaired",
            model,
            attempt,
            hints,
            profile,
        )
    elif attempt and not verdict.refusals:
        text = "brought good calls" if verdict.judged else "brought only words"
        log.info("re-ask %d %s model=%s", attempt, text, json.dumps(model))


def changes(kind: str, model: str, attempt: int, hints: list[HintRow], profile: Profile) -> None:
    observed = profile.observe
    current_request.get().note(kind, attempt, hints)
    made = " ".join(hint["rule"] + f"@{hint['path']}".removesuffix("@$") for hint in hints[:8])
    tool = hints[0]["tool"] if hints else ""
    fields = {"outcome": kind, "model": model, "tool": tool, "attempt": attempt, "hints": hints}
    where = f" on re-ask {attempt}" if attempt else " (observed only)" if observed else ""
    extra = {"fields": fields | {"observed": observed}}
    line = "%s%s model=%s tool=%s %s"
    log.info(line, kind, where, json.dumps(model), quoted_if_needed(tool or "-"), made, extra=extra)
