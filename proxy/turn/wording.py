"""What the proxy itself tells a model, beside the cascade's coaching."""

from collections.abc import Iterable

from proxy.model import rules
from proxy.model.verdict import Doubt, Forbidden, Verdict
from repair import Unrepairable
from repair.internal import (
    MARK,
    MAX_CALLS,
    Rule,
    listed_names,
    quoted,
)

ERROR_TOOL = "toolmend_error"
_MAX_COACHED = 8
TOO_MANY_CALLS = Unrepairable(
    rules.TOO_MANY_CALLS.id, f"{MARK} Make at most {MAX_CALLS} calls at once."
)

RUNAWAY = Doubt(
    rules.RUNAWAY,
    f"{MARK} Your last reply repeated itself without end, so it was stopped and nothing in it "
    "ran. Do not go over the same ground again. Take the next step now, with a tool call or a "
    "short answer.",
)


def flood(calls: int) -> str:
    return f"You made it {calls} or more times in a row. Make it once, and wait for its result."


def refusal(rule: Rule, text: str, name: str | None = None) -> Unrepairable:
    """`name` is the refused call's tool. It is None if the fault is the whole reply's."""
    return Unrepairable(rule.id, _coaching(text, name))


def forbidden(rule: Rule, text: str, name: str) -> Forbidden:
    return Forbidden(rule.id, _coaching(text, name))


def swallowed(tools: Iterable[str]) -> Unrepairable:
    text = (
        "Your tool call could not be read, so it did not run. Write it again as valid JSON, "
        f"with one of these exact names: {names(tools)}."
    )
    return refusal(rules.SWALLOWED, text)


def swallowed_example() -> Unrepairable:
    """For a swallowed call that the user asked only to see. In a fence, no server parses it."""
    text = (
        "Your reply could not be read. The user wants to see the call, so do not make it. "
        "Answer in words, with the call in a code block."
    )
    return refusal(rules.SWALLOWED, text)


def invented(tool: str, keys: Iterable[str]) -> Unrepairable:
    text = (
        f"Nobody gave you a value for {names(keys)}. Do not make one up. "
        "Ask the user for it, in words."
    )
    return Unrepairable(rules.INVENTED_VALUE.id, _coaching(text, tool), tool)


def unread(tools: tuple[str, ...], least_calls: int) -> Doubt:
    note = (
        f"{MARK} Your call could not be read, so it did not run. "
        f"Make it as a proper tool call, to one of: {names(tools)}."
    )
    return Doubt(rules.UNREAD_ATTEMPT, note, tools, least_calls)


def quoted_call(tools: Iterable[str], least_calls: int) -> Doubt:
    """The note does not ask whether the call was meant, because a model that is asked then runs
    it."""
    what = (
        f"{MARK} The call to {names(dict.fromkeys(tools))} did not run. It stood in a quotation "
        "or a thought, was copied from a tool's result, or came after a result that no tool gave."
    )
    note = f"{what} Go on with the task, in words or with the calls that it needs."
    return Doubt(rules.QUOTED_CALL, note, least_calls=least_calls, last_words=what)


def nothing_said(reasoning: str) -> Doubt:
    """The note quotes the reasoning, because most templates drop that of an earlier turn."""
    note = (
        f"{MARK} Your reply ended after this reasoning:\n\n{reasoning.strip()}\n\n"
        "Go on from there, in words or with a tool call."
    )
    return Doubt(rules.NOTHING_SAID, note)


def names(tools: Iterable[str]) -> str:
    return listed_names(list(tools)) or "none"


def coaching_of(refusals: Iterable[Unrepairable], separator: str = "\n\n") -> str:
    coachings = list(dict.fromkeys(each.coaching for each in refusals))
    return separator.join(coachings[:_MAX_COACHED])


def _coaching(text: str, name: str | None) -> str:
    opening = "" if name is None else f"The call to {quoted(name)} did not run. "
    return f"{MARK} {opening}{text}"


def coaching_for(verdict: Verdict) -> str:
    lines = coaching_of(verdict.refusals, "\n"), verdict.doubt.note if verdict.doubt else ""
    return "\n".join(filter(None, lines))
