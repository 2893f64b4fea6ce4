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

# What a tokenizer's `clean_up_tokenization_spaces` removes: "git add ." becomes "git add."
_TIDIED = re.compile(r" (?=[.?!,']|n't)|(?<=') ")
_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "off", "0"), False)
_NO_WORDS = re.compile(
    r"<[^<>\n]{1,80}>|\[/?[A-Z_]+\]|\b[A-Z]+_[A-Z_]+\b|(?<=\w):\d+(?=<)"  # tags, and Kimi's ids
    r"|\\+(?:u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[nrtbf])|&#?\w{1,8};|(?<=[=\[ ])r(?=['\"])"
)
_WORD = re.compile(r"[a-z0-9]+")
# A server writes these in its own way, or not at all.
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
    """For the place of each reported call that has one, the place of its text in `written`.

    Equal calls are paired first. One text that cannot be read may hold several calls.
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


def without_repeats(
    context: TurnContext, judged: Sequence[Judged]
) -> tuple[tuple[Judged, ...], tuple[Rule, ...]]:
    """Markup may repeat a structured call. Other repeats count only if one call was asked for."""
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
    """Tags carry no types, so a text agrees with any value that it spells."""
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
    """Whether the server lost a member or an item, or a text's end from a tag or a word on."""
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
    """Those words of a server's call that must have come from the model's text."""
    return {word for word in _words(parsed) if not word.isdigit()} - _LITERALS - _ENVELOPE_WORDS


def words_written(written: str) -> set[str]:
    """With those in tags, which a parser may have taken for a value."""
    return {*_words(written), *_WORD.findall(_folded(written))}


def words_that_may_lack_a_space(text: str) -> list[str]:
    """Those with punctuation after their first character, which a tokenizer may have joined on."""
    return [word for word in text.split() if re.search(r".[.?!,']", word)]


def from_the_first(names: Collection[str], written: str) -> str:
    """Before a tool's name or a parameter's, the words of an unknown format are its own."""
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
