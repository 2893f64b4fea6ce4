"""Step 1: from whatever stands for the arguments to one object for each call."""

import json
from dataclasses import replace

from repair.draft import Draft
from repair.names import is_known
from repair.outcome import Refusal
from repair.reading.document import Document, read
from repair.reading.leniencies import PARSE
from repair.refusals import CUT_OFF, NOT_AN_OBJECT, RULE_DISABLED, SYNTAX, TOO_LARGE
from repair.registry import RULES, Example, Rule
from repair.rules.layers import LAYERS, Unread
from repair.rules.tag_dialect import read_tags
from repair.site import NO, Object
from repair.values import MAX_CALLS, Json, Sources, kind_of

_MAX_LAYERS = 6

EMPTY_ARGUMENTS = PARSE.declare(
    "empty-arguments",
    "read absent arguments as {}",
    "Only if the model stopped by itself.",
    Example("t null", "t {}"),
)
OBJECT_ARGUMENTS = PARSE.declare(
    "object-arguments",
    "wrote an arguments object as a string",
    "Only the encoding changes.",
    Example('t {"count": 1}', 't {"count":1}', given="an object for the string"),
)
GLUED_CALLS = PARSE.declare(
    "glued-calls",
    "split objects that were glued together",
    "Each object is whole. If one fails, all are refused.",
    Example('t {"count": 1}{"count": 2}', 't {"count":1} t {"count":2}'),
)


def refuse_if_cut(draft: Draft) -> Draft:
    """Even if the arguments parse: some servers close a cut call themselves."""
    if draft.ending == "length":
        text = "the output hit the token limit, so the arguments may be incomplete"
        raise Refusal(CUT_OFF, text)
    return draft


def read_objects(draft: Draft) -> Draft:
    if isinstance(draft.arguments, Document):
        values = _values(draft.arguments, draft)
    else:
        values = _read(_text(draft), draft)
    objects = [each for value in values for each in _peel(value, draft, _MAX_LAYERS)]
    if len(objects) > MAX_CALLS:
        raise Refusal(TOO_LARGE, f"these are over {MAX_CALLS} calls; make fewer at once")
    if len(objects) > 1:
        _need(GLUED_CALLS, draft)
    return replace(draft, objects=tuple(objects))


def _need(rule: Rule, draft: Draft) -> None:
    """Note a rule without which the arguments cannot be read at all."""
    if not draft.posture.allows(rule):
        raise Refusal(RULE_DISABLED, "the arguments must be exactly one valid JSON object")
    draft.notes.hint_once(rule)


def _text(draft: Draft) -> str:
    if draft.arguments is None or isinstance(draft.arguments, str):
        return draft.arguments or ""
    _need(OBJECT_ARGUMENTS, draft)
    try:
        return json.dumps(draft.arguments, ensure_ascii=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError):
        raise Refusal(SYNTAX, "the arguments are not JSON") from None


def _read(text: str, draft: Draft) -> list[Json]:
    if not text.strip():
        return [None]
    if document := read_tags(text, draft):
        return _values(document, draft)
    schema = draft.schema

    def known(key: str) -> bool:
        return is_known(key, schema.keys)

    def takes_text(key: str) -> bool:
        return is_known(key, schema.text_keys)

    return _values(read(text, Sources(), known, draft.ending, takes_text), draft)


def _values(document: Document, draft: Draft) -> list[Json]:
    if document.refusal:
        raise document.refusal
    for rule in document.rules:
        _need(RULES[rule], draft)
    draft.sources.include(document.sources)
    return document.values


def _peel(value: Json, draft: Draft, layers: int) -> list[Object]:
    """The objects that are left when every layer around them is gone."""
    if value is None:
        if draft.ending != "stop":
            raise Refusal(CUT_OFF, "the output ended before the arguments began")
        _need(EMPTY_ARGUMENTS, draft)
        return [{}]
    for rule in draft.posture.rules_of(LAYERS) if layers else ():
        if (inner := rule.apply(value, draft)) is not NO:
            draft.notes.hint_once(rule)
            values = _read(inner.text, draft) if isinstance(inner, Unread) else [inner]
            return [each for value in values for each in _peel(value, draft, layers - 1)]
    if not isinstance(value, dict):
        text = f"the arguments must be one JSON object, not a bare {kind_of(value)}"
        raise Refusal(NOT_AN_OBJECT, text)
    return [value]
