"""What the text at an opener turns out to be."""

from dataclasses import dataclass
from enum import Enum, auto

from repair.dialects.source import Overrun, Written


@dataclass(frozen=True, slots=True)
class Attempt:
    """Calls, and the span of text that they replace. A call that cannot be read holds a refusal."""

    start: int
    end: int
    calls: tuple[Written, ...]
    overruns: tuple[Overrun, ...] = ()
    # If its end is a guess, what follows may still be one of its arguments.
    end_is_sure: bool = True
    is_bare_python: bool = False
    opens_the_reply: bool = False
    # The words before it, or the user's message, make it a proposal or an example.
    is_shown: bool = False


class Role(Enum):
    WORDS = auto()  # ordinary text or data
    EXAMPLE = auto()  # a call that is quoted or drafted
    OPEN_EXAMPLE = auto()  # most likely a mention of how a call begins
    # An attempt that cannot be read. It earns a re-ask, but its text stays, since it may be prose.
    UNREAD = auto()


@dataclass(frozen=True, slots=True)
class Passage:
    """Text that stays text. `tool` is the declared tool that an unfinished call in it names."""

    start: int
    end: int
    role: Role
    tool: str | None = None
    overruns: tuple[Overrun, ...] = ()
    # It was read to its own end, so no further text can change the verdict.
    is_final: bool = False
    is_shown: bool = False  # as for an attempt


Segment = Attempt | Passage
