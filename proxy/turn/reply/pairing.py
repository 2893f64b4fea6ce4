"""Which text each reported call was made of. Calls are paired by content, never by their count."""

from collections.abc import Sequence
from functools import cache, cached_property
from itertools import product

from msgspec import Struct

from proxy.model.calls import ToolCall
from proxy.turn.reply import comparing
from repair import Ending, Toolset
from repair.internal import Document, Json, Leak, Rule, read_any, resolve, strict_object


class Candidate(Struct, frozen=True, dict=True):
    """A call to check. `call` is how it came, and `leak`, if any, has the arguments to use.

    A `fault` is a reason to refuse it that its arguments do not show.
    """

    call: ToolCall
    ending: Ending
    leak: Leak | None = None
    fault: tuple[Rule, str] | None = None

    @classmethod
    def of(cls, leak: Leak) -> "Candidate":
        return cls(ToolCall("", leak.name, leak.arguments_text), leak.ending, leak)

    @property
    def text(self) -> str:
        return self.leak.text if self.leak else self.call.arguments

    @cached_property
    def arguments(self) -> Document:
        return self.leak.arguments if self.leak else read_any(self.call.arguments or "{}")

    @cached_property
    def as_json(self) -> dict[str, Json] | None:
        return strict_object(self.call.arguments)

    def is_valid(self, toolset: Toolset) -> bool:
        return toolset.is_valid(self.call.full_name, self.call.arguments)

    def says_the_same(self, written: Leak, toolset: Toolset) -> bool:
        values = values_of(written.arguments)
        if values is None or not _is_one_tool(self, written, toolset):
            return False
        if values == self.as_json:  # most calls, and far cheaper
            return True
        return comparing.agree(values, values_of(self.arguments))


def values_of(arguments: Document) -> dict[str, Json] | None:
    values = arguments.values
    is_one_object = not arguments.refusal and len(values) == 1 and isinstance(values[0], dict)
    return values[0] if is_one_object else None


def sources_of(
    reported: Sequence[Candidate], written: Sequence[Leak], toolset: Toolset
) -> dict[int, int]:
    """For the place of each reported call that has one, the place of its text in `written`.

    Equal calls are paired first. One text that cannot be read may hold several calls.
    """
    if len(reported) == len(written) and all(
        call.says_the_same(text, toolset) for call, text in zip(reported, written, strict=True)
    ):
        return {number: number for number in range(len(reported))}
    given, in_the_text = cache(comparing.words_given), cache(comparing.words_written)
    is_valid = cache(lambda number: reported[number].is_valid(toolset))

    def is_equal(number: int, text: Leak) -> bool:
        return reported[number].says_the_same(text, toolset)

    def has_its_words(number: int, text: Leak) -> bool:
        call, refusal = reported[number], text.arguments.refusal
        is_named = _is_one_tool(call, text, toolset) or (refusal and call.call.name in text.text)
        if not is_named and is_valid(number):  # Ollama may put a name on another call's arguments
            return False
        # After an abort, what we took for the end token was the last word.
        is_cut = refusal is not None and refusal.fault.reason == "cut-off"
        return len(given(call.text) - in_the_text(text.text)) <= is_cut

    sources: dict[int, int] = {}
    free = list(range(len(written)))
    for fits, number in product((is_equal, has_its_words), range(len(reported))):
        found = (at for at in free if number not in sources and fits(number, written[at]))
        if (at := next(found, None)) is not None:
            sources[number] = at
            free.remove(at)
            if written[at].arguments.refusal:
                free.append(at)
    return sources


def _is_one_tool(call: Candidate, written: Leak, toolset: Toolset) -> bool:
    ours, theirs = written.name, call.call.full_name
    if ours == theirs:
        return True
    meant = resolve(ours, toolset.by_name)
    return meant is not None and meant == resolve(theirs, toolset.by_name)
