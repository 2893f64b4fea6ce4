"""What the proxy itself tells a model, beside the cascade's coaching."""

from collections.abc import Iterable

from proxy.model.verdict import Forbidden
from repair import Unrepairable
from repair.internal import MARK, Rule, listed, quoted

_MAX_COACHED = 8


def refusal(rule: Rule, text: str, name: str | None = None) -> Unrepairable:
    """`name` is that of the refused call, unless the fault is the whole reply's."""
    return Unrepairable(rule.id, _coaching(text, name))


def forbidden(rule: Rule, text: str, name: str) -> Forbidden:
    return Forbidden(rule.id, _coaching(text, name))


def names(tools: Iterable[str]) -> str:
    return listed([quoted(name) for name in tools]) or "none"


def coaching_of(refusals: Iterable[Unrepairable], separator: str = "\n\n") -> str:
    coachings = list(dict.fromkeys(each.coaching for each in refusals))
    return separator.join(coachings[:_MAX_COACHED])


def _coaching(text: str, name: str | None) -> str:
    opening = "" if name is None else f"The call to {quoted(name)} did not run. "
    return f"{MARK} {opening}{text}"
