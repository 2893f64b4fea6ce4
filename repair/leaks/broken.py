"""A block that cannot be read: finding its end, and deciding whether it was meant as a call."""

import re
from typing import NamedTuple

from repair import tokens
from repair.dialects.blocks import after_closers
from repair.dialects.envelopes import ARGUMENTS_KEY, name_in
from repair.dialects.openers import Opener
from repair.dialects.payloads import closed_again
from repair.dialects.source import Source, Written, ends_line, skip, unescaped
from repair.leaks.quoting import Quoting
from repair.leaks.segments import Attempt, Passage, Role, Segment
from repair.leaks.unknown_dialect import is_definition
from repair.outcome import Refusal
from repair.reading.document import Document
from repair.refusals import CUT_OFF
from repair.schema.tool import Tool

_ESCAPE = re.compile(r"\\.")
_LINE = re.compile(r"[^\n]*+")
_PARAGRAPH = re.compile(r"(?:[^\n]++|\n(?![ \t\r]*+\n))*+")
_AFTER_A_SENTENCE = re.compile(r"[.!?。！？] ?\Z")
_OTHER_QUOTES = re.compile(tokens.any_of(*tokens.STRING_DELIMITERS, '"""', "'''"))
_POSITIONAL_CALL = re.compile(r"""\(["'\d\[\-].*\)\s*+""")
_FIRST_VALUE = re.compile(r"""\(\s*+["'\d\[\-]""")
_STRING_OR_PARENTHESIS = re.compile(
    r"""("{3}|'{3}|["'])(?:\\.|(?!\1).)*+(?:\1|\Z)|[()]""", re.DOTALL
)
_PLACEHOLDER_NAME = re.compile(r"""\[?\{\s*+["']name["']: ?(?:\.\.\.|…|<)""")
_LIST_END_BEFORE_WORDS = re.compile(r"\)\][^\W\d_]")
_BRACKETS = ("}", "]", ")")


class _BlockEnd(NamedTuple):
    end: int
    is_sure: bool
    has_closer: bool


def broken(source: Source, opener: Opener, place: Quoting, refusal: Refusal) -> Segment:
    """The segment for a block whose reading raised `refusal`.

    An attempt is removed from the reply's text, so the block becomes one only if its end is known.
    Otherwise it is a passage, which stays text and may earn a re-ask.
    """
    text = source.text
    if opener.body == "keywords" and not (opener.native or place.fresh):
        return _as_words(opener, refusal)
    reach = _block_end(source, opener, refusal)
    line_end = skip(_LINE, text, opener.body_start)
    name = opener.name or name_in(text[opener.body_start : reach.end if reach else None], source)
    tool = source.tool(name)
    is_template = _PLACEHOLDER_NAME.match(text, opener.body_start)
    if is_template or place.closes_after(text, reach.end if reach else line_end):
        return Passage(opener.start, line_end, Role.EXAMPLE)
    if opener.native:
        role = _role_in_markup(source, opener, place, reach, name)
    else:
        role = _role_without_markup(source, opener, place, reach, tool)
    if role is None and reach:
        spelling = text[opener.call_start : reach.end]
        call = Written(unescaped(name), Document([], refusal=refusal), spelling)
        end = source.after_leftovers(reach.end)
        return Attempt(opener.start, end, (call,), (closed_again(source, opener),), reach.is_sure)
    if role is Role.WORDS:
        return _as_words(opener, refusal)
    if tool is None:
        return Passage(opener.start, line_end, Role.EXAMPLE)
    return Passage(opener.start, line_end, role or Role.UNREAD, tool.name)


def is_positional_call(body: str) -> bool:
    """Whether `body` is one list of positional arguments, such as `("a", 2)`, and nothing else.

    Ordinary code would go on after the closing parenthesis.
    """
    depth = 0
    for found in _STRING_OR_PARENTHESIS.finditer(body) if _FIRST_VALUE.match(body) else ():
        depth += (found[0] == "(") - (found[0] == ")")
        if not depth:
            return body[found.end() :].strip() in ("", ";")
    return False


def _as_words(opener: Opener, refusal: Refusal) -> Passage:
    is_code = opener.body == "keywords" and refusal.fault.reason != CUT_OFF.id
    return Passage(opener.start, opener.body_start + 1, Role.WORDS, is_final=is_code)


def _role_in_markup(
    source: Source, opener: Opener, place: Quoting, reach: _BlockEnd | None, name: str
) -> Role | None:
    """The role of a broken block in a model's own markup, or None if it is an attempt."""
    text = source.text
    announced = (
        place.starts_line
        or "\n" in text[opener.start : opener.body_start]
        or text.startswith(tokens.KIMI_TAG_END, opener.start)
        or _AFTER_A_SENTENCE.search(text, max(opener.start - 2, 0), opener.start)
    )
    if reach is None:
        return Role.UNREAD if announced else Role.OPEN_EXAMPLE
    if not reach.has_closer:
        is_cut = source.ending != "stop" and "\n" not in text[opener.start :]
        return None if place.starts_line or (name and (announced or is_cut)) else Role.OPEN_EXAMPLE
    if not (place.starts_line or ends_line(text, source.after_leftovers(reach.end))):
        return Role.OPEN_EXAMPLE
    # If another opener starts a line before the closer, the closer belongs to that later call, and
    # this opener was only mentioned.
    line_with_opener = re.compile(rf"\n\s*+{source.markup.any_opener}")
    later = line_with_opener.search(text, opener.body_start, reach.end)
    return Role.OPEN_EXAMPLE if later and not announced else None


def _role_without_markup(
    source: Source, opener: Opener, place: Quoting, reach: _BlockEnd | None, tool: Tool | None
) -> Role | None:
    """The role of a broken block that has no model's markup, or None if it is an attempt.

    Such a block is most often ordinary code or data. It is an attempt only if it is the whole
    reply.
    """
    text = source.text
    paragraph = text[opener.call_start : skip(_PARAGRAPH, text, opener.call_start)].rstrip()
    if tool is None or not place.starts_line:
        return Role.WORDS
    is_whole_reply = bool(place.fresh and reach and source.is_the_end(reach.end))
    if opener.body == "python":
        is_list = paragraph.endswith("]") or paragraph.partition("\n")[0].rstrip().endswith("]")
        is_list = is_list or bool(place.fresh and _LIST_END_BEFORE_WORDS.search(paragraph))
        return Role.UNREAD if is_list else Role.WORDS
    if opener.body == "keywords":
        # A broken call with named arguments is left for `unknown_dialect` to find.
        is_positional = _POSITIONAL_CALL.fullmatch(text, opener.body_start)
        return Role.UNREAD if is_whole_reply and is_positional else Role.WORDS
    if opener.body == "envelope":
        if is_definition(paragraph) or not ARGUMENTS_KEY.search(paragraph):
            return Role.WORDS
        return None if is_whole_reply else Role.UNREAD
    if opener.body == "tagged":
        return None if is_whole_reply else Role.UNREAD
    first = source.markup.element.match(text, opener.body_start)
    return Role.UNREAD if first and first["key"] in tool.schema().root.declared else Role.WORDS


def _block_end(source: Source, opener: Opener, refusal: Refusal) -> _BlockEnd | None:
    """Where a broken block ends, or None if that cannot be told.

    In doubt this takes the last possible end, so that nothing inside the block is read as a call.
    """
    text, start = source.text, opener.body_start
    is_cut = refusal.fault.reason == CUT_OFF.id
    has_raw_values = opener.body in ("tagged", "elements")
    if closers := list(re.compile(opener.closer).finditer(text, start)):
        is_sure = not has_raw_values and _is_closed(text[start : closers[0].start()])
        closer = closers[0] if is_sure else closers[-1]
        return _BlockEnd(after_closers(source, opener, closer.start()), is_sure, has_closer=True)
    line_end = skip(_LINE, text, start)
    if not (has_raw_values or is_cut) and _is_closed(text[start:line_end]):
        return _BlockEnd(line_end, is_sure=True, has_closer=False)
    last_bracket = max(text.rfind(bracket) for bracket in _BRACKETS)
    ends_the_text = last_bracket > start and source.is_the_end(last_bracket + 1)
    if is_cut or ends_the_text or opener.body == "other":
        return _BlockEnd(len(text), is_sure=True, has_closer=False)
    return None


def _is_closed(payload: str) -> bool:
    """Whether a payload surely ends with a bracket, outside its strings."""
    if not payload.rstrip().endswith(_BRACKETS) or _OTHER_QUOTES.search(payload):
        return False
    return _ESCAPE.sub("", payload).count('"') % 2 == 0
