"""`toolmend trial`: built-in tasks against the user's own model, with repair and without."""

import asyncio
import logging
import signal
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import click
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from yarl import URL

from proxy.cli import display, options
from proxy.cli.options import setting
from proxy.cli.trial.report import Report
from proxy.cli.trial.rig import BackendFailed, Subject, rigged
from proxy.cli.trial.task import Task, TaskResult, graded
from proxy.cli.trial.tasks import TASKS
from proxy.config.profile_file import ProfileFile
from proxy.config.profile_parser import Overrides
from proxy.model.errors import ApiError
from proxy.model.profile import Profiles
from proxy.server import process
from proxy.telemetry import queries
from proxy.telemetry.advice import advice_for
from proxy.upstream.discovery import DiscoveryError

_FAILURES = (ApiError, BackendFailed, DiscoveryError, process.StartError)


class Interrupted(click.ClickException):
    exit_code = 128 + signal.SIGINT


def _chosen(_: click.Context, __: click.Parameter, patterns: Sequence[str]) -> Sequence[Task]:
    names = [task.name for task in TASKS]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise click.BadParameter(f"no task matches {pattern!r}. They are: {', '.join(names)}")
    return [task for task in TASKS if any(fnmatchcase(task.name, p) for p in patterns or ["*"])]


@click.command()
@click.argument("model", callback=options.model_name)
@click.option(
    "--only",
    "tasks",
    multiple=True,
    metavar="GLOB",
    callback=_chosen,
    help="Ask only the tasks with such a name, as in 'edit-*'. May be repeated.",
)
@setting(
    "--max-tokens",
    type=click.IntRange(min=1),
    default=512,
    help="The limit for each generation. Raise it for a model that reasons.",
)
@options.upstream
@options.profiles
@options.overrides
@options.ca_file
@options.as_json
def trial(
    model: str,
    tasks: Sequence[Task],
    max_tokens: int,
    upstream: URL | None,
    profiles: Path | None,
    overrides: Overrides,
    ca_file: Path | None,
    as_json: bool,
) -> None:
    """Measure what repair does for a model, and recommend a profile.

    Asks MODEL a set of an agent's tasks, and grades each reply without repair and with it. No
    call is run.

    Exits with 1 if the backend or the model is missing or fails, 2 for a mistake in the flags or
    the profiles, and 130 on Ctrl-C. The tasks that were finished are still reported.
    """
    file = options.load_profiles(profiles, upstream, overrides)
    for note in file.notes:
        display.say(note)
    subject = Subject(model, file.current.for_model(model), ca_file, max_tokens)
    entry = next(iter(file.current.matches(model)), None)
    # The proxy's log would repeat the report, and break up the progress bar.
    logging.getLogger("toolmend").addHandler(logging.NullHandler())
    with tempfile.TemporaryDirectory(prefix="toolmend-") as folder:
        store = Path(folder, "telemetry.db")
        results, failure = process.run_loop(_ask_all(subject, file, tasks, store))
        summary = queries.summary(store, queries.seconds("52w"))
    advice = advice_for(summary, Profiles(subject.on_trial), graded(results))
    advice = [row for row in advice if row["settings"]]
    report = Report(subject, entry, len(tasks), results, advice)
    if results and as_json:
        display.print_json(report.as_json())
    elif results:
        report.show()
    if failure:
        raise failure
    if not report.has_answers:
        error = display.inert(results[0].direct.error)
        raise click.ClickException(f"The backend answered no task. Its first error was {error}")


async def _ask_all(
    subject: Subject, file: ProfileFile, tasks: Sequence[Task], store: Path
) -> tuple[list[TaskResult], click.ClickException | None]:
    """Return the results of the finished tasks, and the error that ended the trial, if any."""
    results: list[TaskResult] = []
    try:
        async with rigged(subject, file, store) as rig:
            with _progress() as progress:
                bar = progress.add_task("", total=len(tasks))
                for task in tasks:
                    progress.update(bar, description=task.name)
                    results.append(await rig.ask(task))
                    progress.console.print(_log_line(results[-1]), highlight=False)
                    progress.advance(bar)
    except _FAILURES as error:
        return results, click.ClickException(display.inert(error))
    except asyncio.CancelledError:  # asyncio turns Ctrl-C into a cancellation
        return results, Interrupted(f"Interrupted after {len(results)} of {len(tasks)} tasks.")
    return results, None


def _progress() -> Progress:
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}"
    # It is redrawn only once a second, because the model may be running on the same CPU.
    return Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=1)


def _log_line(result: TaskResult) -> str:
    return f"{result.task.name}: {result.grade_without} without repair, {result.grade_with} with it"
