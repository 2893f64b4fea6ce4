"""The judgement of a model's reply, and what the client gets as a result."""

from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from proxy.model import Json
from proxy.model.calls import ToolCall
from proxy.model.errors import ApiError
from proxy.model.events import Finish, Usage
from proxy.model.profile import LastResort
from proxy.model.reply import Reply
from repair import Clean, Ending, Outcome, Repaired, Unrepairable
from repair.internal import Path, Rule

TurnOutcome = Literal["clean", "repaired", "reasked", "refused"]
# How a re-ask ended: it was used, it had a fault again, it had valid calls that could not be used,
# it had no call, or no answer came.
ReaskResult = Literal["accepted", "faulty", "unused", "words", "failed"]
# A profile's key, and the value that would have helped. For `aliases` the value is the aliases to
# add, and for `disable` it is the rule to take off the list.
Remedy: TypeAlias = tuple[str, Json]


class Forbidden(Unrepairable):
    """A call that the profile or the request does not permit. No last resort may deliver it."""


class Judged(Struct, frozen=True):
    """One call as the model made it, with its outcome and the `calls` that it would become."""

    call: ToolCall
    outcome: Outcome
    calls: tuple[ToolCall, ...] = ()
    markup: str = ""  # the call as it was written, if it was found in the reply's text
    ending: Ending = "stop"

    @property
    def status(self) -> Literal["clean", "repaired", "refused"]:
        if isinstance(self.outcome, Clean):
            return "clean"
        return "repaired" if isinstance(self.outcome, Repaired) else "refused"

    @property
    def is_from_text(self) -> bool:
        """Whether the call was only in the text, because the server's parser missed it."""
        return bool(self.markup) and self.call.source is None

    @property
    def tool(self) -> str:
        """The full name of the tool that was meant, or else the name as it came."""
        if isinstance(self.outcome, Unrepairable):
            return self.outcome.tool or self.call.full_name
        return self.outcome.calls[0].name


class Doubt(Struct, frozen=True):
    """A reply that looks wrong without a provable fault. It gets one re-ask, which says `note`.

    If `tools` is set, the new answer is accepted only if it calls one of them. Otherwise an answer
    of words is accepted too. An answer with calls needs at least `least_calls` of them. If the new
    answer is not accepted, the first reply is delivered, or `last_words` if that reply is empty.
    """

    rule: Rule
    note: str
    tools: tuple[str, ...] = ()
    least_calls: int = 0
    last_words: str = ""


class Verdict(Struct, frozen=True):
    """The judgement of one reply: of each call in it, and of the reply as a whole."""

    reply: Reply
    prose: str  # the held text, without the calls in it
    judged: tuple[Judged, ...] = ()
    cut: bool = False  # whether the reply stopped before the model had finished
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
    """What is still to be sent for one choice. `text` replaces the text that was held back."""

    reply: Reply
    text: str
    calls: tuple[ToolCall, ...]
    finish: Finish
    rules: tuple[Rule, ...] = ()


class Deliver(Struct, frozen=True):
    """The client gets a reply.

    `report` is the `toolmend` object, which is there only if something changed. If `usage` is set,
    it replaces the backend's. `stored_as` is the backend's id for an accepted re-ask's response.
    """

    deliveries: tuple[Delivery, ...]
    report: dict[str, Json] | None = None
    usage: Usage | None = None
    stored_as: str = ""


class Fail(Struct, frozen=True):
    """The client gets an error of ours."""

    error: ApiError


class RelayError(Struct, frozen=True):
    """The client gets the backend's own error, unchanged."""


Conclusion: TypeAlias = Deliver | Fail | RelayError


class Reask(Struct, frozen=True):
    """One extra generation. It has no verdict if the backend failed or the client left."""

    verdict: Verdict | None = None
    usage: Usage = Usage()
    stored_as: str = ""
    was_stopped: bool = False


class Stall(Struct, frozen=True):
    """Something in a turn that can stall an agent's run, such as a reply that repeats for ever.

    `is_saved` means that the turn went on because of what we did. If we stopped the generation,
    `spared_tokens` is how many more tokens the request's limit would have allowed.
    """

    rule: Rule
    is_saved: bool = False
    was_stopped: bool = False
    spared_tokens: int = 0


class Step(NamedTuple):
    """One row of a turn's record. `attempt` is 0 for the first answer, and n for the nth re-ask.

    `about` says what the row describes:

    - `call`: a rule that repaired or refused call number `call` of the `verdict`, at `path` in its
      arguments. A clean call has one row without a rule.
    - `reply`: a change to the reply as a whole.
    - `runaway`, `problem`: a reply that repeats without end, or another fault of the whole reply.
    - `doubt`: the reason for a re-ask, where no fault can be proved.
    - `reask`: how a re-ask ended. It has no rule.
    - `delivery`: a change that was made only when the reply was sent.

    `tool` and `path` are as the model wrote them, so they must be masked before they are logged.
    """

    attempt: int
    about: Literal["call", "reply", "runaway", "problem", "doubt", "reask", "delivery"]
    outcome: Literal["clean", "repaired", "refused", "doubted"] | ReaskResult
    rule: Rule | None = None
    tool: str = ""
    path: Path = ()
    detail: str = ""  # more exact words for the change than the rule's own
    verdict: Verdict | None = None
    call: int | None = None

    @property
    def judged(self) -> Judged | None:
        return self.verdict.judged[self.call] if self.verdict and self.call is not None else None


class Settled(Struct, frozen=True):
    """The end of a turn, and how it came about.

    `steps` is the turn's record. It is empty if there was no fault, change or re-ask.

    `remedies_for` fills in the last two fields later. Each of the `remedies` was tried on the first
    answer, and made it valid. `is_let_through` means that a call was invalid, and passed only
    because the profile allows unknown keys.
    """

    conclusion: Conclusion
    outcome: TurnOutcome
    first: tuple[Verdict, ...] = ()
    reasks: tuple[Reask, ...] = ()
    last_resort: LastResort | None = None
    stalls: tuple[Stall, ...] = ()
    steps: tuple[Step, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    is_let_through: bool = False

    @property
    def ends_in_coaching(self) -> bool:
        """Whether the client gets coaching as text and no call, which ends an agent's run."""
        return self.last_resort == "message" and not any(each.calls for each in self.first)

    @property
    def rules(self) -> list[Rule]:
        """The rules that changed the reply only when it was prepared for the client."""
        deliveries = self.conclusion.deliveries if isinstance(self.conclusion, Deliver) else ()
        return [rule for delivery in deliveries for rule in delivery.rules]
