"""What the cascade returns."""

import re
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from repair.registry import Rule
from repair.values import Path

# How the output ended: the model stopped by itself, hit a token limit, or nobody knows.
Ending: TypeAlias = Literal["stop", "length", "unknown"]
# What a server's finish reason says. `halted` is by the server itself: a filter, an abort, a crash.
FinishKind: TypeAlias = Literal["stop", "calls", "length", "halted", "other"]
_REASONS: dict[FinishKind, tuple[str, ...]] = {
    "stop": ("stop", "end_turn", "stop_sequence", "completed", "function_call"),
    "calls": ("tool_calls", "tool_use"),
    "halted": ("incomplete", "content_filter", "abort", "error", "refusal", "failed", "cancelled"),
    "other": ("unknown", "eos", "eos_token", "pause_turn", "other"),
}
_KINDS = {reason: kind for kind, reasons in _REASONS.items() for reason in reasons}
# Servers have many words for a token limit: length, model_length, max_tokens, truncated.
_NAMES_A_LIMIT = re.compile(r"length|max_?\w*token|context_window|trunc|repetit", re.IGNORECASE)
_ENDINGS: dict[FinishKind, Ending] = {
    "stop": "stop",
    "calls": "stop",
    "length": "length",
    "halted": "length",
    "other": "unknown",
}
# An undeclared key, and the absent property that it most likely stood for.
Stray: TypeAlias = tuple[str, str]


def finish_kind(reason: str) -> FinishKind | None:
    """What a finish reason of any protocol means, or None if it is not known."""
    return _KINDS.get(reason) or ("length" if _NAMES_A_LIMIT.search(reason) else None)


def ending_of(reason: str | None) -> Ending:
    """`reason` is an `Ending`, or a server's finish reason."""
    if kind := finish_kind(str(reason or "unknown")):
        return _ENDINGS[kind]
    raise ValueError(f"ending: {reason!r} is no known finish reason; give stop, length or unknown")


@dataclass(slots=True)
class Call:
    """A call that is safe to run. `arguments` is the text of a JSON object."""

    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Hint:
    """One change. It never holds an argument's value, though it names the keys on the way."""

    rule: str
    path: str
    detail: str
    steps: Path = field(default=(), repr=False, compare=False)  # `path`, as keys and indexes


@dataclass(frozen=True, slots=True)
class Fault:
    """One reason to refuse. `text` is for the model and may quote a value."""

    reason: str
    path: Path
    text: str


@dataclass(slots=True)
class Clean:
    """The call was valid: `calls` holds it, byte for byte."""

    calls: tuple[Call, ...]
    strays: tuple[Stray, ...] = field(default=(), repr=False, compare=False)


@dataclass(slots=True)
class Repaired:
    """The call had one reading. Objects that were glued together give several `calls`."""

    calls: tuple[Call, ...]
    hints: tuple[Hint, ...]
    strays: tuple[Stray, ...] = field(default=(), repr=False, compare=False)


@dataclass(slots=True)
class Unrepairable:
    """The call must not run. `coaching` tells the model what to send instead."""

    reason: str
    coaching: str
    tool: str | None = field(default=None, repr=False)
    faults: tuple[Fault, ...] = field(default=(), repr=False)
    # The JSON text of each declared argument that was valid.
    sound: dict[str, str] = field(default_factory=dict, repr=False)
    strays: tuple[Stray, ...] = field(default=(), repr=False, compare=False)


Outcome: TypeAlias = Clean | Repaired | Unrepairable


class Refusal(Exception):
    """Raised by a step that finds no single reading of the whole call."""

    def __init__(self, reason: Rule, text: str) -> None:
        super().__init__(text)
        self.fault = Fault(reason.id, (), text)
