"""One function for each piece of advice. It yields the advice if the evidence calls for it."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from proxy.telemetry.advice.evidence import Advice, Evidence
from proxy.telemetry.figures import RECURRING
from repair.internal import listed

_ENOUGH_REASKS = 2 * RECURRING  # fewer re-asks do not show whether they are worth their cost


def _stop_observing(model: Evidence) -> Iterator[Advice]:
    if (count := model.sums["would_repair"]) and model.profile.observe:
        text = (
            f"Under `observe` nothing is changed. Repair would have saved {count:,} of "
            f"{model.sums['turns']:,} turns."
        )
        yield Advice("observe", count, "Switch repair on", text, {"observe": False}, tried=True)


def _add_aliases(model: Evidence) -> Iterator[Advice]:
    readings = Counter[tuple[str, str]]()
    for tried, count in model.mended_by("aliases"):
        readings.update(dict.fromkeys(tried.items(), count))
    aliases: dict[str, str] = {}
    for (key, meaning), count in readings.most_common():
        if count >= RECURRING:
            aliases.setdefault(key, meaning)
    # A turn that needed two aliases is mended only if both are offered.
    mended = [n for tried, n in model.mended_by("aliases") if tried.items() <= aliases.items()]
    if count := sum(mended):
        text = (
            f"The model sent {listed([f'`{key}`' for key in aliases], 4)}, and the tools declare "
            f"no such key. If this is what it means, an alias mends {count:,} such turns."
        )
        title = "Say what an unknown key means"
        yield Advice("aliases", count, title, text, {"aliases": aliases}, tried=True)


def _allow_unknown_keys(model: Evidence) -> Iterator[Advice]:
    if (count := sum(count for _, count in model.mended_by("unknown_keys"))) >= RECURRING:
        text = (
            f"{count:,} turns were faulty only for a key that the schema forbids. Use this only "
            "if your tools can safely ignore such keys."
        )
        settings = {"unknown_keys": "allow"}
        yield Advice("unknown-keys", count, "Let extra keys through", text, settings, tried=True)


def _enable_rules(model: Evidence) -> Iterator[Advice]:
    needed = model.mended_by("disable")
    if (count := sum(count for _, count in needed)) >= RECURRING:
        ids = {rule for rule, _ in needed}
        text = f"{count:,} turns needed {listed([f'`{id}`' for id in sorted(ids)], 4)}."
        settings = {"disable": sorted(model.profile.posture.disable - ids)}
        yield Advice("disable", count, "Switch a rule back on", text, settings, tried=True)


def _peek_at_once(model: Evidence) -> Iterator[Advice]:
    if count := sum(count for _, count in model.mended_by("peek")):
        text = (
            f"A swallowed call took a second generation to read, in {count:,} of the turns. With "
            "the raw text from the first request, it takes none."
        )
        yield Advice(
            "peek", count, "Read the raw text at once", text, {"peek": "always"}, tried=True
        )


def _stop_forcing(model: Evidence) -> Iterator[Advice]:
    if (tasks := model.tasks("made up under force")) and tasks == model.tasks("made up"):
        text = f"A forced re-ask made up a value in {_names(tasks)}."
        yield Advice("constrain", len(tasks), "Stop forcing a call", text, {"constrain": False})


def _stop_reasking(model: Evidence) -> Iterator[Advice]:
    made_up, wrong = model.tasks("made up"), model.tasks("wrong by a re-ask")
    saved, reasks = model.tasks("saved by a re-ask"), model.signs["re-asks"]
    landed = max(model.signs["landed"], len(saved))
    if not model.profile.retries or any(_stop_forcing(model)):
        return
    if made_up:
        count, text = len(made_up), f"A re-ask made up a value in {_names(made_up)}."
    elif len(wrong) > len(saved):
        count, text = len(wrong), f"A re-ask brought a wrong call in {_names(wrong)}."
    elif reasks >= _ENOUGH_REASKS and landed * 10 <= reasks:
        count = reasks - landed
        text = f"Only {landed:,} of {reasks:,} re-asks saved a turn. Each is a generation."
    else:
        return
    yield Advice("retries", count, "Stop asking again", text + _price(saved), {"retries": 0})


def _stop_rescuing(model: Evidence) -> Iterator[Advice]:
    saved, spoiled = model.tasks("saved by a rescue"), model.tasks("spoiled by a rescue")
    if spoiled and len(saved) <= len(spoiled):
        text = f"Text was taken for a call in {_names(spoiled)}.{_price(saved)}"
        yield Advice("rescue", len(spoiled), "Leave text as text", text, {"rescue": False})


def _stop_repairing(model: Evidence) -> Iterator[Advice]:
    spoiled, milder = model.tasks("spoiled"), (_stop_forcing, _stop_reasking, _stop_rescuing)
    if len(spoiled) > len(model.tasks("saved")) and not any(any(each(model)) for each in milder):
        text = f"It spoiled more tasks than it saved: {_names(spoiled)}."
        yield Advice("repair", len(spoiled), "Only relay this model", text, {"repair": False})


def _raise_the_limit(model: Evidence) -> Iterator[Advice]:
    if (count := model.unmended["cut-off"]) >= RECURRING:
        text = (
            f"{count:,} calls stopped before their end, and half a call is never repaired. Raise "
            "the client's limit on output tokens, or the server's context window."
        )
        yield Advice("cut-off", count, "Give the model more room", text)


def _check_the_parser(model: Evidence) -> Iterator[Advice]:
    count = model.faults["leaked-call"]
    if count >= RECURRING and count * 2 >= model.sums["turns"]:
        text = (
            f"{count:,} calls came as text. The server may lack the chat template or the tool "
            "parser for this model. Add your `--upstream` to this command to find out."
        )
        command = f"toolmend doctor {shlex.quote(model.sums['model'])}"
        yield Advice("parser", count, "Check the server's tool parser", text, command=command)


def _describe_the_tools(model: Evidence) -> Iterator[Advice]:
    count = max(model.unmended[rule] for rule in ("invalid-value", "unknown-tool"))
    if count >= RECURRING:
        text = (
            f"At least {count:,} calls named a tool or a value that does not exist. Offer fewer "
            "tools, and spell out the allowed values in their descriptions."
        )
        yield Advice("descriptions", count, "Make the tools easier to call", text)


def _names(tasks: Sequence[str]) -> str:
    return listed(tasks, 4)


def _price(saved: Sequence[str]) -> str:
    """Name the tasks that were saved, and that would fail if the advice were followed."""
    return f" This gives up {_names(saved)}." if saved else ""


ADVISERS: tuple[Callable[[Evidence], Iterator[Advice]], ...] = (
    _stop_observing,
    _add_aliases,
    _allow_unknown_keys,
    _enable_rules,
    _peek_at_once,
    _stop_forcing,
    _stop_reasking,
    _stop_rescuing,
    _stop_repairing,
    _raise_the_limit,
    _check_the_parser,
    _describe_the_tools,
)
