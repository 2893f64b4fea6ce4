"""The evidence about one model that advice is based on, and the fields of a piece of advice."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from proxy.model import Json
from proxy.model.profile import Profile, Profiles
from proxy.model.verdict import Remedy
from proxy.telemetry.figures import Row

# What happened to a task. Only a trial can tell, because only a trial knows the right answers.
Grading = Literal[
    "made up",
    "made up under force",
    "wrong by a re-ask",
    "saved by a re-ask",
    "saved by a rescue",
    "spoiled by a rescue",
    "saved",
    "spoiled",
]
Graded = Mapping[Grading, Sequence[str]]


@dataclass(frozen=True)
class Advice:
    """`count` is how many calls or turns it is about. `settings` are keys of a profile.

    `tried` means that the settings are known to mend those turns.
    """

    id: str
    count: int
    title: str
    text: str
    settings: Mapping[str, Json] = field(default_factory=dict)
    command: str | None = None
    tried: bool = False


@dataclass
class Evidence:
    """What happened to one model's turns in the period.

    `faults` counts calls by rule, and `unmended` counts those among them that were not repaired.
    `graded` lists a trial's tasks by what happened to them. `signs` and `remedies` leave out the
    turns that the current `profile` would mend, so advice disappears once it has been followed.
    """

    sums: Row
    profile: Profile
    graded: Graded
    faults: Counter[str] = field(default_factory=Counter)
    unmended: Counter[str] = field(default_factory=Counter)
    signs: Counter[str] = field(default_factory=Counter)
    remedies: list[tuple[Remedy, int]] = field(default_factory=list)

    def mended_by(self, key: str) -> list[tuple[Json, int]]:
        """List the values of this setting that mended turns, each with the number of turns."""
        return [(value, count) for (name, value), count in self.remedies if name == key]

    def tasks(self, grading: Grading) -> Sequence[str]:
        return self.graded.get(grading, ())


def evidence_in(summary: Mapping[str, Json], profiles: Profiles, graded: Graded) -> list[Evidence]:
    models = {
        row["model"]: Evidence(row, profiles.for_model(row["model"]), graded)
        for row in summary["models"]
    }

    def rows(table: str) -> Iterator[tuple[Evidence, Row]]:
        return ((models[row["model"]], row) for row in summary[table] if row["model"] in models)

    for model, fault in rows("faults"):
        counts = dict.fromkeys(fault["shape"].split("+"), fault["count"])
        model.faults.update(counts)
        if fault["outcome"] != "repaired":
            model.unmended.update(counts)
    for model, row in rows("evidence"):
        if not any(is_in_force(model.profile, *remedy) for remedy in row["remedies"]):
            model.signs[row["sign"]] += row["count"]
            remedies = row["remedies"] if row["sign"] == "remedied" else ()
            model.remedies += [((key, value), row["count"]) for key, value in remedies]
    return list(models.values())


def is_in_force(profile: Profile, key: str, value: Json) -> bool:
    """Whether the profile already has this remedy, or another setting for the same fault.

    Any alias for the same key counts, since the user may know better what the key means. Dropping
    unknown keys counts as well as allowing them.
    """
    posture = profile.posture
    if key == "aliases":
        return bool(value.keys() <= posture.aliases.keys())
    if key == "disable":
        return value not in posture.disable
    if key == "unknown_keys":
        return posture.unknown_keys in ("allow", "drop")
    return bool(getattr(profile, key) == value)
