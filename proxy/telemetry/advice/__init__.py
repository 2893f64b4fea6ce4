"""What an operator can do about the figures, for the dashboard, `stats` and `trial` alike."""

import glob
import math
import textwrap
from collections import defaultdict
from collections.abc import Mapping

import yaml

from proxy.model import Json
from proxy.model.profile import Profiles
from proxy.telemetry.advice.advisers import ADVISERS
from proxy.telemetry.advice.evidence import Advice, Graded, evidence_in
from proxy.telemetry.figures import Row
from repair.internal import listed


def advice_for(
    summary: Mapping[str, Json], profiles: Profiles, graded: Graded | None = None
) -> list[Row]:
    """Return the advice for a summary, given the `profiles` that are in force now.

    Settings that are known to mend turns come first, since following them may make the other advice
    unnecessary. Within each group, the advice that concerns the most turns comes first.
    """
    models = [row["model"] for row in summary["models"]]
    rows = [
        _row(advice, evidence.sums["model"], profiles)
        for evidence in evidence_in(summary, profiles, graded or {})
        if evidence.profile.repair
        for adviser in ADVISERS
        for advice in adviser(evidence)
    ]
    sharing = defaultdict(list)
    for model in models if rows else ():
        sharing[_entry(model, profiles)].append(model)
    rows = [row | {"scope": _scope(row, sharing[row["entry"]])} for row in rows]
    return sorted(rows, key=lambda row: (not row["tried"], -row["count"]))


def profile_lines(rows: list[Row]) -> str:
    """Return a `profiles:` section with the settings of all these rows, or "" if they have none.

    It ends with a newline, so that several can be appended to a profiles file one after another.
    """
    names: dict[str, str] = {}  # a file may not have two entries that differ only in case
    entries: dict[str, dict[str, Json]] = {}
    for row in rows:
        for key, value in row["settings"].items():
            entry = entries.setdefault(names.setdefault(row["entry"].lower(), row["entry"]), {})
            # Two models under one entry may each need aliases of their own.
            entry[key] = entry.get(key, {}) | value if key == "aliases" else value
    blocks = [_block(name, settings) for name, settings in entries.items()]
    return "".join(["profiles:\n", *blocks]) if blocks else ""


def _block(name: str, settings: dict[str, Json]) -> str:
    """Write one entry. Its name is always quoted, so that the user can safely make it a glob."""
    quoted = yaml.safe_dump(name, default_style='"', allow_unicode=True, width=math.inf).strip()
    return f"  {quoted}:\n" + textwrap.indent(yaml.safe_dump(settings, sort_keys=False), "    ")


def _row(advice: Advice, model: str, profiles: Profiles) -> Row:
    row = {"model": model, "entry": _entry(model, profiles), **vars(advice)}
    return row | {"profile": profile_lines([row]) or None}


def _entry(model: str, profiles: Profiles) -> str:
    """Return the entry that applies to the model, or else the name for a new one.

    Only one entry applies to a model, so adding a second would switch off the settings that it has.
    """
    entries = profiles.matches(model)
    return entries[0] if entries else glob.escape(model) or "*"


def _scope(row: Row, models: list[str]) -> str | None:
    """Say whom else the settings change, if their entry is a glob. `models` now use that entry."""
    entry, model = row["entry"], row["model"]
    if not row["settings"] or entry.lower() in (model.lower(), glob.escape(model).lower()):
        return None
    others = [each for each in models if each != model]
    seen = f", including {listed(others, 4)}" if others else ""
    return f"This changes every model that uses the entry {entry}{seen}."
