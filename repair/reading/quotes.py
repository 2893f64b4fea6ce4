"""Finding where a string ends when the quotes inside it are not escaped.

Inner quotes come in pairs. Outside a pair, a quote ends the string if the document's structure
goes on after it. Inside a pair it cannot, and if structure seems to follow all the same, the text
has two readings.
"""

import re
from collections.abc import Callable

from repair.outcome import Refusal
from repair.refusals import AMBIGUOUS, CUT_OFF

_NEXT_QUOTE = {q: re.compile(rf"(?:[^{q}\\]++|\\.)*+{q}", re.DOTALL) for q in "\"'"}
_NEXT_KEY = re.compile(
    r"""(?:\s*+,\s*+["']?|\s++["'])([\w$@.\-][\w$@. \-]{0,63}+)["']?\s*+:(?=\s*+[-\w"'{\[(.<])"""
)
_NEXT_ITEM = re.compile(r"""\s*+,\s*+(?:["'{\[]|-?\d|true\b|false\b|null\b)""")
_AFTER_CLOSER = r"""(?:\s*+[}\]]){0,64}+\s*+(?:,\s*+["'{\[}\]\w]|[<`{]|,?\s*+\Z)"""
_CLOSES = {c: re.compile(rf"\s*+,?\s*+\{c}{_AFTER_CLOSER}") for c in "}])"}
_BEFORE_OPENER = " \t\r\n([{=:,<>+-*/|&"
_BEFORE_INNER_STRING = " =(+,[{"
_AFTER_STRING = re.compile(r"[\s,;:.+)\]}\"']")
_CONCATENATION = re.compile(r"""\s*+\+[\s"'A-Za-z_]""")
_GAP = re.compile(r"""[\s,;\uff0c\u3001]++["']""")
# The next member, with other punctuation than JSON's: "ls"; "description" = "List"
_LIKE_A_KEY = re.compile(r"""[^\w"'(\[{]{0,8}+["']([\w\-]{1,64}+)["']\s*+[:=\uff1a]""")


def string_end(
    text: str, start: int, closer: str, taken: Callable[[str], bool], known: Callable[[str], bool]
) -> tuple[int, bool]:
    """The index of the quote that ends the string opened at `start`, and whether the string
    holds any unescaped quotes.

    `closer` is the bracket that ends the container around the string. `taken` says whether that
    container already has a key, and `known` whether the schema declares it.
    """
    quote, pos = text[start], start + 1
    paired = passed = must_balance = False
    depth = 0
    while found := _NEXT_QUOTE[quote].match(text, pos):
        at = found.end() - 1
        depth += _bracket_depth(text[pos:at])
        pos = at + 1
        key = _NEXT_KEY.match(text, pos) if closer == "}" else None
        item = closer != "}" and _NEXT_ITEM.match(text, pos)
        ends = item or _CLOSES[closer].match(text, pos)
        if paired:
            if ends or (key and known(key[1]) and not taken(key[1])):
                if depth <= 0:
                    raise two_readings()
                must_balance = True
            paired = False
        elif ends or key:
            # In `f(a, ", ", b)` an inner string begins just as the next item would.
            open_ended = text[at - 1] in _BEFORE_INNER_STRING
            unknown_key = key and not known(key[1]) and (passed or open_ended)
            if unknown_key or (item and (open_ended or depth > 0)) or (must_balance and depth):
                raise two_readings()
            return at, passed
        elif (like := _LIKE_A_KEY.match(text, pos)) and known(like[1]) and not taken(like[1]):
            raise two_readings()
        elif _stands_alone(text, at):
            passed = True
        elif _could_end_a_string(text, start, at, first=not passed):
            raise two_readings()
        else:
            paired = passed = True
    raise Refusal(CUT_OFF, "the text ends inside a string")


def _bracket_depth(text: str) -> int:
    return sum(map(text.count, "([{")) - sum(map(text.count, ")]}"))


def _stands_alone(text: str, at: int) -> bool:
    """Whether the quote at `at` is an apostrophe or an inch mark, which needs no partner."""
    before, after = text[at - 1], text[at + 1 : at + 3]
    if text[at] == "'":
        return before.isalnum() and after[:1].isalpha()
    return before.isdigit() and (after[:1] == '"' or (after[:1] == " " and after[1:].isalnum()))


def _could_end_a_string(text: str, start: int, at: int, first: bool) -> bool:
    """Whether this is more likely `"a" + "b"`, `"a" "b"` or `"a"; ...` than an inner quote."""
    if first and _CONCATENATION.match(text, at + 1):
        return True
    if first and _GAP.match(text, at + 1):
        return not text[start:at].rstrip().endswith(("(", "=", ",", "+"))
    triple = text[at] * 3 in text[max(at - 2, start + 1) : at + 3]
    opens = at == start + 1 or text[at - 1] in _BEFORE_OPENER or text[at - 2] == "\\"
    return not (triple or opens) and bool(_AFTER_STRING.match(text, at + 1))


def two_readings() -> Refusal:
    return Refusal(AMBIGUOUS, 'a string has no clear end; write each quote inside it as \\"')
