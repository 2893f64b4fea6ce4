"""How the model's own text differs from a server's reading of it. Our copy may be a poor one."""

import html
import re
from collections.abc import Collection
from itertools import pairwise

from repair.internal import Json, read_any, same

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
