"""Step 2: the model's own call markup, left inside string values.

These rules also change valid calls, so each backs off where the call may be about such markup.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from repair import tokens
from repair.dialects.fields import unclear, unframed
from repair.dialects.patterns import ParameterTag, markup
from repair.dialects.source import skip
from repair.dialects.tagged import is_one_line
from repair.draft import Draft
from repair.reading.leniencies import STRING_DELIMITER_ID
from repair.registry import Example
from repair.site import Descent, Object, Rewrite, Rewrites, Site
from repair.values import Json, Path, strings_in

_CALL_TAG = re.compile(tokens.CALL_TAG_PATTERN)
_DELIMITERS = (tokens.GEMMA_QUOTE, tokens.MINIMAX_NAMESPACE)
# Tags that ordinary XML has too, unlike `<parameter=k>` or `<arg_key>`.
_XML_OPENER = re.compile(r"<param(?:eter)? name")
_XML_CLOSER = re.compile(r"</param(?:eter)?>")
_INTENT = "i"
_SPACE = re.compile(r"\s*+")


class _Part(NamedTuple):
    """A parameter in a string. It `is_closed` if the next one's opener follows a closer."""

    key: str
    text: str
    is_closed: bool = True


MARKUP = Rewrites("markup")


def suspected(text: str) -> bool:
    """A quick look at raw JSON: if false, this step has nothing to do. Go escapes `<`."""
    if "<" not in text and "\\u003" not in text:
        return False
    return any(hint in text for hint in ("tool_call", '"|', "minimax", *markup().parameter_words))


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
    """The tags are those of any known format. Each leaked name is declared (or is `i`, an intent
    note), comes once in the whole call and is absent from it, and no further markup is left. The
    line breaks that frame a `<parameter=k>` go too. An indented tag in a valid call is taken for
    XML. Without a closer before the tag, the value's end is unclear, and the call is refused."""
    parts = {key: _split(key, text, site) for key, text in arguments.items() if type(text) is str}
    if all(len(each) == 1 for each in parts.values()):
        return None
    members = [
        member[:2] for key, value in arguments.items() for member in parts.get(key, [(key, value)])
    ]
    result = dict(members)
    leaked = [name for name in result if name not in arguments]
    if len(result) < len(members) or not set(leaked) <= site.shape.declared | {_INTENT}:
        return None
    if any(map(_CALL_TAG.search, strings_in(result))) or _closes_itself(result, arguments):
        return None
    if _is_about_markup(arguments, site):
        return None
    for part in chain(*parts.values()):
        if not part.is_closed:
            raise unclear(part.key)
    return Rewrite(result, [(name,) for name in leaked])


@MARKUP.rule(
    STRING_DELIMITER_ID,
    "removed the model's string delimiter",
    Example('t {"path": "a]<]minimax[>["}', 't {"path":"a"}'),
)
def string_delimiter(arguments: Object, site: Site) -> Rewrite | None:
    """The token stands in place of a string's quotes, or only at the edge of a one-line value."""
    edit = _edit_strings(arguments, _without_delimiters)
    return edit if edit.paths and not _is_about_markup(arguments, site) else None


@MARKUP.rule(
    "stray-closer",
    "removed a closing tag that nothing opened",
    Example('t {"path": "a</arg_value>"}', 't {"path":"a"}'),
)
def stray_closer(arguments: Object, site: Site) -> Rewrite | None:
    """The closer stands only at the edge of a one-line value, and not as a word of it. No other
    markup is left in the call, and no two values end in `</parameter>`, as an edit of XML would."""
    edit = _edit_strings(arguments, _without_closers)
    if not edit.paths or any(map(_CALL_TAG.search, strings_in(edit.value))):
        return None
    is_an_edit_of_xml = sum(bool(_XML_CLOSER.search(text)) for text in strings_in(arguments)) > 1
    return None if is_an_edit_of_xml or _is_about_markup(arguments, site) else edit


def _is_about_markup(arguments: Object, site: Site) -> bool:
    """In a valid call, a tag that the user or a tool wrote too is data: `(.*?)</parameter>`."""
    if not site.shape.accepts(arguments):
        return False
    tags = re.compile(f"{_closer()}|{markup().any_parameter}|{tokens.any_of(*_DELIMITERS)}")
    own = {tag for text in strings_in(arguments) for tag in tags.findall(text)}
    return any(tag in text for text in site.draft.seen() for tag in own)


def _closer() -> str:
    """What closes a value, or a call right after its last value."""
    return f"(?:{markup().any_value_closer}|</tool_call>)"


def _split(key: str, text: str, site: Site) -> list[_Part]:
    """`key` with what is left of its text, then each parameter that leaked into it."""
    parts, start, framed = [], 0, False
    for leak in islice(markup().parameters_in(text, 0, len(text)), len(site.shape.declared) + 1):
        value = leak.kind.value_opener.match(text, skip(_SPACE, text, leak.tag.end()))
        part = _before(leak, key, text[start : leak.tag.start()], site)
        if value is None or part is None:
            break
        parts.append(part)
        key, start = leak.key, value.end() if value[0] else leak.tag.end()
        framed |= leak.kind.tags.values == "framed"
    parts.append(_Part(key, text[start:]))
    return [part._replace(text=unframed(part.text)) for part in parts] if framed else parts


def _before(leak: ParameterTag, key: str, text: str, site: Site) -> _Part | None:
    """The parameter `key`, whose `text` runs into `leak`. None if that tag may be its own text."""
    bare = text.rstrip()
    gap = text[len(bare) :]
    if "\n" in gap and gap.strip("\r\n") and site.shape.accepts(site.draft.objects[0]):
        return None
    garbled = rf"(?=</){tokens.CALL_TAG_PATTERN}[^<>\n]{{0,16}}>"  # </paramter>
    closers = rf"(?:{markup().any_value_closer}|</{re.escape(key)}>|{garbled})\Z"
    if closer := re.compile(closers).search(bare, max(len(bare) - 256, 0)):
        return _Part(key, bare[: closer.start()])
    is_next = "\n" in gap or is_one_line(text)
    return _Part(key, text, False) if is_next and not _XML_OPENER.match(leak.tag[0]) else None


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
    closers = rf"{_closer()}>?(?:\s*+{tokens.CLOSING_TAG_PATTERN})*+"
    # After a space, a quote or a pattern's sign, a closer is the value's last word.
    between = (
        rf"""(?:{closers}(?=[\w/~]))?(?P<value>(?:(?!{tokens.CALL_TAG_PATTERN}|</).)++)"""
        rf"""(?:(?<![\s|^(=\\])(?<!\s["'`]){closers})?"""
    )
    found = re.fullmatch(between, text) if "<" in text else None
    return found["value"] if found else text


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
