"""What follows from the store's sums. It is worked out once, so that no two views can disagree."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from proxy.model import rules
from repair.internal import RULES, Json

Row: TypeAlias = dict[str, Json]
RECURRING = 3  # from this many times on, something is worth a word of advice
FATES = ("repaired", "reasked", "refused", "would_repair", "would_refuse")
_LINK = re.compile(r"\[([^]]+)\]\([^)]+\)")
_LAST_RESORTS = {
    "tool": "sent the coaching as a call to toolmend_error",
    "call": "sent the coaching in place of the call's arguments",
    "message": "sent the coaching as text, which ends an agent's run",
    "error": "answered with an error",
    "pass": "passed the faulty reply on as it came",
}


def percent(part: int, whole: int) -> float | None:
    """Rounded down, so that 100 means all."""
    return part * 1000 // whole / 10 if whole else None


def with_shares(sums: Row) -> Row:
    """Each turn is in one of `ok_direct`, `ok_repaired`, `ok_reasked`, `failed` and `would_*`."""
    turns, direct, proxied = sums["turns"], sums["ok_direct"], sums["ok_proxied"]
    return sums | {
        "ok_repaired": proxied - direct - sums["ok_reasked"],
        "failed": turns - proxied - sums["would_repair"] - sums["would_refuse"],
        "percent_direct": percent(direct, turns),
        "percent_proxied": percent(proxied, turns),
        "percent_possible": percent(proxied + sums["would_repair"], turns),
    }


def with_ranks(models: Sequence[Row]) -> list[Row]:
    """Rank 1 is the model that fails its clients most often, and then the one most repaired."""

    def health(row: Row) -> tuple[float, float]:
        return row["ok_proxied"] / row["turns"], row["ok_direct"] / row["turns"]

    ranks = {row["model"]: rank for rank, row in enumerate(sorted(models, key=health), 1)}
    return [row | {"rank": ranks[row["model"]]} for row in models]


def by_rule(faults: Iterable[Row], captured_shapes: Iterable[str]) -> list[Row]:
    """The commonest first. A call that needed several rules counts for each."""
    examples = Counter(rule for shape in captured_shapes for rule in shape.split("+"))
    groups: defaultdict[str, list[Row]] = defaultdict(list)
    for fault in faults:
        for rule in fault["shape"].split("+"):
            groups[rule].append(fault)
    rows = [
        {"rule": rule, **_explained(rule), **_summed(group), "examples": examples[rule]}
        for rule, group in groups.items()
    ]
    return sorted(rows, key=lambda row: (-row["count"], row["rule"]))


def by_action(events: Iterable[Row]) -> list[Row]:
    """What was done beside repairing calls, over all models, the commonest first."""
    counts = Counter[tuple[str, str]]()
    for event in events:
        if event["kind"] not in ("client", "server"):
            counts[event["kind"], event["name"]] += event["count"]
    return [
        {"kind": kind, "name": name, "detail": _detail(kind, name), "count": count}
        for (kind, name), count in counts.most_common()
    ]


def with_its_result(stall: Row) -> Row:
    acted, spared = stall["seen"] - stall["observed"], stall["spared_tokens"]
    if stall["rule"] in (rules.REPEATING_ARGUMENTS.id, rules.TURN_LOOP.id):
        said = ["Only counted, since a sound turn can look the same."]
    else:
        said = [f"The turn went on in {stall['saved']:,} of {acted:,}."] if acted else []
        said += [f"{stall['observed']:,} only observed."] if stall["observed"] else []
    if stall["stopped"]:
        gain = f", which spared up to {spared:,} tokens" if spared else ""
        said.append(f"{stall['stopped']:,} stopped early{gain}.")
    return stall | _explained(stall["rule"]) | {"result": " ".join(said)}


def _detail(kind: str, name: str) -> Json:
    return _LAST_RESORTS[name] if kind == "last-resort" else _explained(name)["detail"]


def _explained(id: str) -> Row:
    if not (rule := RULES.get(id)):
        return {"detail": "a rule of another version of toolmend", "reason": "", "example": None}
    example = rule.example and {"before": rule.example.before, "after": rule.example.after}
    return {"detail": rule.detail, "reason": _LINK.sub(r"\1", rule.reason), "example": example}


def _summed(faults: Sequence[Row]) -> Row:
    fates = dict.fromkeys(FATES, 0)
    for fault in faults:
        would = "would_repair" if fault["outcome"] == "repaired" else "would_refuse"
        fates[fault["outcome"]] += fault["count"] - fault["observed"]
        fates[would] += fault["observed"]
    places = {"models": _counts(faults, "model"), "tools": _counts(faults, "tool")}
    return {"count": sum(fates.values()), **fates, **places}


def _counts(faults: Iterable[Row], column: str) -> list[Row]:
    counts = Counter[str]()
    for fault in faults:
        counts[fault[column]] += fault["count"]
    return [{"name": name, "count": count} for name, count in counts.most_common()]
