"""How one task went, without repair and with it."""

from dataclasses import dataclass
from functools import cached_property

from proxy.cli.trial.goals import Grade
from proxy.cli.trial.reply import TrialReply
from proxy.cli.trial.task import Task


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
