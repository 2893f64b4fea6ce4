"""Taking from a reply's events what must wait for the verdict, and passing on the rest."""

from collections.abc import Iterable

from proxy.model.errors import ApiError, BackendError, broken, over_limit
from proxy.model.events import (
    CUTS,
    AlreadySettled,
    Broke,
    CallDelta,
    CallDone,
    CallStart,
    End,
    Event,
    Failed,
    Finish,
    Finished,
    Fixed,
    Garbled,
    Junk,
    Other,
    Output,
    Signature,
    Stored,
    Text,
    Thought,
    ThoughtFields,
    Tokens,
    Usage,
)
from proxy.model.reply import Answer, Reply
from proxy.model.settings import MAX_HELD_BYTES, MIB
from proxy.turn.context import TurnContext
from proxy.turn.reply.assembler import Assembler
from repair.internal import MAX_CALLS, Json, Rule, Scanner

# Text that has gone out is kept only as context for a re-ask, and reasoning for a call at its end.
_REMEMBERED_CHARS = 1 << 18
_PIECE_BYTES = 8  # what a held piece costs, beyond its text
_CALL_BYTES = 64
# A reply with over MAX_CALLS gets coaching. One that goes on to this many is a runaway.
_MAX_HELD_CALLS = 8 * MAX_CALLS


class _Tail:
    """The end of a text that comes in pieces. `keep` says how much of the end must stay whole."""

    __slots__ = ("_pieces", "_room")

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._room = 2 * _REMEMBERED_CHARS

    def add(self, text: str, keep: int = 0) -> None:
        self._pieces.append(text)
        self._room -= len(text)
        if self._room < 0:
            self._pieces = [self.text()[-(_REMEMBERED_CHARS + keep) :]]
            self._room = _REMEMBERED_CHARS + keep

    def text(self) -> str:
        return "".join(self._pieces)


class _Choice:
    """One reply, while its events come."""

    def __init__(self) -> None:
        self.scanner: Scanner | None = None  # most replies with a call have no text to scan
        self.text, self.reasoning = _Tail(), _Tail()
        self.held_chars = 0
        self.calls = Assembler()
        self.finish: Finish | None = None
        self.outputs: set[str] = set()
        self.fixes: list[Rule] = []
        self.raw_output = bytearray()
        self.token_ids: list[int] = []
        self.raw_tokens = 0

    def reply(self, number: int) -> Reply:
        text = self.text.text()
        released = len(text) - self.held_chars
        calls, fixes = self.calls.calls(self.finish)
        return Reply(
            choice=number,
            released=text[:released],
            held=text[released:],
            scanner=self.scanner,
            reasoning=self.reasoning.text(),
            calls=calls,
            finish=self.finish,
            outputs=frozenset(self.outputs),
            fixes=tuple(dict.fromkeys(self.fixes + fixes)),
            raw_output=bytes(self.raw_output),
            token_ids=tuple(self.token_ids),
            raw_tokens=self.raw_tokens,
        )


class Holder:
    """It is `done` at the reply's last event, or at a `failure`. Later events are ignored."""

    def __init__(self, context: TurnContext) -> None:
        self.done = False
        self.failure: ApiError | None = None
        self.size = 0  # bytes that wait for the verdict
        self._context, self._rescues = context, context.rescues
        self._choices: dict[int, _Choice] = {}
        self._usage = Usage()
        self._error: BackendError | None = None
        self._garbled = self._is_settled = False
        self._thought_fields: dict[str, Json] | None = None
        self._fingerprint = self._stored_as = ""

    @property
    def has_finished(self) -> bool:
        """Whether the backend has said how the reply ends, though its last event may be missing."""
        finishes = [choice.finish for choice in self._choices.values()]
        return self._error is not None or (bool(finishes) and None not in finishes)

    def admit(self, events: Iterable[Event]) -> list[Event]:
        """The events that may go out now."""
        free: list[Event] = []
        try:
            for event in events:
                if self.done:
                    break
                if passed := self._text(event) if type(event) is Text else self._take(event):
                    free.append(passed)
        except ApiError as error:
            self.failure, self.done = error, True
        return free

    def answer(self) -> Answer:
        choices = self._choices or {0: self._choice(0)}
        return Answer(
            replies=tuple(choice.reply(number) for number, choice in choices.items()),
            usage=self._usage,
            error=self._error,
            complete=self.done,
            garbled=self._garbled,
            fingerprint=self._fingerprint,
            stored_as=self._stored_as,
            is_settled=self._is_settled,
            thought_fields=self._thought_fields,
            size=self.size,
        )

    def _text(self, event: Text) -> Text:
        choice, text = self._choices.get(event.choice) or self._choice(event.choice), event.text
        if choice.scanner is None and text and self._rescues:
            choice.scanner = self._context.scanner()
        free = choice.scanner.feed(text) if choice.scanner else text
        if not choice.held_chars and len(free) == len(text):
            choice.text.add(text)
            return event
        choice.held_chars += len(text) - len(free)
        choice.text.add(text, keep=choice.held_chars)
        self._hold(len(text) - len(free))
        return Text(free, b"", event.source, event.choice)

    def _take(self, event: Event) -> Event | None:
        match event:
            case CallDelta():
                calls = self._choice(event.choice).calls
                calls.add(event)
                size = sum(map(len, event.pieces)) + _PIECE_BYTES * len(event.pieces)
                self._hold(size + len(event.name), len(calls))
                return None
            case Thought():
                self._choice(event.choice).reasoning.add(event.text)
            case CallDone() | CallStart():
                calls = self._choice(event.choice).calls
                calls.state(event.index, event.call)
                self._hold(len(event.call.arguments) + _CALL_BYTES, len(calls))
            case End():
                self.done = True
            case Failed():
                self._error = event.error
            case Junk() if self.size:  # it may have been a piece of the call
                raise broken("has an event that is not JSON")
            case Other() | Junk():
                pass
            case Broke():
                raise event.error
            case _:
                self._note(event)
                return None
        return event

    def _note(self, event: Event) -> None:
        """Take an event that only tells us something."""
        match event:
            case Finished():
                choice = self._choice(event.choice)
                if choice.finish not in CUTS:  # a gateway may send "length", and then "stop"
                    choice.finish = event.finish
            case Usage(prompt, output, reasoning):
                old = self._usage
                self._usage = Usage(prompt or old.prompt, output or old.output, reasoning)
            case Tokens():
                choice = self._choice(event.choice)
                size = len(choice.raw_output) + _PIECE_BYTES * len(choice.token_ids)
                if size < MAX_HELD_BYTES:  # past that, the text counts as incomplete
                    choice.raw_output += event.text
                    choice.token_ids += event.ids
                    choice.raw_tokens += event.count
            case Output():
                self._choice(event.choice).outputs.add(event.kind)
            case Fixed():
                self._choice(event.choice).fixes.append(event.rule)
            case Signature():
                self._fingerprint = event.fingerprint
            case Stored():
                self._stored_as = event.id
            case ThoughtFields():
                self._thought_fields = event.fields
            case AlreadySettled():
                self._is_settled = True
            case Garbled():
                self._garbled = True

    def _choice(self, number: int) -> _Choice:
        if number not in self._choices:
            if len(self._choices) >= MAX_CALLS:
                raise over_limit(f"it has more than {MAX_CALLS} choices")
            self._choices[number] = _Choice()
        return self._choices[number]

    def _hold(self, size: int, calls: int = 0) -> None:
        self.size += size
        if self.size > MAX_HELD_BYTES:
            raise over_limit(f"more than {MAX_HELD_BYTES // MIB} MiB would have to be held")
        if calls > _MAX_HELD_CALLS:
            raise over_limit(f"it has more than {_MAX_HELD_CALLS:,} tool calls")
