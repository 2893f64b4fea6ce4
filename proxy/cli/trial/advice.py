"""The profile lines that a trial's results justify."""

from collections.abc import Sequence
from dataclasses import dataclass

from proxy.cli.trial.result import TaskResult
from proxy.model import rules
from proxy.model.profile import Profile
from repair.internal import RULES, listed

_LEAKED_CALL = RULES["leaked-call"]
_ENOUGH_TO_TELL = 3  # tasks that were re-asked in vain


@dataclass(frozen=True)
class TrialAdvice:
    key: str
    value: bool | int | str
    reason: str


def advice_on(results: Sequence[TaskResult], profile: Profile) -> list[TrialAdvice]:
    """Changes to `profile`, under which the results came about."""
    # Only the first of these that applies: each would make those after it pointless or unsafe.
    on_reasks = _no_constraint(results) or _no_retries(results) or _peek(results, profile)
    lines = [line for line in (on_reasks, _no_rescue(results)) if line]
    return lines or [line for line in [_no_repair(results)] if line]


def _no_constraint(results: Sequence[TaskResult]) -> TrialAdvice | None:
    made_up = _made_up(results)
    if not made_up or any(rules.CONSTRAINED.id not in r.proxied.rules for r in made_up):
        return None
    return TrialAdvice("constrain", False, f"a forced re-ask made up a value in {_names(made_up)}")


def _no_retries(results: Sequence[TaskResult]) -> TrialAdvice | None:
    asked = [r for r in results if r.extra_generations]
    saved = [r for r in asked if r.is_saved]
    wrong = [r for r in asked if r.outcome == "reasked" and r.grade_with == "wrong"]
    price = f"; this gives up {_names(saved)}" if saved else ""
    if made_up := _made_up(results):
        return TrialAdvice("retries", 0, f"a re-ask made up a value in {_names(made_up)}{price}")
    if len(wrong) > len(saved):
        return TrialAdvice("retries", 0, f"a re-ask brought a wrong call in {_names(wrong)}{price}")
    if len(asked) >= _ENOUGH_TO_TELL and not saved:
        cost = sum(r.extra_generations for r in asked)
        return TrialAdvice("retries", 0, f"{cost} extra generations saved no task")
    return None


def _peek(results: Sequence[TaskResult], profile: Profile) -> TrialAdvice | None:
    signs = {rules.SWALLOWED.id, rules.RECOVERED_CALL.id}
    read_late = [r for r in results if r.is_saved and signs <= set(r.proxied.rules)]
    if profile.peek != "auto" or not read_late:
        return None
    reason = f"a swallowed call took a second generation to read in {_names(read_late)}"
    return TrialAdvice("peek", "always", reason)


def _no_rescue(results: Sequence[TaskResult]) -> TrialAdvice | None:
    rescued = [r for r in results if _LEAKED_CALL.id in r.proxied.rules]
    saved, spoiled = [r for r in rescued if r.is_saved], [r for r in rescued if r.is_spoiled]
    if not spoiled or len(saved) > len(spoiled):
        return None
    price = f"; this gives up {_names(saved)}" if saved else ""
    return TrialAdvice("rescue", False, f"text was taken for a call in {_names(spoiled)}{price}")


def _no_repair(results: Sequence[TaskResult]) -> TrialAdvice | None:
    """Between two generations, a difference may be chance."""
    spoiled = [r for r in results if r.is_spoiled and r.same_generation]
    if len(spoiled) <= sum(r.is_saved for r in results):
        return None
    return TrialAdvice("repair", False, f"it spoiled more tasks than it saved: {_names(spoiled)}")


def _made_up(results: Sequence[TaskResult]) -> list[TaskResult]:
    reasked = (r for r in results if r.outcome == "reasked")
    return [r for r in reasked if r.task.kind == "missing value" and r.grade_with == "wrong"]


def _names(results: Sequence[TaskResult]) -> str:
    return listed([result.task.name for result in results], 4)
