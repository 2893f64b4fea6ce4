"""Holding back the parts of a reply that need a verdict, and letting the rest through at once."""

from collections import deque
from collections.abc import Callable, Iterable

from proxy.model.errors import ApiError, BackendError, broken, over_limit
from proxy.model.events import (
    CUTS,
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
    Junk,
    Other,
    Output,
    Text,
    Thought,
    Tokens,
    Usage,
)
from proxy.model.reply import Answer, Part, Reply
from proxy.model.settings import MAX_HELD_BYTES, MIB
from proxy.turn.context import TurnContext
from proxy.turn.reply.assembler import Assembler
from proxy.turn.reply.stalls import FLOOD_CALLS, MOST_CHARS, loop_at_the_end
from repair.internal import MAX_CALLS, Rule, Scanner

# Only this much is kept of text that has gone out, for a re-ask to quote, and of reasoning, for a
# call at its end.
_REMEMBERED_CHARS = 1 << 18
_BLOCK_CHARS = 500
_PIECE_BYTES = 8  # what a held piece costs, beyond its text
_CALL_BYTES = 64
# A reply with over MAX_CALLS gets coaching. One that goes on to this many gets an error.
_MAX_HELD_CALLS = 8 * MAX_CALLS


class Tail:
    """The end of a text that comes in pieces, kept in bounded memory.

    Pieces are joined into blocks. After each block, `on_loop` is called if the text ends in a loop.
    """

    __slots__ = ("_blocks", "_end", "_kept", "_on_loop", "_pieces", "_room", "_total")

    def __init__(self, on_loop: Callable[[], None]) -> None:
        self._on_loop = on_loop
        self._pieces: list[str] = []
        self._blocks: deque[str] = deque()
        self._end = ""
        self._room = _BLOCK_CHARS
        self._kept = self._total = 0

    def __len__(self) -> int:
        """The length of all the text that has come, including what is no longer kept."""
        return self._total + _BLOCK_CHARS - self._room

    def add(self, text: str, keep: int = 0) -> None:
        """Add a piece. The last `keep` characters are held text, and are kept beyond the usual
        bound."""
        self._pieces.append(text)
        self._room -= len(text)
        if self._room < 0:
            self._join(_REMEMBERED_CHARS + keep)

    def text(self) -> str:
        return "".join((*self._blocks, *self._pieces))

    def _join(self, wanted: int) -> None:
        block, blocks = "".join(self._pieces), self._blocks
        self._pieces, self._room = [], _BLOCK_CHARS
        blocks.append(block)
        self._kept, self._total = self._kept + len(block), self._total + len(block)
        while self._kept - len(blocks[0]) >= wanted:
            self._kept -= len(blocks.popleft())
        self._end = (self._end + block[-MOST_CHARS:])[-MOST_CHARS:]
        if loop_at_the_end(self._end):
            self._on_loop()


class _Choice:
    """One reply, while its events come."""

    def __init__(self, on_loop: Callable[[], None]) -> None:
        self.scanner: Scanner | None = None  # most replies with a call have no text to scan
        self.text, self.reasoning = Tail(on_loop), Tail(on_loop)
        self.latest: Part = "text"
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
            latest=self.latest,
            finish=self.finish,
            outputs=frozenset(self.outputs),
            fixes=tuple(dict.fromkeys(self.fixes + fixes)),
            raw_output=bytes(self.raw_output),
            token_ids=tuple(self.token_ids),
            raw_tokens=self.raw_tokens,
        )


class Holder:
    """Collects a reply from its events, and lets through those that need no verdict.

    It is `done` at the reply's last event, or at a `failure`, and ignores later events. It sets
    `may_be_stalled` when the reply starts to repeat itself. The judge then decides whether it is.
    """

    def __init__(self, context: TurnContext) -> None:
        self.done = self.may_be_stalled = False
        self.failure: ApiError | None = None
        self.size = 0  # bytes that wait for the verdict
        self._overhead = 0
        self._context, self._rescues = context, context.rescues
        self._choices: dict[int, _Choice] = {}
        self._usage = Usage()
        self._error: BackendError | None = None
        self._has_begun = False
        self._suspect_from_size, self._suspect_from_calls = 0, FLOOD_CALLS + 1

    @property
    def has_finished(self) -> bool:
        """Whether the backend has said how the reply ends, though its last event may be missing."""
        finishes = [choice.finish for choice in self._choices.values()]
        return self._error is not None or (bool(finishes) and None not in finishes)

    @property
    def received(self) -> int:
        """About how many characters the model has written."""
        choices = list(self._choices.values())
        return self.held + sum(len(c.reasoning) + len(c.text) - c.held_chars for c in choices)

    @property
    def held(self) -> int:
        """About how many characters wait for the verdict."""
        return self.size - self._overhead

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

    def postpone_stall_check(self) -> None:
        """A check reads the whole reply, so the next one waits until that is a quarter longer."""
        self.may_be_stalled = False
        self._suspect_from_size = self.received * 5 // 4

    def answer(self) -> Answer:
        is_blank = not (self._choices or self._has_begun)
        choices = self._choices or {0: self._choice(0)}
        return Answer(
            replies=tuple(choice.reply(number) for number, choice in choices.items()),
            usage=self._usage,
            error=self._error,
            complete=self.done,
            size=self.size,
            is_blank=is_blank,
        )

    def _text(self, event: Text) -> Text:
        choice, text = self._choices.get(event.choice) or self._choice(event.choice), event.text
        if text:
            choice.latest = "text"
            if choice.scanner is None and self._rescues:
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
                begins = self._choice(event.choice).latest != "call"
                calls = self._calls(event.choice)
                calls.add(event)
                self._overhead += (overhead := _PIECE_BYTES * len(event.pieces))
                self._hold(sum(map(len, event.pieces)) + len(event.name) + overhead, len(calls))
                if not begins:  # the encoder only needs to learn that the text has paused
                    return None
            case Thought():
                choice = self._choices.get(event.choice) or self._choice(event.choice)
                choice.latest = "reasoning"
                choice.reasoning.add(event.text)
            case CallDone() | CallStart():
                calls = self._calls(event.choice)
                calls.state(event.index, event.call)
                self._hold(len(event.call.arguments) + _CALL_BYTES, len(calls))
            case End():
                self.done = True
            case Failed():
                self._error = event.error
            case Junk() if self.size:  # it may have been a piece of the call
                raise broken("has an event that is not JSON")
            case Other():
                self._has_begun |= event.source is not None
            case Junk():
                pass
            case Broke():
                raise event.error
            case _:
                self._note(event)
                return None
        return event

    def _note(self, event: Event) -> None:
        """Keep what an event says about the reply. It has no bytes for the client."""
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
                # Past the bound, tokens are no longer counted, so the raw text is seen to be
                # incomplete.
                if size < MAX_HELD_BYTES:
                    choice.raw_output += event.text
                    choice.token_ids += event.ids
                    choice.raw_tokens += event.count
            case Output():
                self._choice(event.choice).outputs.add(event.kind)
            case Fixed():
                self._choice(event.choice).fixes.append(event.rule)

    def _choice(self, number: int) -> _Choice:
        if number not in self._choices:
            if len(self._choices) >= MAX_CALLS:
                raise over_limit(f"it has more than {MAX_CALLS} choices")
            self._choices[number] = _Choice(self._suspect)
        return self._choices[number]

    def _calls(self, number: int) -> Assembler:
        choice = self._choices.get(number) or self._choice(number)
        choice.latest = "call"
        return choice.calls

    def _suspect(self) -> None:
        self.may_be_stalled = self.may_be_stalled or self.received >= self._suspect_from_size

    def _hold(self, size: int, calls: int = 0) -> None:
        self.size += size
        if self.size > MAX_HELD_BYTES:
            raise over_limit(f"more than {MAX_HELD_BYTES // MIB} MiB would have to be held")
        if calls >= self._suspect_from_calls:
            if calls > _MAX_HELD_CALLS:
                raise over_limit(f"it has more than {_MAX_HELD_CALLS:,} tool calls")
            self.may_be_stalled = True
            self._suspect_from_calls = min(calls * 5 // 4, _MAX_HELD_CALLS + 1)
