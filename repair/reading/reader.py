"""Reading one value from JSON, JSON5, a Python literal, or a damaged mix of them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from json.decoder import scanstring  # type: ignore[attr-defined]

from repair import tokens
from repair.coaching import quoted
from repair.outcome import Refusal
from repair.reading import escapes, quotes, scalars
from repair.reading.leniencies import (
    CLOSING_BRACE,
    ESCAPED_QUOTES,
    INNER_QUOTES,
    JSON5,
    KEY_EQUALS,
    KEY_QUOTE,
    MISSING_COMMA,
    PYTHON_LITERAL,
    RAW_CONTROL,
    REPEATED,
    SPACED_KEY,
    STRING_DELIMITER_ID,
    TRAILING_COMMA,
)
from repair.refusals import AMBIGUOUS, CUT_OFF, DUPLICATE_KEY, SYNTAX, TOO_LARGE
from repair.values import MAX_DEPTH, Json, Sources, same

_SPACE = re.compile(r"[ \t\r\n]*+")
_RELAXED_SPACE = re.compile(r"(?:[\s\ufeff]++|//[^\n\r\u2028\u2029]*+|/\*.*?\*/)*+", re.DOTALL)
_BODY = {q: re.compile(rf"{q}((?:[^{q}\\]++|\\.)*+){q}", re.DOTALL) for q in "\"'"}
_TRIPLE = re.compile(r"""("{3}|'{3})(?!["'])((?:[^\\]|\\.)*?)\1""", re.DOTALL)
_DELIMITER = re.compile(tokens.any_of(*tokens.STRING_DELIMITERS))
_IN_ESCAPED_QUOTES = re.compile(r'\\"([^"\\\n]*+)\\"')
_UNQUOTED_NEXT_KEY = re.compile(r"\s*+,\s*+([\w$@.\-]++)\s*+:")
_BARE_KEY = re.compile(r'("?)((?:[^\W\d]|[$@])[\w$.\-]*+)("?)[ \t\r\n]*+:')
_UNCLOSED_KEY = re.compile(r'"([\w$\-]++): ?(?=["\[{][^:\s]|[-\d]|true\b|false\b)')
_SPACED_KEY = re.compile(r"(\w[\w$.\-]*+(?: [\w$.&/()\-]++){1,15}+):")
_KEY_WITH_EQUALS = re.compile(r""""?([\w$\-]++)"? ?= ?(?=["'\[{<\-\d]|true\b|false\b)""")
_QUOTED_KEY = re.compile(r'"(?:[^"\\]++|\\.)*+"\s*+[:/]')
# A token or fence marks the end of the text as surely as its last character does.
_END = re.compile(rf"\Z|{tokens.END_PATTERN}|```")
_CLOSERS = {"{": "}", "[": "]", "(": ")"}
_NOTHING = object()


@dataclass(slots=True)
class _Open:
    """A container that is still being read."""

    members: Json
    closer: str
    start: int
    key: str = ""
    may_lack_its_brace: bool = False


class Reader:
    """Reads values from `text`, and lists in `rules` each leniency that it needed.

    `known` tells declared keys, and `takes_text` those whose value is declared a string.
    `may_close` allows missing final braces, and `guess` allows unescaped quotes inside strings.
    `may_close_item` allows one object of the outermost list to lack its closing brace.
    """

    def __init__(
        self,
        text: str,
        sources: Sources,
        known: Callable[[str], bool] = lambda _: True,
        takes_text: Callable[[str], bool] = lambda _: False,
        *,
        may_close: bool = False,
        may_close_item: bool = False,
        guess: bool = False,
        python: bool = False,
    ) -> None:
        self.text, self.sources = text, sources
        self.known, self.takes_text = known, takes_text
        self.may_close, self.guess, self.python = may_close, guess, python
        self.rules: dict[str, None] = {}
        self._scan_directly = not guess
        self._may_close_item = may_close_item

    def value(self, pos: int) -> tuple[Json, int]:
        """The value that starts at `pos`, and the index after it."""
        text = self.text
        stack: list[_Open] = []
        pos = self.skip(pos)
        while True:
            if closer := _CLOSERS.get(text[pos : pos + 1]):
                if len(stack) == MAX_DEPTH:
                    raise Refusal(TOO_LARGE, f"values are nested over {MAX_DEPTH} levels deep")
                stack.append(_Open({} if closer == "}" else [], closer, pos))
                stack[-1].may_lack_its_brace = self._may_close_item and len(stack) == 2
                value, pos = _NOTHING, pos + 1
            else:
                value, pos = self._scalar(pos, stack)
            while stack:
                top = stack[-1]
                closed, pos = self._after(value, top, pos)
                if not closed:
                    break
                value = stack.pop().members
                if top.closer == "}":
                    self.sources.keep(value, text, top.start, pos)
            else:
                return value, pos

    def skip(self, pos: int) -> int:
        """The index after white space and comments."""
        char = self.text[pos : pos + 1]
        if " " < char < "\x7f" and char != "/":
            return pos
        plain = _SPACE.match(self.text, pos).end()  # type: ignore[union-attr]
        end = _RELAXED_SPACE.match(self.text, plain).end()  # type: ignore[union-attr]
        if end > plain:
            # In "url = "//host/a"" the slashes are no comment.
            if plain == pos and self.text[pos - 1] == '"' and '"' in self.text[pos:end]:
                raise self.unexpected(pos)
            self.rules[JSON5.id] = None
        return end

    def unexpected(self, pos: int) -> Refusal:
        if pos >= len(self.text):
            return Refusal(CUT_OFF, "the text ends before the arguments do")
        near = quoted(self.text[max(pos - 20, 0) : pos + 20])
        return Refusal(SYNTAX, f"the arguments are not valid JSON near {near}")

    def _after(self, value: Json, top: _Open, end: int) -> tuple[bool, int]:
        """Store `value`, then close `top` or move on to the start of its next value."""
        text, first = self.text, value is _NOTHING
        if not first:
            self._store(value, top)
        pos = self.skip(end)
        comma = not first and text.startswith(",", pos)
        if comma:
            pos = self.skip(pos + 1)
        if text.startswith(top.closer, pos):
            if top.closer == ")":
                if len(top.members) == 1 and not comma:
                    raise self.unexpected(pos)
                self.rules[PYTHON_LITERAL.id] = None
            elif comma:
                self.rules[TRAILING_COMMA.id] = None
            return True, pos + 1
        if top.may_lack_its_brace and self._item_ends(value, top, "{" if comma else "]", pos):
            self._may_close_item = False
            return True, end
        if _END.match(text, pos) and not _DELIMITER.match(text, pos):
            if (
                first
                or top.closer != "}"
                or text[end:pos].strip()
                or not self._is_complete(value, end)
            ):
                raise self.unexpected(len(text))
            self.rules[CLOSING_BRACE.id] = None
            return True, end
        if not (first or comma):
            adjacent_objects = text[end - 1] + text[pos] == "}{"
            if (pos == end and not adjacent_objects) or text[pos] in "+-" or _is_open_ended(value):
                raise self.unexpected(pos)
            quotes_meet = text[end - 1] + text[pos]
            are_strings = top.closer != "}" and isinstance(value, str) and text[pos] in "\"'"
            if are_strings and (self.python or "'" in quotes_meet):  # Python joins ['a' 'b']
                raise Refusal(AMBIGUOUS, "two strings have no comma between them; add it")
            self.rules[MISSING_COMMA.id] = None
        return False, self._key(top, value, pos) if top.closer == "}" else pos

    def _item_ends(self, value: Json, top: _Open, follower: str, pos: int) -> bool:
        """Whether the list goes on or ends at `pos`, although its item `top` is still open."""
        is_whole = value is not _NOTHING and not _may_go_on(value)
        return top.closer == "}" and is_whole and self.text.startswith(follower, pos)

    def _is_complete(self, value: Json, end: int) -> bool:
        """Whether the last value is surely complete although no brace follows it."""
        if not self.may_close or self.rules.keys() & {INNER_QUOTES.id, ESCAPED_QUOTES.id}:
            return False
        if isinstance(value, str):
            return not _may_go_on(value)
        return end < len(self.text) or isinstance(value, dict | list | bool | None)

    def _store(self, value: Json, top: _Open) -> None:
        if top.closer != "}":
            top.members.append(value)
        elif top.key not in top.members:
            top.members[top.key] = value
        elif same(top.members[top.key], value):
            self.rules[REPEATED.id] = None
        else:
            raise Refusal(DUPLICATE_KEY, f"{quoted(top.key)} is given twice; give it once")

    def _key(self, top: _Open, previous: Json, pos: int) -> int:
        text = self.text
        bare = _BARE_KEY.match(text, pos)
        if bare and not bare[1]:
            # In "s = a + ", size: " + b" the word is part of the string.
            if _is_open_ended(previous) and not self.known(bare[2]):
                raise self.unexpected(pos)
            self.rules[KEY_QUOTE.id if bare[3] else JSON5.id] = None
            top.key = bare[2]
        elif bare and bare[3]:
            top.key = bare[2]
        elif (bare := _UNCLOSED_KEY.match(text, pos)) and not _QUOTED_KEY.match(text, pos):
            if not self.known(bare[1]):
                raise self.unexpected(pos)
            self.rules[KEY_QUOTE.id] = None
            top.key = bare[1]
        elif bare := self._irregular_key(previous, pos):
            top.key = bare[1]
        else:
            self.python |= text.startswith("'", pos)
            top.key, end = self._string(pos, None)
            # A "key" with a line break in it is really the code between two quotes of one string.
            spans_lines = text.find("\n", pos, end) >= 0
            pos = self.skip(end)
            if spans_lines or not text.startswith(":", pos):
                raise self.unexpected(pos)
            return self.skip(pos + 1)
        return self.skip(bare.end())

    def _irregular_key(self, previous: Json, pos: int) -> re.Match[str] | None:
        """The key in `two words: 1` or `"name="a"`, unless it may be text of the value before."""
        text = self.text
        if self.guess or _is_open_ended(previous) or _QUOTED_KEY.match(text, pos):
            return None
        if key := _SPACED_KEY.match(text, pos):
            # Unlike a quote, a delimiter does not turn up inside the string that it ends.
            before = text[max(pos - 64, 0) : pos].rstrip(", \t\r\n")
            has_ended = not isinstance(previous, str) or before.endswith(tokens.STRING_DELIMITERS)
            is_sure, rule = has_ended or self.known(key[1]), SPACED_KEY
        elif key := _KEY_WITH_EQUALS.match(text, pos):
            # In "f("a", path="b")" the second keyword is code inside a string.
            may_be_code = isinstance(previous, str) and text[pos] != '"'
            is_sure, rule = self.known(key[1]) and not may_be_code, KEY_EQUALS
        if not (key and is_sure):
            return None
        self.rules[rule.id] = None
        return key

    def _scalar(self, pos: int, stack: list[_Open]) -> tuple[Json, int]:
        if self.text.startswith(('"', "'", "<", "\\"), pos):
            return self._string(pos, stack[-1] if stack else None)
        scalar = self._word(pos, stack) or scalars.literal(self.text, pos, self.sources)
        if scalar is None:
            raise self.unexpected(pos)
        if scalar.rule:
            self.rules[scalar.rule.id] = None
        return scalar.value, scalar.end

    def _word(self, pos: int, stack: list[_Open]) -> scalars.Scalar | None:
        """The unquoted one-word value at `pos`, if a string is declared there.

        None is read while we are guessing at inner quotes, since the word may be the inside of a
        string.
        """
        if self.guess or not (word := scalars.bare_word(self.text, pos)):
            return None
        key = next((each.key for each in reversed(stack) if each.closer == "}"), None)
        if key is None or not self.takes_text(key):
            return None
        following = _UNQUOTED_NEXT_KEY.match(self.text, word.end)
        return None if following and not self.known(following[1]) else word

    def _string(self, pos: int, top: _Open | None) -> tuple[str, int]:
        text, quote = self.text, self.text[pos : pos + 1]
        if quote not in _BODY:
            return self._in_escaped_quotes(pos) if quote == "\\" else self._delimited(pos)
        if text.startswith(quote * 3, pos) and (triple := _TRIPLE.match(text, pos)):
            self.rules[PYTHON_LITERAL.id] = None
            return self._decode(triple[2], triple[1]), triple.end()
        if quote == "'":
            self.rules[PYTHON_LITERAL.id] = None
        elif self._scan_directly and not self.python and (scanned := self._scan(pos)):
            return scanned
        if self.guess and top:
            taken = top.members.__contains__
            end, passed = quotes.string_end(text, pos, top.closer, taken, self.known)
            if text.startswith(quote * 3, pos) and text.endswith(quote * 3, pos, end + 1):
                raise quotes.two_readings()  # """"a"""" may be in one pair of quotes, or in three
            if passed:
                self.rules[INNER_QUOTES.id] = None
        elif body := _BODY[quote].match(text, pos):
            end = body.end() - 1
        else:
            raise Refusal(CUT_OFF, "the text ends inside a string")
        return self._decode(text[pos + 1 : end], quote), end + 1

    def _decode(self, body: str, quote: str) -> str:
        escaping = escapes.PYTHON if self.python or quote != '"' else escapes.JSON
        decoded, rules = escapes.decode(body, quote, escaping)
        self.rules |= {rule.id: None for rule in rules}
        return decoded

    def _in_escaped_quotes(self, pos: int) -> tuple[str, int]:
        if self.guess or not (found := _IN_ESCAPED_QUOTES.match(self.text, pos)):
            raise self.unexpected(pos)
        self.rules[ESCAPED_QUOTES.id] = None
        return found[1], found.end()

    def _scan(self, pos: int) -> tuple[str, int] | None:
        """Decode the string at `pos` with the standard library's fast scanner, or return None.

        A failure costs a pass over the whole text, so a mode that has failed is not tried again.
        """
        for strict in (False,) if RAW_CONTROL.id in self.rules else (True, False):
            try:
                scanned: tuple[str, int] = scanstring(self.text, pos + 1, strict)
            except ValueError:
                continue
            if strict:
                return scanned
            self.rules[RAW_CONTROL.id] = None
            return None if escapes.mixes_line_breaks(self.text, pos, scanned[1]) else scanned
        self._scan_directly = False
        return None

    def _delimited(self, pos: int) -> tuple[str, int]:
        """Gemma puts raw text between two tokens instead of quotes."""
        if not (opener := _DELIMITER.match(self.text, pos)):
            raise self.unexpected(pos)
        end = self.text.find(opener[0], opener.end())
        if end < 0:
            raise Refusal(CUT_OFF, "the text ends inside a string")
        self.rules[STRING_DELIMITER_ID] = None
        return self.text[opener.end() : end], end + len(opener[0])


def _may_go_on(value: Json) -> bool:
    """Whether a string with no brace after it may be incomplete, or may have taken that brace."""
    if not isinstance(value, str):
        return False
    has_the_brace = value.endswith("}") and value.count("}") > value.count("{")
    return has_the_brace or _is_open_ended(value)


def _is_open_ended(value: Json) -> bool:
    """Whether the quote that ended a string more likely opens one inside it, as in `print("`."""
    return isinstance(value, str) and value.endswith((" ", "(", "=", "+", "[", "{"))
