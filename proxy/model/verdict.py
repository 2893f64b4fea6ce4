"""What we make of a reply, and what the client gets for it."""

from typing import Literal, TypeAlias

from msgspec import Struct

from proxy.model import Json
from proxy.model.calls import ToolCall
from proxy.model.errors import ApiError
from proxy.model.events import Finish, Usage
from proxy.model.profile import LastResort
from proxy.model.reply import Reply
from repair import Clean, Ending, Outcome, Repaired, Unrepairable
from repair.internal import Rule

TurnOutcome = Literal["clean", "repaired", "reasked", "refused"]
# A profile's key, and its value. For `aliases` and `disable`: what to add, and what to take out.
Remedy: TypeAlias = tuple[str, Json]


class Forbidden(Unrepairable):
    """Refused by policy. No give-up mode may deliver it."""


class Judged(Struct, frozen=True):
    """One call as it came. `calls` are what the client would get for it."""

    call: ToolCall
    outcome: Outcome
    calls: tuple[ToolCall, ...] = ()
    markup: str = ""  # how it was written, if it leaked as text
    ending: Ending = "stop"

    @property
    def status(self) -> Literal["clean", "repaired", "refused"]:
        if isinstance(self.outcome, Clean):
            return "clean"
        return "repaired" if isinstance(self.outcome, Repaired) else "refused"

    @property
    def is_from_text(self) -> bool:
        """Whether the server made no call of it."""
        return bool(self.markup) and self.call.source is None

    @property
    def tool(self) -> str:
        """The full name of the tool that was meant, or else the name as it came."""
        if isinstance(self.outcome, Unrepairable):
            return self.outcome.tool or self.call.full_name
        return self.outcome.calls[0].name


class Doubt(Struct, frozen=True):
    """No fault that we can show, but reason enough for one re-ask, which says `note`.

    If there are `tools`, only an answer that calls one of them counts, and else words do too. One
    with calls must have `least_calls`. Failing that, the reply stands, or `last_words` if it is
    empty.
    """

    rule: Rule
    note: str
    tools: tuple[str, ...] = ()
    least_calls: int = 0
    last_words: str = ""


class Verdict(Struct, frozen=True):
    reply: Reply
    prose: str  # the held text, without the calls in it
    judged: tuple[Judged, ...] = ()
    cut: bool = False
    rules: tuple[Rule, ...] = ()  # changes to the reply as a whole
    problem: Unrepairable | None = None  # a fault of the reply as a whole
    doubt: Doubt | None = None
    stall: Rule | None = None  # a runaway or a flood, which is worth stopping

    @property
    def refusals(self) -> list[Unrepairable]:
        outcomes = [*(each.outcome for each in self.judged), self.problem]
        return [outcome for outcome in outcomes if isinstance(outcome, Unrepairable)]

    @property
    def calls(self) -> list[ToolCall]:
        return [call for each in self.judged for call in each.calls]


class Delivery(Struct, frozen=True):
    """What is left to send for one choice. `text` stands in place of the reply's held text."""

    reply: Reply
    text: str
    calls: tuple[ToolCall, ...]
    finish: Finish
    rules: tuple[Rule, ...] = ()


class Deliver(Struct, frozen=True):
    """`report` is the `toolmend` object, if anything changed. The rest replace the backend's."""

    deliveries: tuple[Delivery, ...]
    report: dict[str, Json] | None = None
    usage: Usage | None = None
    stored_as: str = ""


class Fail(Struct, frozen=True):
    error: ApiError


class RelayError(Struct, frozen=True):
    """The backend's own error goes out as it came."""


Conclusion: TypeAlias = Deliver | Fail | RelayError


class Reask(Struct, frozen=True):
    """One extra generation. It has no verdict if the backend failed."""

    verdict: Verdict | None = None
    usage: Usage = Usage()
    stored_as: str = ""
    was_stopped: bool = False


class Stall(Struct, frozen=True):
    """One that a turn met. `is_saved`: our action let the turn go on.

    For a generation that we stopped, `spared_tokens` is what the token limit had left.
    """

    rule: Rule
    is_saved: bool = False
    was_stopped: bool = False
    spared_tokens: int = 0


class Settled(Struct, frozen=True):
    """The end of a turn, and how it came about.

    Each of the `remedies` was tried on its first answer, and mended it. `is_let_through` is for a
    call that is invalid, and passed only since the profile allows unknown keys.
    """

    conclusion: Conclusion
    outcome: TurnOutcome
    first: tuple[Verdict, ...] = ()
    reasks: tuple[Reask, ...] = ()
    last_resort: LastResort | None = None
    stalls: tuple[Stall, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    is_let_through: bool = False

    @property
    def ends_in_coaching(self) -> bool:
        """Whether the client gets no call with it, which ends an agent's run."""
        return self.last_resort == "message" and not any(each.calls for each in self.first)

    @property
    def rules(self) -> list[Rule]:
        """The changes that were made only on the way out."""
        deliveries = self.conclusion.deliveries if isinstance(self.conclusion, Deliver) else ()
        return [rule for delivery in deliveries for rule in delivery.rules]
