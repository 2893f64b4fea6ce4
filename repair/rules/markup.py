"""Step 2: the model's own call markup, left inside string values.

These rules also change valid calls, so each backs off where the call may be about such markup.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from repair import tokens
from repair.draft import Draft
from repair.reading.leniencies import STRING_DELIMITER_ID
from repair.registry import Example
from repair.site import Descent, Object, Rewrite, Rewrites, Site
from repair.values import Json, Path

_LEAK = re.compile(
    r"</(?P<closer>[\w\-]+)>(?P<gap>\s*+)"
    r'<parameter(?: name="(?P<named>[^"<>]+)"|=(?P<framed>[\w\-]+))>'
)
_CALL_TAG = re.compile(tokens.CALL_TAG_PATTERN)
_DELIMITERS = (tokens.GEMMA_QUOTE, tokens.MINIMAX_NAMESPACE)
_CLOSERS = rf"{tokens.VALUE_CLOSER_PATTERN}>?(?:\s*+{tokens.CLOSING_TAG_PATTERN})*+"
# After a space, a quote or a pattern's sign, a closer is the value's last word.
_BETWEEN_CLOSERS = re.compile(
    rf"""(?:{_CLOSERS}(?=[\w/~]))?(?P<value>(?:(?!{tokens.CALL_TAG_PATTERN}|</).)++)"""
    rf"""(?:(?<![\s|^(=\\])(?<!\s["'`]){_CLOSERS})?"""
)
_HINTS_OF_MARKUP = ("parameter", "arg_value", "tool_call", '"|', "minimax")
_INTENT = "i"

MARKUP = Rewrites("markup")


def suspected(text: str) -> bool:
    """A quick look at raw JSON: if false, this step has nothing to do. Go escapes `<`."""
    return ("<" in text or "\\u003" in text) and any(hint in text for hint in _HINTS_OF_MARKUP)


def remove(draft: Draft) -> Draft:
    if isinstance(draft.arguments, str) and not suspected(draft.arguments):
        return draft
    root = Site(draft, Descent(), draft.notes, draft.schema.root)
    return replace(draft, objects=tuple(MARKUP(each, root) for each in draft.objects))


@MARKUP.rule(
    "leaked-parameter",
    "split out a parameter that leaked into a string",
    Example(r't {"path": "a</parameter><parameter name=\"count\">1"}', 't {"path":"a","count":1}'),
)
def leaked_parameter(arguments: Object, site: Site) -> Rewrite | None:
    """Each leaked name is declared (or is `i`, an intent note), comes once in the whole call and is
    absent from it, and no further markup is left. The line breaks that frame a `<parameter=k>` go
    too. An indented tag in a valid call is taken for XML."""
    texts = {key: value for key, value in arguments.items() if isinstance(value, str)}
    leaks = [leak for text in texts.values() for leak in _LEAK.finditer(text)]
    indented = any(leak["gap"].strip("\r\n") and "\n" in leak["gap"] for leak in leaks)
    if not leaks or (indented and site.shape.accepts(arguments)):
        return None
    members = [
        member
        for key, value in arguments.items()
        for member in (_split(key, value) if key in texts else [(key, value)])
    ]
    result = dict(members)
    leaked = [name for name in result if name not in arguments]
    if len(result) < len(members) or not set(leaked) <= site.shape.declared | {_INTENT}:
        return None
    if any(map(_CALL_TAG.search, _strings(result))) or _closes_itself(result, arguments):
        return None
    return Rewrite(result, [(name,) for name in leaked])


@MARKUP.rule(
    STRING_DELIMITER_ID,
    "removed the model's string delimiter",
    Example('t {"path": "a]<]minimax[>["}', 't {"path":"a"}'),
)
def string_delimiter(arguments: Object, site: Site) -> Rewrite | None:
    """The token stands in place of a string's quotes, or only at the edge of a one-line value."""
    return _edit_strings(arguments, _without_delimiters)


@MARKUP.rule(
    "stray-closer",
    "removed a closing tag that nothing opened",
    Example('t {"path": "a</arg_value>"}', 't {"path":"a"}'),
)
def stray_closer(arguments: Object, site: Site) -> Rewrite | None:
    """The closer stands only at the edge of a one-line value, and not as a word of it. No other
    markup is left in the call, and no two values end in `</parameter>`, as an edit of XML would."""
    edit = _edit_strings(arguments, _without_closers)
    if not edit.paths or any(map(_CALL_TAG.search, _strings(edit.value))):
        return None
    return edit if sum(tokens.XML_CLOSER in text for text in _strings(arguments)) < 2 else None


def _split(key: str, text: str) -> list[tuple[str, str]]:
    """`key` with what is left of its text, then each parameter that leaked into it."""
    names, parts, start, framed = [key], [], 0, False
    for leak in _LEAK.finditer(text):
        if leak["closer"] in ("parameter", names[-1]):
            parts.append(text[start : leak.start()])
            names.append(leak["named"] or leak["framed"])
            start, framed = leak.end(), framed or bool(leak["framed"])
    parts.append(text[start:])
    if framed:
        parts = [part.removeprefix("\n").removesuffix("\n") for part in parts]
    return list(zip(names, parts, strict=True))


def _closes_itself(result: Object, arguments: Object) -> bool:
    """Whether a part that was split off holds its own name as a closer."""
    parts = {key: part for key, part in result.items() if part != arguments.get(key)}
    return any(f"</{key}>" in part for key, part in parts.items())


def _without_delimiters(text: str) -> str:
    for delimiter in _DELIMITERS:
        inner = text.removeprefix(delimiter).removesuffix(delimiter)
        if inner != text != delimiter and not any(mark in inner for mark in (*_DELIMITERS, "\n")):
            return inner
    return text


def _without_closers(text: str) -> str:
    found = _BETWEEN_CLOSERS.fullmatch(text) if "</" in text else None
    return found["value"] if found else text


def _strings(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _edit_strings(arguments: Object, change: Callable[[str], str]) -> Rewrite:
    paths: list[Path] = []

    def visit(value: Json, path: Path) -> Json:
        if isinstance(value, dict):
            members = {key: visit(item, (*path, key)) for key, item in value.items()}
            return value if members == value else members  # an object keeps its source text
        if isinstance(value, list):
            return [visit(item, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, str) and (changed := change(value)) != value:
            paths.append(path)
            return changed
        return value

    return Rewrite(visit(arguments, ()), paths)
