"""Which text each reported call was made of. Calls are paired by content, never by their count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from proxy.model.calls import ToolCall
from proxy.turn.reply import comparing
from repair import Ending, Toolset
from repair.internal import Document, Json, Leak, Rule, read_any, resolve, strict_object


@dataclass(frozen=True)
class Candidate:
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

    def is_valid(self, toolset: Toolset) -> bool:
        return toolset.is_valid(self.call.full_name, self.call.arguments)

    def says_the_same(self, written: Leak, toolset: Toolset) -> bool:
        values = values_of(written.arguments)
        if values is None or not _is_one_tool(self, written, toolset):
            return False
        if values == strict_object(self.call.arguments):  # most calls, and far cheaper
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
    tests: tuple[Callable[[Candidate, Leak, Toolset], bool], ...]
    tests = Candidate.says_the_same, _may_come_from
    sources: dict[int, int] = {}
    for fits in tests:
        for number, call in enumerate(reported):
            if number not in sources:
                taken = {at for at in sources.values() if not written[at].arguments.refusal}
                free = sorted(set(range(len(written))) - taken, key=[*sources.values()].count)
                found = (at for at in free if fits(call, written[at], toolset))
                if (at := next(found, None)) is not None:
                    sources[number] = at
    return sources


def _may_come_from(call: Candidate, written: Leak, toolset: Toolset) -> bool:
    is_named = _is_one_tool(call, written, toolset) or (
        written.arguments.refusal and call.call.name in written.text
    )
    # Ollama may put one call's name on another's arguments.
    may_be_its = is_named or not call.is_valid(toolset)
    return bool(may_be_its) and comparing.may_come_from(call.text, written.text)


def _is_one_tool(call: Candidate, written: Leak, toolset: Toolset) -> bool:
    ours, theirs = written.name, call.call.full_name
    if ours == theirs:
        return True
    meant = resolve(ours, toolset.by_name)
    return meant is not None and meant == resolve(theirs, toolset.by_name)
