import sqlite3
from datetime import UTC, datetime
from pathlib import Path

import click

from proxy.cli import display, options
from proxy.model import Json
from proxy.model.profile import Profiles
from proxy.telemetry import queries
from proxy.telemetry.advice import advice_for, profile_lines
from proxy.telemetry.figures import FATES

_TURN_COLUMNS = ("turns", "ok without", "ok with proxy", "re-asks", "re-ask tokens")
_TOOL_COLUMNS = ("model", "tool", "calls", "clean", "repaired", "reasked", "refused")
_CAPTURE_COLUMNS = ("id", "model", "tool", "shape", "outcome", "request_id")
_WOULD = {"repaired": "would_repair", "refused": "would_refuse"}
_ACTION_COLUMNS = ("kind", "name", "count", "detail")
_LATEST_CAPTURES = 10


@click.command()
@click.option("--since", default="7d", show_default=True, help="Such as 30m, 24h, 7d or 2w.")
@click.option("--period", type=click.Choice(list(queries.PERIODS)), help="The size of a time row.")
@click.option("--model", default="*", help="A glob on the model's name.")
@click.option("--tool", default="*", help="A glob on the tool's name, for the tables of calls.")
@options.profiles
@options.store
@options.as_json
def stats(
    since: str,
    period: str | None,
    model: str,
    tool: str,
    profiles: Path | None,
    store: Path,
    as_json: bool,
) -> None:
    """Show the dashboard's figures and advice: by model, period, fault and tool.

    Exits with 0, or with 2 for bad flags or a store that cannot be read.
    """
    try:
        summary = queries.summary(store, queries.seconds(since), period, model, tool)
        recent = queries.captures(store, _LATEST_CAPTURES)
    except ValueError as error:
        raise options.BadInput(f"--since: {error}") from None
    except (sqlite3.Error, OSError) as error:
        raise options.BadInput(f"{store} cannot be read: {error}") from None
    summary["captures"] = [
        {key: row[key] for key in (*_CAPTURE_COLUMNS, "observed")} for row in recent
    ]
    summary["advice"] = advice_for(summary, _profiles(profiles))
    if as_json:
        display.print_json(summary)
    elif summary["models"] or summary["stalls"]:
        _show_turns(summary)
        _show_calls(summary)
        _show_advice(summary["advice"])
    else:
        display.line(f"No calls in the last {since} in {store}.")
    if not as_json:
        _show_other_traffic(summary)


def _profiles(given: Path | None) -> Profiles:
    """Load the profiles, which only the advice needs.

    A mistake in a file that the user named is an error. In a file that we found, it is a warning.
    """
    try:
        return options.load_profiles(given, use="offline").current
    except options.BadInput as error:
        if given:
            raise
        click.echo(f"The advice ignores {display.inert(error.message)}", err=True)
        return Profiles()


def _show_other_traffic(summary: Json) -> None:
    rows = [[row[key] for key in ("count", "detail")] for row in summary["troubles"]]
    display.table("Requests that failed or were not checked", ("count", "what"), rows)


def _show_turns(summary: Json) -> None:
    total = summary["total"]
    display.line(
        f"{total['turns']} turns: {_percent(total['percent_direct'])} ok without the proxy, "
        f"{_percent(total['percent_proxied'])} with it."
    )
    if total["would_repair"] or total["would_refuse"]:
        display.line(
            f"Under `observe` the client got the faults: {total['would_repair']} turns would be "
            f"repaired, and {total['would_refuse']} would be refused."
        )
    if total["let_through"]:
        display.line(f"{total['let_through']} invalid turns passed under `unknown_keys: allow`.")
    click.echo()
    models = [
        [
            row["model"],
            *_turns(row),
            row["faulty"],
            row["unsaved"],
            *_recognised(summary, row["model"]),
        ]
        for row in sorted(summary["models"], key=lambda row: row["rank"])
    ]
    columns = ("model", *_TURN_COLUMNS, "faulty", "not saved", "client", "server")
    display.table(
        "By model, ranked by the share of turns not saved, and then of faulty ones", columns, models
    )
    period = summary["period"]
    times = [[_time(row["start"], period), *_turns(row)] for row in summary["timeline"]]
    display.table(f"By {period}", ("start (UTC)", *_TURN_COLUMNS), times)


def _show_calls(summary: Json) -> None:
    fates = [fate for fate in FATES if any(row[fate] for row in summary["rules"])]
    tools = list(map(_without_the_observed, summary["tools"]))
    observed = list(_WOULD.values()) if any(row["observed"] for row in tools) else []
    for title, columns, rows in (
        ("Commonest faults", ("rule", "count", *fates, "title"), summary["rules"]),
        ("Stalls", ("rule", "seen", "result"), summary["stalls"]),
        ("By tool", (*_TOOL_COLUMNS, *observed), tools),
        ("Last resorts, and changes to requests and replies", _ACTION_COLUMNS, summary["actions"]),
        (
            "Latest captures, for `check --capture ID` and `report ID`",
            _CAPTURE_COLUMNS,
            list(map(_with_its_fate, summary["captures"])),
        ),
    ):
        heads = [column.replace("_", " ") for column in columns]
        display.table(title, heads, [[row[column] for column in columns] for row in rows])
    if cut := [name for name in summary["truncated"] if name in ("models", "timeline", "tools")]:
        display.line(f"Only the first {queries.MAX_ROWS} rows are shown of: {', '.join(cut)}.\n")


def _without_the_observed(tool: Json) -> Json:
    """Count a call as repaired or refused only if that really happened."""
    return tool | {outcome: tool[outcome] - tool[would] for outcome, would in _WOULD.items()}


def _with_its_fate(capture: Json) -> Json:
    would = "would be " if capture["observed"] else ""
    return capture | {"outcome": would + capture["outcome"]}


def _show_advice(advice: list[Json]) -> None:
    for row in advice:
        display.line(f"{row['title']} ({row['model']})", "yellow")
        parts = row["text"], row["scope"], row["command"]
        display.line("\n".join(filter(None, parts)) + "\n", indent=2)
    if lines := profile_lines(advice):
        display.line("Add the lines that you agree with to the end of profiles.yaml:\n")
        display.line(lines.rstrip())


def _turns(row: Json) -> list[object]:
    shares = _percent(row["percent_direct"]), _percent(row["percent_proxied"])
    return [row["turns"], *shares, row["reasks"], row["reask_tokens"]]


def _recognised(summary: Json, model: str) -> list[str]:
    events = [event for event in summary["events"] if event["model"] == model]
    return [
        ", ".join(event["name"] for event in events if event["kind"] == kind)
        for kind in ("client", "server")
    ]


def _percent(share: float | None) -> str:
    return "none" if share is None else f"{share:g}%"


def _time(seconds: int, period: str) -> str:
    form = "%Y-%m-%d" if period == "day" else "%Y-%m-%d %H:%M"
    return datetime.fromtimestamp(seconds, UTC).strftime(form)
