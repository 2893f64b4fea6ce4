"""What an operator can do about the figures. Each piece of advice is one function."""

import glob
import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from proxy.model.profile import Profile, Profiles
from proxy.telemetry.figures import RECURRING, Row
from repair.internal import Json, listed

_ENOUGH_REASKS = 10  # to judge whether they pay


@dataclass(frozen=True)
class Advice:
    """`count` is how many calls or turns it is about. `settings` are keys of a profile."""

    id: str
    count: int
    title: str
    text: str
    settings: Mapping[str, Json] = field(default_factory=dict)
    command: str | None = None


@dataclass
class _Evidence:
    """One model's part of the summary. `unmended` are its faults that no rule repaired."""

    sums: Row
    faults: Counter[str] = field(default_factory=Counter)
    unmended: Counter[str] = field(default_factory=Counter)
    events: Counter[tuple[str, str]] = field(default_factory=Counter)
    aliases: list[Row] = field(default_factory=list)


def advice_for(summary: Mapping[str, Json], profiles: Profiles | None = None) -> list[Row]:
    """The weightiest first. What the `profiles` in use already follow is left out."""
    rows = [
        _row(advice, model, profiles)
        for model, evidence in _evidence(summary).items()
        for adviser in _ADVISERS
        for advice in adviser(evidence)
        if not (profiles and _follows(profiles.for_model(model), advice))
    ]
    return sorted(rows, key=lambda row: -row["count"])


def profile_lines(rows: list[Row]) -> str:
    """A profiles file that follows all this advice."""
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


def _row(advice: Advice, model: str, profiles: Profiles | None) -> Row:
    # Only one entry applies to a model, so a new one would hide the one that it has.
    entries = profiles.matches(model) if profiles else ()
    row = {"model": model, "entry": entries[0] if entries else glob.escape(model) or "*"}
    row |= vars(advice)
    return row | {"profile": profile_lines([row]) or None}


def _follows(profile: Profile, advice: Advice) -> bool:
    def has(key: str, value: Json) -> bool:
        if key == "aliases":
            return bool(value.keys() <= profile.posture.aliases.keys())
        return bool(getattr(profile if hasattr(profile, key) else profile.posture, key) == value)

    return bool(advice.settings) and all(has(*setting) for setting in advice.settings.items())


def _evidence(summary: Mapping[str, Json]) -> dict[str, _Evidence]:
    models = {row["model"]: _Evidence(row) for row in summary["models"]}

    def rows(table: str) -> Iterator[tuple[_Evidence, Row]]:
        return ((models[row["model"]], row) for row in summary[table] if row["model"] in models)

    for model, fault in rows("faults"):
        counts = dict.fromkeys(fault["shape"].split("+"), fault["count"])
        model.faults.update(counts)
        if fault["outcome"] != "repaired":
            model.unmended.update(counts)
    for model, event in rows("events"):
        model.events[event["kind"], event["name"]] = event["count"]
    for model, alias in rows("aliases"):
        model.aliases.append(alias)
    return models


def _stop_observing(model: _Evidence) -> Iterator[Advice]:
    if count := model.sums["would_repair"]:
        text = (
            f"Under `observe` nothing is changed. Repair would have saved {count:,} of "
            f"{model.sums['turns']:,} turns."
        )
        yield Advice("observe", count, "Switch repair on", text, {"observe": False})


def _add_aliases(model: _Evidence) -> Iterator[Advice]:
    aliases: dict[str, str] = {}
    for row in model.aliases:  # the commonest reading of a key comes first
        aliases.setdefault(row["key"], row["property"])
    if aliases:
        count = sum(row["count"] for row in model.aliases)
        keys = listed([f"`{key}`" for key in aliases], 4)
        text = (
            f"The model sent {keys} {count:,} times, and the tools declare no such key. If this "
            "is what it means, an alias repairs the call with no re-ask."
        )
        yield Advice("aliases", count, "Say what an unknown key means", text, {"aliases": aliases})


def _stop_reasking(model: _Evidence) -> Iterator[Advice]:
    reasks, landed = model.sums["reasks"], model.sums["ok_reasked"]
    if reasks >= _ENOUGH_REASKS and landed * 10 <= reasks:
        text = f"Only {landed:,} of {reasks:,} re-asks brought a valid call. Each is a generation."
        yield Advice("retries", reasks - landed, "Stop asking again", text, {"retries": 0})


def _keep_the_run_going(model: _Evidence) -> Iterator[Advice]:
    count = model.events["last-resort", "message"]
    if count >= RECURRING and model.events["client", "unknown"]:
        text = (
            f"{count:,} turns ended with the coaching as text, which stops an agent. If yours "
            "checks a call's arguments before it runs the tool, this lets it go on."
        )
        yield Advice("on-failure", count, "Keep the agent running", text, {"on_failure": "call"})


def _allow_unknown_keys(model: _Evidence) -> Iterator[Advice]:
    if (count := model.unmended["unknown-key"]) >= RECURRING:
        text = (
            f"{count:,} calls had a key that their schema forbids. Use this only if your tools "
            "can safely ignore such keys."
        )
        settings = {"unknown_keys": "allow"}
        yield Advice("unknown-keys", count, "Let extra keys through", text, settings)


def _peek_at_once(model: _Evidence) -> Iterator[Advice]:
    count = model.unmended["swallowed"]
    if count >= RECURRING and model.events["server", "Ollama"]:
        text = (
            f"Ollama's parser swallowed {count:,} calls. With the raw text from the first "
            "request, toolmend can read such a call with no re-ask."
        )
        yield Advice("peek", count, "Read the raw text at once", text, {"peek": "always"})


def _raise_the_limit(model: _Evidence) -> Iterator[Advice]:
    if (count := model.unmended["cut-off"]) >= RECURRING:
        text = (
            f"{count:,} calls stopped before their end, and half a call is never repaired. Raise "
            "the client's limit on output tokens, or the server's context window."
        )
        yield Advice("cut-off", count, "Give the model more room", text)


def _check_the_parser(model: _Evidence) -> Iterator[Advice]:
    count = model.faults["leaked-call"]
    if count >= RECURRING and count * 2 >= model.sums["turns"]:
        text = (
            f"{count:,} calls came as text. The server may lack the chat template or the tool "
            "parser for this model. Add your `--upstream` to this command to find out."
        )
        command = f"toolmend doctor {shlex.quote(model.sums['model'])}"
        yield Advice("parser", count, "Check the server's tool parser", text, command=command)


def _describe_the_tools(model: _Evidence) -> Iterator[Advice]:
    count = max(model.unmended[rule] for rule in ("invalid-value", "unknown-tool"))
    if count >= RECURRING:
        text = (
            f"At least {count:,} calls named a tool or a value that does not exist. Offer fewer "
            "tools, and spell out the allowed values in their descriptions."
        )
        yield Advice("descriptions", count, "Make the tools easier to call", text)


def _enable_the_rule(model: _Evidence) -> Iterator[Advice]:
    if (count := model.unmended["rule-disabled"]) >= RECURRING:
        text = f"{count:,} calls needed a rule that is in the profile's `disable`."
        yield Advice("disable", count, "Switch a rule back on", text)


_ADVISERS: tuple[Callable[[_Evidence], Iterator[Advice]], ...] = (
    _stop_observing,
    _add_aliases,
    _allow_unknown_keys,
    _peek_at_once,
    _stop_reasking,
    _keep_the_run_going,
    _raise_the_limit,
    _check_the_parser,
    _describe_the_tools,
    _enable_the_rule,
)
