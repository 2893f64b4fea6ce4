import json
from importlib.metadata import version
from pathlib import Path

import click

from proxy.cli import cases, display, options
from proxy.cli.check import captures, outcome_of_case
from proxy.cli.options import BadInput
from proxy.model import Json
from repair.internal import listed


@click.command()
@click.argument("capture", type=int, required=False)
@click.option("--request", metavar="ID", help="A request's id, in place of CAPTURE.")
@click.option(
    "-o",
    "--output",
    type=options.FILE,
    show_default="report-CAPTURE.jsonl",
    help="The file to write. It must be new.",
)
@options.profiles
@options.store
def report(
    capture: int | None,
    request: str | None,
    output: Path | None,
    profiles: Path | None,
    store: Path,
) -> None:
    """Write a captured call as a file for a bug report, and show what it holds.

    CAPTURE is a number from `stats` or the dashboard, of a proxy that ran with --capture. Nothing
    is sent anywhere. `toolmend check FILE` replays the file.

    Exits with 0, or with 2 for bad input.
    """
    if (capture is None) == (request is None):
        raise BadInput("give exactly one of CAPTURE and --request")
    found, *others = captures(store, capture, request)
    if others:
        numbers = listed([str(each["id"]) for each in (found, *others)])
        raise BadInput(f"that request has several captures; give one of {numbers}")
    settings = found["profile"]
    if settings is None:  # the capture was migrated from a store that kept no profiles
        file = options.load_profiles(profiles, use="offline")
        settings = file.current.for_model(found["model"]).settings()
    case = cases.case_of(found, settings, version("toolmend"))
    path = output or Path(f"report-{found['id']}.jsonl")
    try:
        with path.open("x", encoding="utf-8") as out:
            out.write(json.dumps(case) + "\n")
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}") from None
    _show(case, path)


def _show(case: Json, path: Path) -> None:
    display.line(f"{path} holds all of this, and no prompt, key or address:\n")
    for key, value in case.items():
        display.line(f"{key}: {json.dumps(value, ensure_ascii=False)}", indent=2)
    display.line(
        "\nRead it before you share it: the model may have copied secrets into its call.", "yellow"
    )
    display.line("`expect` is what toolmend did. If that was wrong, say there what it should be.")
    if (outcome := outcome_of_case(case)) != case["expect"]["outcome"]:
        text = f"By itself the call is {outcome}, so say what else the reply or its history held."
        display.line(text, "yellow")
