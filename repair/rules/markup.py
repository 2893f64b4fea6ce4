"""Step 2: the model's own call markup, left inside string values.

These rules also change valid calls, so each backs off where the call may be about such markup.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

from repair import tokens
from repair.coaching import place, quoted
from repair.dialects.fields import unclear, unframed
from repair.dialects.patterns import ParameterTag, markup
from repair.dialects.residue import Residue, residue_in
from repair.dialects.source import skip
from repair.dialects.tagged import is_one_line
from repair.draft import Draft
from repair.outcome import Refusal
from repair.reading.leniencies import STRING_DELIMITER_ID
from repair.refusals import AMBIGUOUS
from repair.registry import Example
from repair.schema.verbatim import Verbatim, verbatim_kind
from repair.site import Descent, Object, Rewrite, Rewrites, Site
from repair.values import Json, Path, strings_in

_CALL_TAG = re.compile(tokens.CALL_TAG_PATTERN)
_DELIMITERS = (tokens.GEMMA_QUOTE, tokens.MINIMAX_NAMESPACE)
# Tags that ordinary XML has too, unlike `<parameter=k>` or `<arg_key>`.
_XML_OPENER = re.compile(r"<param(?:eter)? name")
_XML_CLOSER = re.compile(r"</param(?:eter)?>")
_INTENT = "i"
# Each different tag of a call costs one search of the whole conversation.
_MAX_TAGS = 64
_SPACE = re.compile(r"\s*+")


class _Part(NamedTuple):
    """One parameter found inside a string. `is_closed` says whether a closing tag ends its text."""

    key: str
    text: str
    is_closed: bool = True


MARKUP = Rewrites("markup")


def suspected(text: str, value: Json) -> bool:
    """A quick test of `value`, read from `text`. If it is False, this step has nothing to do."""
    has_a_mark = "<" in text or "\\u003" in text  # Go's encoder escapes `<`
    has_a_mark = has_a_mark or any(map(text.__contains__, markup().other_closer_marks))
    return has_a_mark and any(map(_may_hold_markup, strings_in(value)))


def _may_hold_markup(text: str) -> bool:
    has_a_parameter = "<" in text and any(word in text for word in markup().parameter_words)
    return has_a_parameter or residue_in(text, markup()) is not None


def remove(draft: Draft) -> Draft:
    if isinstance(draft.arguments, str) and not suspected(draft.arguments, [*draft.objects]):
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
    if any(map(_CALL_TAG.search, strings_in(result))) or _has_key_as_closer(result, arguments):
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
    """The token, whole or cut short, stands in place of a string's quotes or only at the edge of a
    one-line value. In a file's content, an edit's text or a search pattern it must stand at both
    ends."""
    found = _residues(arguments, site)
    return _without_residues(
        {at: each for at, each in found.items() if each.is_delimiter}, arguments, site
    )


@MARKUP.rule(
    "stray-closer",
    "removed a closing tag that nothing opened",
    Example('t {"path": "a</arg_value>"}', 't {"path":"a"}'),
)
def stray_closer(arguments: Object, site: Site) -> Rewrite | None:
    """A closer of any known format, whole or cut short, stands only at the edge of a one-line
    value, and not as a word of it. The value is no file's content, edit's text or search pattern.
    A line break before the closer goes too."""
    found = {at: each for at, each in _residues(arguments, site).items() if not each.is_delimiter}
    return _without_residues(found, arguments, site)


def _residues(arguments: Object, site: Site) -> dict[Path, Residue]:
    strings = _strings_by_path(arguments, ())
    return {path: found for path, text in strings if (found := residue_in(text, markup()))}


def _without_residues(
    residues: dict[Path, Residue], arguments: Object, site: Site
) -> Rewrite | None:
    """`arguments` without those of the `residues` that are not data.

    Raises a Refusal if one of them may be data and may as well be a parser's mistake.
    """
    tool = site.draft.tools[site.draft.name]
    kinds = {path: verbatim_kind(_last_key(path), tool) for path in residues}
    stray = {path: each for path, each in residues.items() if _is_stray(each, kinds[path])}
    marks = [mark.strip() for each in stray.values() for mark in (each.start, each.end) if mark]
    if not stray or _is_about_markup(arguments, site, marks):
        return None
    # An edit of XML has `</parameter>` at the end of its old text and of its new text.
    may_be_xml = sum(bool(_XML_CLOSER.match(each.end)) for each in stray.values()) > 1
    for path, each in residues.items():
        # One stray token shows that the parser failed, so those in other values are in doubt too.
        may_be_data = may_be_xml or (kinds[path] is not None and not each.is_enclosed)
        if may_be_data or not each.has_one_reading:
            tag = quoted((each.end or each.start).strip())
            text = f"{place(path)} has the markup {tag} at its edge; send the value alone"
            raise Refusal(AMBIGUOUS, text)
    return Rewrite(_with_bare_strings(arguments, (), stray), list(stray))


def _is_stray(residue: Residue, kind: Verbatim | None) -> bool:
    """Whether the markup is more likely a parser's than a part of the value."""
    if kind is None or residue.is_enclosed:
        return True
    # A file may end with a whole tag, but hardly with half of one. A search may look for either.
    return kind is Verbatim.FILE_TEXT and residue.is_cut and not residue.is_faint


def _is_about_markup(arguments: Object, site: Site, marks: Iterable[str] = ()) -> bool:
    """Whether the call is valid, and the user or a tool also wrote one of its tags or `marks`.

    Such a tag is data, as in a search for `(.*?)</parameter>` in a file that was just read.
    """
    if not site.shape.accepts(arguments):
        return False
    closer = f"{markup().any_value_closer}|</tool_call>"
    tags = re.compile(f"{closer}|{markup().any_parameter}|{tokens.any_of(*_DELIMITERS)}")
    whole = (tag for text in strings_in(arguments) for tag in tags.findall(text))
    own = list(dict.fromkeys(chain(marks, whole)))[:_MAX_TAGS]
    return any(tag in text for text in site.draft.seen() for tag in own)


def _split(key: str, text: str, site: Site) -> list[_Part]:
    """`key` with what is left of its text, then each parameter that leaked into it."""
    parts, start, framed = [], 0, False
    for leak in islice(markup().parameters_in(text, 0, len(text)), len(site.shape.declared) + 1):
        value = leak.kind.value_opener.match(text, skip(_SPACE, text, leak.tag.end()))
        part = _part_before(leak, key, text[start : leak.tag.start()], site)
        if value is None or part is None:
            break
        parts.append(part)
        key, start = leak.key, value.end() if value[0] else leak.tag.end()
        framed |= leak.kind.tags.values == "framed"
    parts.append(_Part(key, text[start:]))
    return [part._replace(text=unframed(part.text)) for part in parts] if framed else parts


def _part_before(leak: ParameterTag, key: str, text: str, site: Site) -> _Part | None:
    """The parameter `key`, given the `text` between its start and the opening tag `leak`.

    Returns None if that tag may be a part of the value instead of the start of another parameter.
    """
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


def _has_key_as_closer(result: Object, arguments: Object) -> bool:
    """Whether a part that was split off holds its own name as a closer."""
    parts = {key: part for key, part in result.items() if part != arguments.get(key)}
    return any(f"</{key}>" in part for key, part in parts.items())


def _last_key(path: Path) -> str:
    """The key that a value stands under. For an item of a list, that is the list's key."""
    return next(part for part in reversed(path) if isinstance(part, str))


def _strings_by_path(value: Json, path: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _strings_by_path(item, (*path, key))


def _with_bare_strings(value: Json, path: Path, stray: dict[Path, Residue]) -> Json:
    if isinstance(value, dict):
        members = {k: _with_bare_strings(item, (*path, k), stray) for k, item in value.items()}
        return value if members == value else members  # an unchanged object keeps its source text
    if isinstance(value, list):
        return [_with_bare_strings(item, (*path, at), stray) for at, item in enumerate(value)]
    return stray[path].bare if path in stray else value
