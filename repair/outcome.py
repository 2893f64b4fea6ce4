"""What the cascade returns."""

import re
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from repair.registry import Rule
from repair.values import Path

# How the output ended: the model stopped by itself, hit a token limit, or nobody knows.
Ending: TypeAlias = Literal["stop", "length", "unknown"]
_STOPS = ("stop", "tool_calls", "function_call", "end_turn", "tool_use", "stop_sequence")
_CUTS = ("incomplete", "content_filter", "abort", "error", "refusal", "failed", "cancelled")
_ENDINGS: dict[str | None, Ending] = {
    **dict.fromkeys((*_STOPS, "completed"), "stop"),
    **dict.fromkeys(_CUTS, "length"),
    **dict.fromkeys((None, "", "unknown", "eos", "eos_token", "pause_turn", "other"), "unknown"),
}
# length, model_length, max_tokens, truncated, repetition_truncation
NAMES_A_CUT = re.compile(r"length|max_?\w*token|context_window|trunc|repetit", re.IGNORECASE)
# An undeclared key, and the absent property that it most likely stood for.
Stray: TypeAlias = tuple[str, str]


def ending_of(reason: str | None) -> Ending:
    """`reason` is an `Ending`, or a server's finish reason."""
    if ending := _ENDINGS.get(reason):
        return ending
    if NAMES_A_CUT.search(str(reason)):
        return "length"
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
