"""Shares, ranks and sentences made from the store's sums, for both the dashboard and `stats`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from proxy.model import Json, rules
from proxy.telemetry.requests import BACKENDS_ERROR, REJECTED_KEY
from repair.internal import RULES

Row: TypeAlias = dict[str, Json]
RECURRING = 3  # how often something must happen before advice is given on it
FATES = ("repaired", "reasked", "refused", "would_repair", "would_refuse")
_UNCHANGED = ("would_repair", "would_refuse", "let_through")
_PARTICIPLES = {"gave": "given", "took": "taken", "wrote": "written"}
_LINK = re.compile(r"\[([^]]+)\]\([^)]+\)")
_LAST_RESORTS = {
    "tool": "sent the coaching as a call to toolmend_error",
    "call": "sent the coaching in place of the call's arguments",
    "message": "sent the coaching as text, which ends an agent's run",
    "beside-calls": "sent the coaching as text beside a valid call, so the run went on",
    "error": "answered with an error",
    "pass": "passed the faulty reply on as it came",
    "client-left": "sent nothing, since the client left during a re-ask",
}


def percent(part: int, whole: int) -> float | None:
    """Return the share, rounded down to a tenth, so that 100 means every single one."""
    return part * 1000 // whole / 10 if whole else None


def with_shares(sums: Row) -> Row:
    """Add the derived counts and the percentages to a row of sums.

    Each turn is in exactly one of `ok_direct`, `ok_repaired`, `ok_reasked`, `failed` and the three
    sums in `_UNCHANGED`.
    """
    turns, direct, proxied = sums["turns"], sums["ok_direct"], sums["ok_proxied"]
    return sums | {
        "ok_repaired": proxied - direct - sums["ok_reasked"],
        "failed": turns - proxied - sum(sums[key] for key in _UNCHANGED),
        "faulty": turns - direct - sums["let_through"],
        "unsaved": turns - proxied - sums["let_through"],
        "percent_direct": percent(direct, turns),
        "percent_proxied": percent(proxied, turns),
        "percent_possible": percent(proxied + sums["would_repair"], turns),
    }


def with_ranks(models: Sequence[Row]) -> list[Row]:
    """Rank the models from the worst: by their share of unsaved turns, and then of faulty ones."""

    def health(row: Row) -> tuple[float, float]:
        return -row["unsaved"] / row["turns"], -row["faulty"] / row["turns"]

    ranks = {row["model"]: rank for rank, row in enumerate(sorted(models, key=health), 1)}
    return [row | {"rank": ranks[row["model"]]} for row in models]


def by_rule(faults: Iterable[Row], captured_shapes: Iterable[str]) -> list[Row]:
    """Sum the faults by rule, the commonest first. A call that needed two rules counts twice."""
    examples = Counter(rule for shape in captured_shapes for rule in shape.split("+"))
    groups: defaultdict[str, list[Row]] = defaultdict(list)
    for fault in faults:
        for rule in fault["shape"].split("+"):
            groups[rule].append(fault)
    rows = [
        {"rule": rule, **_explained(rule), **_summed(group), "examples": examples[rule]}
        for rule, group in groups.items()
    ]
    titled = (row | {"title": _title(row)} for row in rows)
    return sorted(titled, key=lambda row: (-row["count"], row["rule"]))


def _title(row: Row) -> str:
    """Describe a rule. If it was only observed, a verb like `removed` gets `would have` first."""
    rule, detail = RULES.get(row["rule"]), str(row["detail"])
    is_only_observed = row["would_repair"] + row["would_refuse"] == row["count"]
    if not (rule and is_only_observed) or rule.kind == "refusal" or rule.table == "stall":
        return detail
    verb, _, rest = detail.partition(" ")
    return f"would have {_PARTICIPLES.get(verb, verb)} {rest}"


def by_action(events: Iterable[Row]) -> list[Row]:
    """Sum the last resorts and the mends of requests and replies over all models."""
    return [
        {"kind": kind, "name": name, "detail": _detail(kind, name), "count": count}
        for (kind, name), count in _tallied(events, ("last-resort", "request", "reply"))
    ]


def troubles(events: Iterable[Row]) -> list[Row]:
    """Sum the failed and relayed requests, and the lost turns, over all models."""
    return [
        {"kind": kind, "name": name, "detail": _trouble(kind, name), "count": count}
        for (kind, name), count in _tallied(events, ("error", "relayed", "dropped"))
    ]


def _trouble(kind: str, name: str) -> str:
    status, _, code = name.partition(" ")
    if kind == "relayed":
        return "only relayed, under `repair: false`"
    if kind == "dropped":
        return "turns that were lost while the store could not be written"
    what = {BACKENDS_ERROR: "the backend's own error", REJECTED_KEY: "a missing or wrong key"}
    where = "in a reply that had begun" if status == "200" else f"with status {status}"
    return f"{what.get(code, f'the error `{code}`')}, {where}"


def _tallied(events: Iterable[Row], kinds: Sequence[str]) -> list[tuple[tuple[str, str], int]]:
    counts = Counter[tuple[str, str]]()
    for event in events:
        if event["kind"] in kinds:
            counts[event["kind"], event["name"]] += event["count"]
    return counts.most_common()


def with_its_result(stall: Row) -> Row:
    """Add the rule's description to a row of stalls, and sentences on what came of them."""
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


def last_resort_detail(name: str) -> str:
    """Describe a last resort. One that has no sentence here is described by its name."""
    return _LAST_RESORTS.get(name, f"used the last resort {name}")


def _detail(kind: str, name: str) -> Json:
    return last_resort_detail(name) if kind == "last-resort" else _explained(name)["detail"]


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
