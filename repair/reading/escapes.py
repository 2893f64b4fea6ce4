r"""Decoding the body of a string whose escapes may not be JSON's.

A model that did not escape a string means `\n` as two characters, and one that did means a line
break. So a string that shows signs of both is refused.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from repair.outcome import Refusal
from repair.reading.leniencies import INVALID_ESCAPE, RAW_CONTROL
from repair.refusals import AMBIGUOUS
from repair.registry import Rule

_CONTROLS = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"}
_DRIVE_PATH = re.compile(r'[A-Za-z]:\\[^\n\t"<>|:]*')
_CONTROL = re.compile(r"[\x00-\x1f]")
_CONTROL_ESCAPE = re.compile(r"\\[ntrbf]")
# Stands for the escapes of interest in a string's outline.
_MARK = "\x00"
_QUOTED_BACKSLASH = re.compile(f"{_MARK}\"|'{_MARK}'(?!')")
_TRIPLE_QUOTED = re.compile(r'"""[^"]*+"""' + r"|'''[^']*+'''")
_QUOTED = re.compile(r""""[^"\n]*+"|\b[bfr]{1,2}'[^'\n]*+'|(?<!\w)'[^'\n]*+'""")


@dataclass(frozen=True)
class Escaping:
    """`escape` finds what follows a backslash, and `known` has the meaning of single characters."""

    escape: re.Pattern[str]
    known: Mapping[str, str]
    # Escapes that Python reads as a control character, but that a model nearly always means for a
    # regular expression, as in sed 's/(a)/\1/'. A string that has one is refused.
    regex_escapes: frozenset[str] = frozenset()

    def meaning(self, escape: str) -> str | None:
        if escape in self.known:
            return self.known[escape]
        if len(escape) == 1:
            return None
        return chr(int(escape, 8) if escape.isdigit() else int(escape[1:], 16))


JSON = Escaping(
    re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL), {**_CONTROLS, '"': '"', "\\": "\\", "/": "/"}
)
PYTHON = Escaping(
    re.compile(
        r"\\(u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|[0-7]{1,3}|.)",
        re.DOTALL,
    ),
    {**_CONTROLS, '"': '"', "'": "'", "\\": "\\", "a": "\a", "v": "\v", "\n": ""}
    | {str(digit): chr(digit) for digit in range(8)},
    frozenset("1234567b"),
)


def decode(body: str, quote: str, escaping: Escaping) -> tuple[str, list[Rule]]:
    """The text that `body` stands for between two `quote`s, and the rules that it took."""
    rules = [RAW_CONTROL] if len(quote) == 1 and _CONTROL.search(body) else []
    if "\\" not in body:
        return body, rules
    string = _String(escaping.escape.split(body), quote, escaping)
    if string.invalid:
        rules.append(INVALID_ESCAPE)
    if string.invalid - {"'"} and _DRIVE_PATH.fullmatch(body):
        return body.replace("\\\\", "\\").replace("\\'", "'"), rules
    if string.has_two_readings():
        raise Refusal(
            AMBIGUOUS,
            "a string is escaped only in part; write each backslash in it as \\\\, "
            'each quote as \\" and each line break as \\n',
        )
    return string.decoded(), rules


def mixes_line_breaks(text: str, start: int, end: int) -> bool:
    r"""Whether a string has both a raw line break and an escape such as `\n`.

    If it does not, `decode` would read it as any JSON decoder does, and need not be called.
    """
    return text.find("\n", start, end) >= 0 and bool(_CONTROL_ESCAPE.search(text, start, end))


class _String:
    """A body in `parts`: plain text, what follows a backslash, plain text, and so on."""

    def __init__(self, parts: list[str], quote: str, escaping: Escaping) -> None:
        self._parts, self._quote, self._escaping = parts, quote, escaping
        meanings = {escape: escaping.meaning(escape) for escape in set(parts[1::2])}
        self._valid = {escape: text for escape, text in meanings.items() if text is not None}
        self.invalid = meanings.keys() - self._valid.keys()
        self._plain = "".join(parts[::2])
        # Between triple quotes, both are allowed.
        self._raw_quotes = len(quote) == 1 and quote in self._plain
        self._raw_lines = len(quote) == 1 and "\n" in self._plain
        # Whether `\'` is just how this model writes every apostrophe.
        has_bare = "'" in self._plain or self._raw_quotes
        self._escapes_apostrophes = self.invalid == {"'"} and not has_bare
        self._keeps_backslashes = bool(self.invalid) and not self._escapes_apostrophes

    def decoded(self) -> str:
        kept = {escape: "\\" + escape for escape in self.invalid}
        text = self._with(self._valid | kept | ({"'": "'"} if self._escapes_apostrophes else {}))
        # The round trip joins the two halves of an escaped surrogate pair.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

    def has_two_readings(self) -> bool:
        if self._valid.keys() & self._escaping.regex_escapes:
            return True
        if "\n" in self.invalid:  # JSON5 drops a backslash and a line break, and a shell needs both
            return True
        if self._apostrophes_are_unclear() or self._quotes_are_unclear():
            return True
        if not self._valid.keys() - {'"', self._quote}:
            return False
        if self._keeps_backslashes or (self._raw_quotes and self._raw_lines):
            return True
        return (self._raw_quotes or self._raw_lines) and self._escapes_may_belong_to_code()

    def _apostrophes_are_unclear(self) -> bool:
        r"""Whether a string with both `\'` and bare `'` has two readings.

        The backslash surely belongs to the code only in `'it\'s'` and in a shell's `'it'\''s'`.
        """
        if "'" not in self.invalid or self._escapes_apostrophes:
            return False
        outline = self._outline({"'": _MARK}).replace(f"'{_MARK}'", "")
        outside = _outside_pairs("'", outline)
        return outside is None or _MARK in outside

    def _quotes_are_unclear(self) -> bool:
        r"""Whether `\"` has two readings, in a string that also has raw quotes or raw
        backslashes.

        It is surely a plain quote only if it comes in pairs, outside any pair of raw quotes. In `"a
        \"b\""` and in `s/\"/\./` the backslash more likely belongs to the code.
        """
        if self._quote not in self._valid or not (self._raw_quotes or self._keeps_backslashes):
            return False
        outline = self._outline({self._quote: _MARK})
        escaped, outside = outline.count(_MARK), _outside_pairs(self._quote, outline)
        unpaired = escaped % 2 == 1 and (self._raw_quotes or self._quote == '"')
        return unpaired or outside is None or outside.count(_MARK) < escaped

    def _escapes_may_belong_to_code(self) -> bool:
        r"""Whether an escape stands where code has its own, as in `print("a\n")` or `'\\'`."""
        if _QUOTED_BACKSLASH.search(self._outline({"\\": _MARK})):
            return True
        controls = {escape: _MARK for escape, char in self._valid.items() if char < " "}
        outline = _TRIPLE_QUOTED.sub("", self._outline(controls | {'"': '"', "'": "'"}))
        return any(_MARK in quoted for quoted in _QUOTED.findall(outline))

    def _outline(self, marks: Mapping[str, str]) -> str:
        """The body with these marks for some escapes, and a space for each of the others."""
        return self._with({escape: marks.get(escape, " ") for escape in set(self._parts[1::2])})

    def _with(self, replacements: Mapping[str, str]) -> str:
        parts = self._parts.copy()
        parts[1::2] = [replacements[escape] for escape in parts[1::2]]
        return "".join(parts)


def _outside_pairs(quote: str, text: str) -> str | None:
    """The text that no pair of `quote`s encloses, or None if they do not pair up."""
    pieces = text.split(quote)
    return "".join(pieces[::2]) if len(pieces) % 2 else None
