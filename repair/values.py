"""JSON values: comparing them, and writing them back without changing a number or a character."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any, TypeAlias

Json: TypeAlias = Any
Path: TypeAlias = tuple[str | int, ...]

JSON_SPACE = " \t\r\n"
MAX_CALLS = 128
MAX_DEPTH = 64
MAX_REPAIR_BYTES = 1 << 20

_KINDS: dict[type, str] = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    Decimal: "number",
    type(None): "null",
}
_SEPARATORS = re.compile(r"[\s_.\-]+")
_NAME = re.compile(r"[\w$@.\-]{1,64}")
_HTML = "a|b|i|p|u|br|hr|em|li|ol|ul|td|th|tr|h[1-6]|div|img|nav|pre|svg|body|form|head|html|main"
_HTML += "|meta|span|style|table|script|strong|button|header|footer|section|template"
_PLACEHOLDER = re.compile(
    rf"\.\.\.|…|<(?!(?i:{_HTML}) ?>)[^\W\d][\w \-']{{0,80}}+>"
    r"|(?i:\[?(?:your|insert|enter)[_\- ][\w\- ]{1,60}[_\- ]here\]?)"
)


class Sources:
    """The source text of parsed numbers and objects, so that `1.10` is written back as `1.10`.

    The text is kept here, by each value's identity, because the validator rejects subclasses of the
    number types that could carry it themselves.
    """

    def __init__(self) -> None:
        self._numbers: dict[int, tuple[Decimal, str, str]] = {}
        self._objects: dict[int, tuple[Json, str, int, int]] = {}

    def number(self, as_json: str, written: str) -> int | float | Decimal:
        if as_json == written:
            plain = int(as_json) if as_json.lstrip("-").isdigit() else float(as_json)
            if repr(plain) == written:
                return plain
        exact = Decimal(as_json)
        self._numbers[id(exact)] = exact, as_json, written
        return exact

    def keep(self, value: Json, text: str, start: int, end: int) -> None:
        self._objects[id(value)] = value, text, start, end

    def __or__(self, other: "Sources") -> "Sources":
        both = Sources()
        both.include(self)
        both.include(other)
        return both

    def include(self, other: "Sources") -> None:
        self._numbers |= other._numbers
        self._objects |= other._objects

    def written(self, value: Json) -> str:
        """A number or an object as the model wrote it."""
        if id(value) in self._numbers:
            return self._numbers[id(value)][2]
        if id(value) in self._objects:
            _, text, start, end = self._objects[id(value)]
            return text[start:end]
        return self.dump(value)

    def dump(self, value: Json) -> str:
        """Compact JSON, in which only lone surrogates and what JSON demands are escaped."""
        text = self._dump(value)
        return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()

    def _dump(self, value: Json) -> str:
        if isinstance(value, str):
            return encode_basestring(value)
        if isinstance(value, dict):
            members = [f"{encode_basestring(k)}:{self._dump(v)}" for k, v in value.items()]
            return f"{{{','.join(members)}}}"
        if isinstance(value, list):
            return f"[{','.join([self._dump(item) for item in value])}]"
        if isinstance(value, Decimal):
            return self._numbers[id(value)][1]
        return repr(value) if type(value) is int else json.dumps(value)


def _unique(pairs: list[tuple[str, Json]]) -> Json:
    members = dict(pairs)
    if len(members) != len(pairs):
        raise ValueError("duplicate key")
    return members


def _no_constant(name: str) -> None:
    raise ValueError(name)


_decode = json.JSONDecoder(object_pairs_hook=_unique, parse_constant=_no_constant).raw_decode


def strict_object(text: str) -> dict[str, Json] | None:
    """The object that `text` holds, if it is standard JSON with no key given twice."""
    text = text.strip(JSON_SPACE)
    try:
        value, end = _decode(text)
    except (ValueError, RecursionError):
        return None
    return value if end == len(text) and type(value) is dict else None


def kind_of(value: Json) -> str:
    return _KINDS[type(value)]


def count_values(value: Json) -> int:
    """How many values there are in `value`, at any depth, with itself."""
    queue = [value]
    for each in queue:
        if type(each) is dict:
            queue += each.values()
        elif type(each) is list:
            queue += each
    return len(queue)


def strings_in(value: Json) -> Iterator[str]:
    """The strings in `value`, at any depth, without its keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def is_placeholder(text: str) -> bool:
    """True of `<your terms>`, `your_city_here` and `...`, but not of `<br>` or `<a sort >b`."""
    return _PLACEHOLDER.fullmatch(text) is not None


def same(left: Json, right: Json) -> bool:
    """JSON equality, in which true is not 1."""
    if kind_of(left) != kind_of(right):
        return False
    if isinstance(left, dict):
        return left.keys() == right.keys() and all(same(left[key], right[key]) for key in left)
    if isinstance(left, list):
        return len(left) == len(right) and all(map(same, left, right))
    return bool(left == right)


def fold(name: str) -> str:
    """A name without its case and separators."""
    return _SEPARATORS.sub("", name).casefold()


def safe_name(name: str) -> str:
    """A name that may be logged: a garbled one can hold an argument's value."""
    return name if _NAME.fullmatch(name) else "(garbled)"


def show_path(path: Path) -> str:
    return "$" + "".join(f"[{p}]" if isinstance(p, int) else f".{safe_name(p)}" for p in path)
