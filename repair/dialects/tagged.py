"""A body of tagged parameters. Their values are raw text, which may hold any markup itself.

A value ends at its own closer, where the call's structure goes on after that. Where a tag is
missing or doubled, it ends only if no other end is plausible.
"""

import re
from dataclasses import dataclass

from repair import tokens
from repair.coaching import quoted
from repair.dialects.fields import Field, document_of, margin_at, unclear
from repair.dialects.patterns import Parameter, ParameterTag, closer_of
from repair.dialects.source import Overrun, ParsedBody, Source, cut_off, skip
from repair.dialects.templates import either, word_of
from repair.outcome import Refusal
from repair.reading.document import Document, check_size
from repair.refusals import AMBIGUOUS
from repair.schema.tool import Tool
from repair.schema.verbatim import verbatim_kind

_SPACE = re.compile(r"\s*+")
_LAST_TAG = re.compile(r"</([\w|｜]++)[^<>\n]{0,24}>?\s*+\Z")
_CALL_TAG = re.compile(f"{tokens.CALL_TAG_PATTERN}|{tokens.SPECIAL_PATTERN}")
_PIECE_OF_PARAMETER_TAG = re.compile(
    r"</?[\w|]{0,16}?arg_key[:>]|<[\w|]{0,16}?arg_value[:>]|<param"
)
_ONE_LINE = re.compile(r"\n?[^\n]*[^\s(=^|<>\\]\n?")
_CUT_TAG_AT_END = re.compile(r"<(?:[/|｜][^<>\n]{0,32}+)?\Z")
_CDATA = re.compile(r"\s*+<!\[CDATA\[")
_ENTITY = re.compile(r"&(?:lt|gt|amp|quot|apos|#\w{1,8});")


def tagged(source: Source, pos: int, tool: Tool | None, closer: str) -> ParsedBody:
    """The parameters from `pos` on, in a call that ends with the pattern `closer`."""
    first = source.markup.parameter_at(source.text, pos)
    if first is None:
        return ParsedBody(Document([{}]), pos, ())
    call = _OpenCall(source, tool, either([closer, closer_of((first.kind.row,))]))
    fields: list[Field] = []
    end = pos
    while opened := source.markup.parameter_at(source.text, skip(_SPACE, source.text, end)):
        if opened.kind is not first.kind and not call.declares(opened.key):
            raise unclear(fields[-1].key)
        if " " in opened.key and not call.declares(opened.key):
            raise unclear(opened.key)  # the tag may have lost its end, and run into its value
        fields.append(call.field(opened))
        end = fields[-1].end
    if source.ending != "stop" and not call.closers.match(source.text, end):
        raise cut_off()  # more parameters may have been on their way
    check_size(source.text[pos:end])
    overruns = (
        Overrun(source.markup.any_parameter, first.kind.closer),
        Overrun(source.markup.any_opener, call.closer),
    )
    return ParsedBody(document_of(fields, tool), end, overruns)


@dataclass(frozen=True)
class _OpenCall:
    source: Source
    tool: Tool | None
    closer: str  # a pattern for what closes a call in this format

    @property
    def closers(self) -> re.Pattern[str]:
        return re.compile(rf"(?:\s*+{self.closer})++")

    def declares(self, key: str) -> bool:
        return self.tool is not None and key in self.tool.schema().root.declared

    def field(self, opened: ParameterTag) -> Field:
        text, form = self.source.text, opened.kind.tags.values
        start, paired = self._value_start(opened)
        margin = margin_at(text, opened.tag.start())
        if form == "xml" and (cdata := _CDATA.match(text, start)):
            return Field(opened.key, *self._in_cdata(opened, cdata.end()), margin, "string")
        closer = self._closer_before_structure(opened.kind).search(text, start)
        inner = self._inner_parameter(opened, start, closer.start() if closer else len(text))
        if closer and not inner:
            value, end = self._closed_value(opened, start, closer), closer.end()
            paired = paired and not closer["again"]
        else:
            (value, end), paired = self._unclosed_value(opened, start, inner), False
        if form == "xml" and _ENTITY.search(value):  # `make &amp;&amp; ls`: escaped, or as meant?
            raise Refusal(AMBIGUOUS, f"put {quoted(opened.key)} in CDATA, with nothing escaped")
        declared = opened.tag.groupdict().get("type")
        is_unclosed = not closer or inner is not None
        return Field(
            opened.key, value, end, margin, declared, form == "framed", paired, is_unclosed
        )

    def _in_cdata(self, opened: ParameterTag, start: int) -> tuple[str, int]:
        """Tags in it are plain text, so it has one end."""
        text = self.source.text
        if (end := text.find("]]>", start)) < 0:
            raise cut_off()
        closer = self._closer_before_structure(opened.kind).match(text, skip(_SPACE, text, end + 3))
        if closer is None:
            raise unclear(opened.key)
        return text[start:end], closer.end()

    def _value_start(self, opened: ParameterTag) -> tuple[int, bool]:
        """Where the value starts, and whether all its opening tags are there."""
        text, pos, second = self.source.text, opened.tag.end(), opened.kind.value_opener
        if not second.pattern:
            return pos, True
        after_space = skip(_SPACE, text, pos)
        if tag := second.match(text, after_space):
            if second.match(text, skip(_SPACE, text, tag.end())):
                raise unclear(opened.key)
            return tag.end(), True
        if after_space > pos or text.startswith("<", pos):  # the value's, or the markup's?
            raise unclear(opened.key)
        return pos, False

    def _closer_before_structure(self, kind: Parameter) -> re.Pattern[str]:
        markup = self.source.markup
        the_end = rf"(?:\s*+(?:{markup.any_closer}|{markup.leftover})){{0,8}}+\s*+\Z"
        quoting = rf"\s*+(?:{markup.any_parameter}|{self.closer}|{markup.any_opener})|{the_end}"
        return re.compile(rf"{kind.closer}(?P<again>\s*+{kind.closer})?(?={quoting})")

    def _inner_parameter(self, outer: ParameterTag, start: int, end: int) -> ParameterTag | None:
        """The first opening tag inside a value that may begin the next parameter.

        If there is one, the value of `outer` has probably lost its closer.
        """
        text = self.source.text
        for inner in self.source.markup.parameters_in(text, start, end):
            if inner.kind.closer == outer.kind.closer:
                return inner
            if self.declares(inner.key) and is_one_line(text[start : inner.tag.start()]):
                return inner
        return None

    def _closed_value(self, opened: ParameterTag, start: int, closer: re.Match[str]) -> str:
        key, value = opened.key, self.source.text[start : closer.start()]
        own = opened.kind.closer
        if re.search(own, value):
            # The value holds its own closing tag. Between spaces or quotes, that is a mention.
            # Anywhere else it may be the real end, with the next parameter's opening tag lost.
            unmentioned = rf"""(?<![ "'`(]){own}|{own}(?![ "'`),.\\])"""
            if re.search(unmentioned, value) or _PIECE_OF_PARAMETER_TAG.search(value):
                raise unclear(key)
        # Two neighbouring tags may both be damaged, so that one value has run into the next.
        swallowed = (tag["key"] for tag in opened.kind.damaged_opener.finditer(value))
        if any(map(self.declares, swallowed)):
            raise unclear(key)
        if closer["again"]:
            framed_differently = value[:1] == closer["again"][:1] == "\n" != value[-1:]
            # An edit's text may end with the very tag that closes it.
            may_be_data = self.tool is not None and verbatim_kind(key, self.tool) is not None
            if may_be_data or framed_differently or _CALL_TAG.search(value) or value.endswith(" "):
                raise unclear(key)
        if value.rstrip().endswith(f"</{key}>") and f"<{key}" not in value:
            raise unclear(key)  # closed twice, or the value's own text?
        return value

    def _unclosed_value(
        self, opened: ParameterTag, start: int, inner: ParameterTag | None
    ) -> tuple[str, int]:
        """A value without its closer, and where it ends: at the call's end or the next opener."""
        text, key = self.source.text, opened.key
        limit = inner.tag.start() if inner else len(text)
        call_end = re.compile(self.closer).search(text, start, limit)
        if self.source.ending != "stop" or not (call_end or inner):
            raise cut_off()
        end = call_end.start() if call_end else limit
        value = _without_key_as_closer(key, text[start:end])
        if inner and not call_end:
            # If the inner tag were a part of this value, the call would lack a required parameter.
            is_sure = value.endswith("\n") and self._requires(inner.key)
            may_end = self.declares(inner.key) and (is_sure or is_one_line(value))
        else:
            may_end = is_one_line(value) or self._ends_the_text(end)
        # An empty value may have been lost with its closer.
        holds_markup = _CALL_TAG.search(value) or re.search(opened.kind.closer, value)
        if not may_end or not value.strip() or holds_markup or _keeps_a_piece(value, opened.kind):
            raise unclear(key)
        return value, end

    def _requires(self, key: str) -> bool:
        return self.tool is not None and key in self.tool.schema().root.required

    def _ends_the_text(self, pos: int) -> bool:
        """Whether nothing is left but closers, each of them once."""
        rest = self.source.text[pos:].rstrip()
        closers = re.findall(self.closer, rest)
        is_last = self.source.markup.leftovers.fullmatch(rest) is not None
        return is_last and len(closers) == len(set(closers))


def _keeps_a_piece(value: str, kind: Parameter) -> bool:
    """Whether a value that has no closer may hold what is left of one.

    A closer that was cut short leaves `a.py</`. One that lost its control tokens leaves
    `a.pyargument` or `a.py</ parameter>`.
    """
    word, end = word_of(kind.tags.closer), value.rstrip()[-64:]
    has_the_word = f"</ {word}" in value or (bool(word) and end.removesuffix(">").endswith(word))
    return has_the_word or _CUT_TAG_AT_END.search(end) is not None


def _without_key_as_closer(key: str, value: str) -> str:
    """`value` without a last tag that repeats its key, such as `</path>` after a path.

    Any other unopened tag at its end may be a garbled closer, and raises a Refusal.
    """
    tag = _LAST_TAG.search(value[-128:])
    if tag is None or f"<{tag[1]}" in value:
        return value
    if tag[1] != key:
        raise unclear(key)
    return value[: -len(tag[0])]


def is_one_line(value: str) -> bool:
    """Whether `value` is one line that looks finished: its quotes are paired, and it does not
    end in a space or an operator. A tag after such a line is markup, and not a part of the
    value."""
    balanced = all(value.count(quote) % 2 == 0 for quote in "\"'`")
    unframed = value.startswith("\n") and not value.endswith("\n")
    return balanced and not unframed and _ONE_LINE.fullmatch(value) is not None
