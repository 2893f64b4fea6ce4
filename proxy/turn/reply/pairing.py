"""Comparing calls: which raw text each reported call was made of, and which calls are repeats."""

import html
import re
from collections.abc import Collection, Sequence
from functools import cache, cached_property
from itertools import pairwise, product

from msgspec import Struct

from proxy.model import Json, rules
from proxy.model.calls import ToolCall
from proxy.model.verdict import Judged
from proxy.turn.context import TurnContext
from repair import Ending, Toolset
from repair.internal import Document, Leak, Rule, read_any, resolve, same, strict_object

# The spaces that a tokenizer's `clean_up_tokenization_spaces` removes: it turns "git add ." into
# "git add."
_TIDIED = re.compile(r" (?=[.?!,']|n't)|(?<=') ")
_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "off", "0"), False)
_NO_WORDS = re.compile(
    r"<[^<>\n]{1,80}>|\[/?[A-Z_]+\]|\b[A-Z]+_[A-Z_]+\b|(?<=\w):\d+(?=<)"  # tags, and Kimi's ids
    r"|\\+(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[nrtbf])|&#?\w{1,8};|(?<=[=\[ ])r(?=['\"])"
)
_WORD = re.compile(r"[a-z0-9]+")
# A server spells these words in its own way or leaves them out, so their absence proves nothing.
_LITERALS = {"true", "false", "null", "none"}
_ENVELOPE_WORDS = {"call", "function", "functions", "name", "tool", "to", "commentary", "json"}
_ENVELOPE_WORDS |= {"toolname", "toolcall", "arguments", "parameters", "params", "args", "input"}


class Candidate(Struct, frozen=True, dict=True):
    """A call that has been chosen, and is still to be checked against its tool.

    `call` is how it came. If it has a `leak`, the arguments in that are used. A `fault` is a reason
    to refuse it that its arguments do not show.
    """

    call: ToolCall
    ending: Ending
    leak: Leak | None = None
    fault: tuple[Rule, str] | None = None
    has_begun: bool = True  # false if the reply ended before the model wrote any arguments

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
        return agree(values, values_of(self.arguments))


def values_of(arguments: Document) -> dict[str, Json] | None:
    values = arguments.values
    is_one_object = not arguments.refusal and len(values) == 1 and isinstance(values[0], dict)
    return values[0] if is_one_object else None


def sources_of(
    reported: Sequence[Candidate], written: Sequence[Leak], toolset: Toolset
) -> dict[int, int]:
    """Pair each reported call with the raw text that the server made it of.

    The result maps a place in `reported` to a place in `written`, and leaves out a call with no
    match. Calls are paired by content, equal ones first. A text that we cannot read may hold
    several calls, so it can be paired more than once.
    """
    if len(reported) == len(written) and all(
        call.says_the_same(text, toolset) for call, text in zip(reported, written, strict=True)
    ):
        return {number: number for number in range(len(reported))}
    given, in_the_text = cache(words_given), cache(words_written)
    is_valid = cache(lambda number: reported[number].is_valid(toolset))

    def is_equal(number: int, text: Leak) -> bool:
        return reported[number].says_the_same(text, toolset)

    def has_its_words(number: int, text: Leak) -> bool:
        call, refusal = reported[number], text.arguments.refusal
        is_named = _is_one_tool(call, text, toolset) or (refusal and call.call.name in text.text)
        if not is_named and is_valid(number):  # Ollama may put a name on another call's arguments
            return False
        # After an abort, the last token is a word, which we have dropped as if it were the end
        # token. So a cut text may lack one word.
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


def without_repeats(
    context: TurnContext, judged: Sequence[Judged]
) -> tuple[tuple[Judged, ...], tuple[Rule, ...]]:
    """Drop the calls that a reply makes twice and means once. Returns the rest, and the rules used.

    A call in the text that repeats one which the server parsed is always dropped. Other equal calls
    are dropped only if the client allows a single call.
    """
    if len(judged) < 2:
        return tuple(judged), ()
    is_single = not context.request.parallel_calls and context.allows(rules.REPEATED_CALL)
    kept: list[Judged] = []
    used: dict[Rule, None] = {}
    for each in judged:
        if each.is_from_text and any(not k.is_from_text and same_calls(k, each) for k in kept):
            used[rules.REPEATED_MARKUP] = None
        elif is_single and any(same_calls(k, each) for k in kept):
            used[rules.REPEATED_CALL] = None
        else:
            kept.append(each)
    return tuple(kept), tuple(used)


def same_calls(left: Judged, right: Judged) -> bool:
    alike = len(left.calls) == len(right.calls) > 0
    return alike and all(map(same_call, left.calls, right.calls))


def same_call(left: ToolCall, right: ToolCall) -> bool:
    if left.full_name != right.full_name or left.kind == "opaque":
        return False
    if left.arguments == right.arguments:
        return True
    values = strict_object(left.arguments), strict_object(right.arguments)
    return None not in values and same(*values)


def agree(written: Json, parsed: Json) -> bool:
    """Whether a value in the raw text is the one that the server parsed.

    A value between tags has no type, so a string agrees with any value that it spells: "2" with 2.
    """
    if isinstance(written, dict) and isinstance(parsed, dict):
        return written.keys() == parsed.keys() and all(agree(written[k], parsed[k]) for k in parsed)
    if isinstance(written, list) and isinstance(parsed, list):
        return len(written) == len(parsed) and all(map(agree, written, parsed))
    if isinstance(written, str) and isinstance(parsed, str):
        return written == parsed or _tidy(parsed) in (_tidy(written), _tidy(html.unescape(written)))
    if isinstance(written, str):
        return _spells(written, parsed)
    return _spells(parsed, written) if isinstance(parsed, str) else same(written, parsed)


def has_more(written: Json, parsed: Json) -> bool:
    """Whether the raw text's value has something that the server's lacks.

    That is a member, an item, or the end of a string, if the lost end has a word or a closing tag
    in it.
    """
    if agree(written, parsed):
        return False
    if isinstance(written, dict) and isinstance(parsed, dict):
        given = {key: value for key, value in written.items() if value is not None}
        return any(key not in parsed or has_more(given[key], parsed[key]) for key in given)
    if isinstance(written, list) and isinstance(parsed, list):
        return len(written) > len(parsed) or any(map(has_more, written, parsed))
    if not isinstance(written, str):
        return False
    if not isinstance(parsed, str):  # "2.5" became 2, or "maybe" false
        return has_other_words(written, repr(parsed))
    whole, kept = _tidy(written).strip(), _tidy(parsed).strip()
    return whole.startswith(kept) and re.search(r"</|\w", whole[len(kept) :]) is not None


def has_other_words(written: str, parsed: str) -> bool:
    """Whether the model wrote some word that is nowhere in what the server gave."""
    words, given = _words(written), {*_words(parsed), *_ENVELOPE_WORDS, *_LITERALS}
    joined = {
        word for pair in pairwise(words) if "".join(pair) in given for word in pair
    }  # 'a' 'b'
    return not set(words) <= given | joined


def words_given(parsed: str) -> set[str]:
    """The words in a server's call that it must have taken from the model's text."""
    return {word for word in _words(parsed) if not word.isdigit()} - _LITERALS - _ENVELOPE_WORDS


def words_written(written: str) -> set[str]:
    """The words in the model's text, including those inside tags, which a parser may take for a
    value."""
    return {*_words(written), *_WORD.findall(_folded(written))}


def words_that_may_lack_a_space(text: str) -> list[str]:
    """The words with punctuation after their first character, before which a space may be lost."""
    return [word for word in text.split() if re.search(r".[.?!,']", word)]


def from_the_first(names: Collection[str], written: str) -> str:
    """`written` from the first of these names on. What stands before that belongs to the format."""
    starts = [at for name in names if (at := written.find(name)) >= 0]
    return written[min(starts, default=0) :]


def _spells(text: str, value: Json) -> bool:
    if isinstance(value, bool):
        return _TRUTHS.get(text.strip().lower()) is value
    return any(agree(each, value) for each in read_any(text).values if not isinstance(each, str))


def _tidy(text: str) -> str:
    return _TIDIED.sub("", text)


def _words(text: str) -> list[str]:
    return _WORD.findall(_folded(_NO_WORDS.sub(" ", text)))


def _folded(text: str) -> str:
    return text.lower().replace("_", "")
