"""What an operator can do about the figures, for the dashboard, `stats` and `trial` alike."""

import glob
import json
from collections import defaultdict
from collections.abc import Mapping

from proxy.model import Json
from proxy.model.profile import Profiles
from proxy.telemetry.advice.advisers import ADVISERS
from proxy.telemetry.advice.evidence import Advice, Graded, evidence_in
from proxy.telemetry.figures import Row


def advice_for(
    summary: Mapping[str, Json], profiles: Profiles, graded: Graded | None = None
) -> list[Row]:
    """The weightiest first. `profiles` are those in force now."""
    rows = [
        _row(advice, evidence.sums["model"], profiles)
        for evidence in evidence_in(summary, profiles, graded or {})
        if evidence.profile.repair
        for adviser in ADVISERS
        for advice in adviser(evidence)
    ]
    return sorted(rows, key=lambda row: -row["count"])


def profile_lines(rows: list[Row]) -> str:
    """A section that follows all this advice. It may be added to the end of any profiles file."""
    names: dict[str, str] = {}  # a file may not have two entries that differ only in case
    entries: defaultdict[str, dict[str, Json]] = defaultdict(dict)
    for row in rows:
        if row["settings"]:
            entries[names.setdefault(row["entry"].lower(), row["entry"])] |= row["settings"]
    lines = []
    for name, settings in entries.items():
        lines.append(f"  {_yaml(name)}:")
        for key, value in settings.items():
            lines.append(f"    {key}: {value if isinstance(value, str) else _yaml(value)}")
    return "\n".join(["profiles:", *lines]) if lines else ""


def _yaml(value: Json) -> str:
    """JSON is YAML, but for its way of escaping a character beyond U+FFFF."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def _row(advice: Advice, model: str, profiles: Profiles) -> Row:
    # Only one entry applies to a model, so a new one would hide the one that it has.
    entries = profiles.matches(model)
    row = {"model": model, "entry": entries[0] if entries else glob.escape(model) or "*"}
    row |= vars(advice)
    return row | {"profile": profile_lines([row]) or None}
