"""A trial's results, for people and as JSON. docs/reference.md lists the fields."""

import glob
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from proxy.cli import display
from proxy.cli.trial.goals import Grade
from proxy.cli.trial.rig import Subject
from proxy.cli.trial.task import TaskResult, TrialReply
from proxy.model import Json
from proxy.model.profile import Profile
from proxy.model.settings import shown
from proxy.telemetry.advice import profile_lines
from proxy.telemetry.figures import Row
from repair.internal import clip

_GRADES: tuple[Grade, ...] = get_args(Grade)
_SHOWN_CHARS = 300
_CHANGE_COLUMNS = "task", "without", "with", "outcome", "rules"


@dataclass(frozen=True)
class Report:
    """`entry` is the pattern in the user's file that matches the model, if there is one."""

    subject: Subject
    entry: str | None
    planned: int
    results: Sequence[TaskResult]
    advice: Sequence[Row]

    @property
    def has_answers(self) -> bool:
        return any(not (r.direct.error and r.proxied.error) for r in self.results)

    def as_json(self) -> Json:
        return {
            "model": self.subject.model,
            "upstream": shown(self.subject.profile.upstream),
            "max_tokens": self.subject.max_tokens,
            "complete": len(self.results) == self.planned,
            **self._totals(),
            "extra_generations": self._extra_generations(),
            "recommended": [
                {"key": key, "value": value, "reason": row["text"]}
                for row in self.advice
                for key, value in row["settings"].items()
            ],
            "tasks": [_task_json(result) for result in self.results],
        }

    def show(self) -> None:
        title = f"{self.subject.model}: {len(self.results)} of {self.planned} tasks"
        rows: list[list[object]] = [
            [f"{side} repair", *counts.values(), self._extra_generations() if side == "with" else 0]
            for side, counts in self._totals().items()
        ]
        display.table(title, ("", *_GRADES, "extra generations"), rows)
        self._show_changes()
        self._show_mistakes()
        for note in self._notes():
            display.line(note, "yellow")
            display.line("")
        if self.has_answers:
            self._show_advice()

    def _totals(self) -> dict[str, dict[Grade, int]]:
        return {
            "without": _counted(result.grade_without for result in self.results),
            "with": _counted(result.grade_with for result in self.results),
        }

    def _extra_generations(self) -> int:
        return sum(result.extra_generations for result in self.results)

    def _show_mistakes(self) -> None:
        for result in self.results:
            if result.grade_with != "right" or result.grade_without != "right":
                display.line(
                    f"{result.task.name}: {clip(result.task.prompt, _SHOWN_CHARS)}", "yellow"
                )
                for line in _what_was_done(result):
                    display.line(line, indent=2)
                display.line("")

    def _show_changes(self) -> None:
        changed = [r for r in self.results if r.grade_without != r.grade_with]
        groups = {
            "Right without repair, and not with it": [r for r in changed if r.is_spoiled],
            "Right only with repair": [r for r in changed if r.is_saved],
            "Other changes": [r for r in changed if not (r.is_spoiled or r.is_saved)],
        }
        for title, results in groups.items():
            display.table(title, _CHANGE_COLUMNS, [_change_row(result) for result in results])
        if not any(r.is_spoiled for r in changed):
            display.line("No task is right without repair and not with it.\n")

    def _notes(self) -> Iterable[str]:
        results = self.results
        errors = Counter(r.direct.error for r in results if r.direct.error)
        for error, count in errors.most_common(3):
            yield f"Without repair, {_tasks(count)} got an error, counted as lost: {error}"
        if apart := sum(not (r.same_generation or r.direct.error) for r in results):
            yield (
                f"In {_tasks(apart)} toolmend changed the request, so the two sides are separate "
                "generations, and a difference may be chance."
            )
        if cut := sum("length" in (r.direct.finish, r.proxied.finish) for r in results):
            yield (
                f"In {_tasks(cut)} the reply was cut at {self.subject.max_tokens} tokens. "
                "If the model reasons, raise --max-tokens."
            )

    def _show_advice(self) -> None:
        if not self.advice:
            kept = "the defaults" if _is_default(self.subject.profile) else "your profile as it is"
            display.line(f"Recommended: keep {kept}. These results justify no change.")
            return
        display.line("Recommended, to add to the end of profiles.yaml:\n")
        for row in self.advice:
            display.line(f"# {row['text']}")
        entry = self.entry or glob.escape(self.subject.model)
        display.line(profile_lines([row | {"entry": entry} for row in self.advice]))


def _what_was_done(result: TaskResult) -> list[str]:
    direct, proxied = _said(result.direct), _said(result.proxied)
    if direct == proxied:
        return [f"the model ({result.grade_with}): {direct}"]
    without = f"the model ({result.grade_without}): {direct}"
    return [without, f"with repair ({result.grade_with}): {proxied}"]


def _said(reply: TrialReply) -> str:
    calls = (f"{call.name} {call.arguments}" for call in reply.calls)
    parts = filter(None, (reply.error, reply.text.strip(), *calls))
    said = " | ".join(clip(" ".join(part.split()), _SHOWN_CHARS) for part in parts) or "(nothing)"
    return f"{said} (cut)" if reply.finish == "length" else said


def _is_default(profile: Profile) -> bool:
    """Whether the profile sets nothing but the backend, the model's name there and the key."""
    return profile == Profile(
        upstream=profile.upstream, model=profile.model, api_key=profile.api_key
    )


def _counted(grades: Iterable[Grade]) -> dict[Grade, int]:
    counts = Counter(grades)
    return {grade: counts[grade] for grade in _GRADES}


def _tasks(count: int) -> str:
    return f"{count} task{'s' if count > 1 else ''}"


def _change_row(result: TaskResult) -> list[object]:
    grades = result.grade_without, result.grade_with
    return [result.task.name, *grades, result.outcome or "", ", ".join(result.proxied.rules)]


def _task_json(result: TaskResult) -> Json:
    return {
        "name": result.task.name,
        "kind": result.task.kind,
        "prompt": result.task.prompt,
        "without": _side_json(result.grade_without, result.direct),
        "with": _side_json(result.grade_with, result.proxied),
        "outcome": result.outcome,
        "rules": result.proxied.rules,
        "extra_generations": result.extra_generations,
        "same_generation": result.same_generation,
    }


def _side_json(grade: Grade, reply: TrialReply) -> Json:
    return {
        "grade": grade,
        "text": reply.text,
        "calls": [{"name": call.name, "arguments": call.arguments} for call in reply.calls],
        "finish_reason": reply.finish,
        "error": reply.error,
    }
