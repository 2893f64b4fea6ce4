"""From the table's way of writing markup to regular expressions."""

import re
from collections.abc import Iterable
from itertools import groupby

from repair import tokens

# Markdown escapes an underscore, and some models write all their text as Markdown.
_WORD = r"(?:[\w.\-]|\\_){1,128}+"
NAME = rf"{_WORD}(?::{_WORD}){{0,3}}+"
_LIBERTIES = {
    " ": r"\s{0,8}",
    '"': "[\"']?",
    "{name}": f"(?P<name>{NAME})",
    "{key}": r"(?P<key>[^\s<>\"']{1,128}?(?: [^\s<>\"'=]{1,64}+){0,7}?)",
    "{typed}": r"(?: (?:string|type)=\"(?P<type>\w{1,16})\")?",
    "{word}": r"\w{1,64}",
    "{attributes}": r"[^<>\n]{0,128}+",
    "{skip}": r"[^{}\n]{0,128}?",
    "[[": "(?:",
    "]]": ")?",
}
_LIBERTY = re.compile(f"({'|'.join(map(re.escape, _LIBERTIES))})")
_GROUP = re.compile(r"\(\?P<\w+>")


def pattern_of(template: str) -> str:
    parts = (_LIBERTIES.get(part) or re.escape(part) for part in _LIBERTY.split(template))
    # Servers narrow DeepSeek's bar, and V4 doubles it: <||DSML||invoke name="read">
    return "".join(parts).replace("｜", "[｜|]{1,2}")


def either(patterns: Iterable[str]) -> str:
    """A pattern for any of `patterns`. With none, it never matches."""
    return f"(?:{'|'.join(dict.fromkeys(patterns)) or '(?!)'})"


def any_template(templates: Iterable[str]) -> str:
    """A pattern without groups for any of `templates`."""
    return _GROUP.sub("(?:", either(map(pattern_of, templates)))


def mark_of(template: str) -> str:
    """The literal text with which a template begins."""
    return _LIBERTY.split(template, maxsplit=1)[0]


def word_of(template: str) -> str:
    """The longest run of letters that every spelling of a template holds."""
    words = re.findall(r"[a-z_]+", " ".join(_LIBERTY.split(template)[::2]))
    return max(words, key=len, default="")


def without_its_start(template: str) -> str:
    """A template from its longest word on, and without control tokens.

    That much of a tag is left when a server strips tokens: `argument key="{key}"{typed}`.
    """
    return re.sub(tokens.SPECIAL_PATTERN, "", template[template.find(word_of(template)) :])


def branches(words: Iterable[str], or_else: tuple[str, ...] = ()) -> list[str]:
    """Patterns that together match any of `words`, as a tree that tests each character once.

    Each begins with a literal, which lets `re` skip through other text. After that character,
    one of the patterns `or_else` does as well as the rest of a word.
    """
    patterns = []
    for first, group in groupby(sorted(words), key=lambda word: word[0]):
        rests = [word[1:] for word in group]
        rest = either([*branches(rests, or_else), *or_else]) if all(rests) else ""
        patterns.append(re.escape(first) + rest)
    return patterns


def beginnings(marks: Iterable[str]) -> list[str]:
    """Patterns for any of `marks`, or as much of one as the end of the text leaves room for.

    A mark that begins with a letter does not count in the middle of a word.
    """
    patterns = branches(marks, or_else=(r"\Z",))
    return [rf"{p[0]}(?<!\w{p[0]}){p[1:]}" if p[0].isalpha() else p for p in patterns]
