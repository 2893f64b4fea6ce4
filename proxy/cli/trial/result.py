"""How one task went, without repair and with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from proxy.cli.trial.goals import Grade
from proxy.cli.trial.reply import TrialReply
from proxy.cli.trial.task import Task
from proxy.model import rules
from proxy.telemetry.advice.evidence import Graded, Grading


@dataclass(frozen=True)
class TaskResult:
    """`outcome` is the proxy's. With `same_generation`, both replies began as one answer."""

    task: Task
    direct: TrialReply
    proxied: TrialReply
    outcome: str | None
    extra_generations: int
    same_generation: bool

    @cached_property
    def grade_without(self) -> Grade:
        return self.task.grade(self.direct)

    @cached_property
    def grade_with(self) -> Grade:
        return self.task.grade(self.proxied)

    @property
    def is_saved(self) -> bool:
        return self.grade_with == "right" and self.grade_without != "right"

    @property
    def is_spoiled(self) -> bool:
        return self.grade_without == "right" and self.grade_with != "right"


def graded(results: Sequence[TaskResult]) -> Graded:
    """The tasks of each kind that advice goes by."""
    reasked = [r for r in results if r.outcome == "reasked" and r.grade_with == "wrong"]
    made_up = [r for r in reasked if r.task.kind == "missing value"]
    rescued = [r for r in results if "leaked-call" in r.proxied.rules]
    kinds: dict[Grading, list[TaskResult]] = {
        "made up": made_up,
        "made up under force": [r for r in made_up if rules.CONSTRAINED.id in r.proxied.rules],
        "wrong by a re-ask": reasked,
        "saved by a re-ask": [r for r in results if r.extra_generations and r.is_saved],
        "saved by a rescue": [r for r in rescued if r.is_saved],
        "spoiled by a rescue": [r for r in rescued if r.is_spoiled],
        "saved": [r for r in results if r.is_saved],
        # Between two generations, a difference may be chance.
        "spoiled": [r for r in results if r.is_spoiled and r.same_generation],
    }
    return {kind: [result.task.name for result in each] for kind, each in kinds.items()}
