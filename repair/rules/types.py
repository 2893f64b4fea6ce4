"""Step 5: other readings of a value that is invalid as sent.

Each rule returns what the value may have meant, or NO. A reading is kept only if it fits the
schema and no other does.
"""

import re
from collections.abc import Callable
from decimal import Decimal

from repair.names import is_known
from repair.reading.document import read_container, read_list_lacking_a_brace
from repair.registry import Example, Family
from repair.schema.shape import Shape
from repair.site import NO, Object, Site
from repair.values import Json, fold, kind_of, strict_object

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,999})(?:\.[0-9]{1,999})?(?:[eE][-+]?[0-9]{1,3})?")
_LITERALS = {"true": True, "false": False, "null": None, "none": None}
_NOT_ONE_ITEM = re.compile(r"""^[\[{(<"']|[,\uff0c\u3001\s]|^(?:(?i:null)|None|undefined)?$""")
_SCHEMA_WORDS = frozenset(("type", "description", "title", "default", "enum", "value", "format"))

READINGS: Family[Callable[[Json, Site], Json]] = Family("types")


@READINGS.rule(
    "string-to-number", "unquoted a number", Example('t {"count": "40.0"}', 't {"count":40}')
)
def string_to_number(value: Json, site: Site) -> Json:
    """Nothing is lost. `"007"`, `"5 days"` and `2.5` for an integer are refused."""
    if not isinstance(value, str) or "number" not in site.shape.kinds:
        return NO
    if not _NUMBER.fullmatch(text := value.strip()):
        return NO
    if not site.shape.integer:
        return site.draft.sources.number(text, text)
    exact = Decimal(text)
    return int(exact) if exact == int(exact) else NO


@READINGS.rule(
    "string-to-literal",
    "unquoted true, false or null",
    Example('t {"force": "True"}', 't {"force":true}'),
)
def string_to_literal(value: Json, site: Site) -> Json:
    """The string is exactly that word, apart from case and white space around it."""
    if not isinstance(value, str):
        return NO
    word = value.strip()
    literal = _LITERALS.get(word.lower(), NO)
    # "none" is a common enum member and answer; only the two languages' own spellings mean null.
    if literal is NO or (literal is None and word not in ("null", "None")):
        return NO
    return literal if kind_of(literal) in site.shape.kinds else NO


@READINGS.rule(
    "string-to-container",
    "parsed a stringified array or object",
    Example(r't {"tags": "[\"a\"]"}', 't {"tags":["a"]}'),
)
def string_to_container(value: Json, site: Site) -> Json:
    """The whole string parses, and no closer is missing."""
    if not isinstance(value, str) or site.shape.kinds.isdisjoint(("array", "object")):
        return NO
    parsed = read_container(value, site.draft.sources, lenient=True)
    return parsed if parsed is not None and kind_of(parsed) in site.shape.kinds else NO


@READINGS.rule(
    "item-brace",
    "closed an object in a stringified list",
    Example(r't {"rows": "[{\"id\": 1]"}', 't {"rows":[{"id":1}]}'),
)
def item_brace(value: Json, site: Site) -> Json:
    """The list is closed, and one item lacks one brace. No key of an inner object could belong to
    an object around it, so the brace has one possible place."""
    if not isinstance(value, str) or "array" not in site.shape.kinds:
        return NO
    sources = site.draft.sources
    items = read_list_lacking_a_brace(value, sources)
    if items is None or read_container(value, sources, lenient=True) is not None:
        return NO
    shapes = map(site.shape.item, range(len(items)))
    return NO if any(map(_could_close_earlier, items, shapes)) else items


@READINGS.rule(
    "number-to-string", "quoted a number", Example('t {"path": 1.10}', 't {"path":"1.10"}')
)
def number_to_string(value: Json, site: Site) -> Json:
    """It keeps the source text."""
    # Where numbers are allowed too, this one is out of range, and quotes would only hide that.
    kinds = site.shape.kinds
    if kind_of(value) != "number" or "string" not in kinds or "number" in kinds:
        return NO
    return site.draft.sources.written(value)


@READINGS.rule(
    "object-to-text",
    "kept an object as the file's text",
    Example('t {"content": {"a": 1}}', r't {"content":"{\"a\": 1}"}'),
)
def object_to_text(value: Json, site: Site) -> Json:
    """Only for a file's content. An echo of the schema is refused."""
    if not isinstance(value, dict) or "string" not in site.shape.kinds or not _holds_file(site):
        return NO
    echoes_schema = value.keys() <= _SCHEMA_WORDS and value.get("type") in ("string", "str")
    text = site.draft.sources.written(value)
    return NO if echoes_schema or strict_object(text) is None else text


@READINGS.rule(
    "item-to-list", "put a lone item in a list", Example('t {"tags": "a"}', 't {"tags":["a"]}')
)
def item_to_list(value: Json, site: Site) -> Json:
    """A string with a comma, white space or a leading bracket may be several items, and is
    refused. So is `[1, 2]` for a list of lists: it may be one row or two."""
    if value is None or "array" not in site.shape.kinds or kind_of(value) in site.shape.kinds:
        return NO
    if isinstance(value, str) and _NOT_ONE_ITEM.search(value):
        return NO
    if isinstance(value, dict) and not _is_one_item(value, site.shape.item(0)):
        return NO
    return [value]


@READINGS.rule(
    "list-to-item",
    "took a lone item out of its list",
    Example('t {"path": ["a"]}', 't {"path":"a"}'),
)
def list_to_item(value: Json, site: Site) -> Json:
    """There is one item, and it is not a file's content, of which it could be the only line."""
    if not isinstance(value, list) or len(value) != 1 or value[0] is None:
        return NO
    return NO if "array" in site.shape.kinds or _holds_file(site) else value[0]


@READINGS.rule(
    "item-wrapper",
    "read an item wrapper as a list",
    Example('t {"tags": {"item": "a"}}', 't {"tags":["a"]}'),
)
def item_wrapper(value: Json, site: Site) -> Json:
    """XML writes a list as `<item>` elements, which a server's parser turns into this object."""
    if not isinstance(value, dict) or "array" not in site.shape.kinds:
        return NO
    if not _is_item_wrapper(value, site.shape.item(0)):
        return NO
    return value["item"] if isinstance(value["item"], list) else [value["item"]]


@READINGS.rule(
    "enum-variant",
    "restored an enum member's spelling",
    Example('t {"unit": " KM"}', 't {"unit":"km"}'),
)
def enum_variant(value: Json, site: Site) -> Json:
    """One member fits, ignoring case, padding and quotes."""
    if not isinstance(value, str) or not site.shape.enum:
        return NO
    bare = value.strip()
    if len(bare) > 1 and bare[0] == bare[-1] and bare[0] in "\"'`":
        bare = bare[1:-1].strip()
    members = site.shape.enum_by_lower_case.get(bare.lower(), set())
    if bare in members:
        return bare
    return next(iter(members)) if len(members) == 1 else NO


UNQUOTING = (string_to_number, string_to_literal, string_to_container, item_brace)


def splits_a_row(sent: list[Json], mended: list[Json], site: Site) -> bool:
    """Whether two neighbouring items were each wrapped in a list of their own.

    That has two readings: [1, 2] may mean [[1, 2]] as well as [[1], [2]].
    """
    shape = site.shape
    wrapped = {
        at
        for at, item in enumerate(mended)
        if isinstance(item, list)
        and not isinstance(sent[at], list)
        and item_to_list.apply(sent[at], site.child(at, shape.item(at))) is not NO
    }
    return any(at - 1 in wrapped and shape.item(at - 1) is shape.item(at) for at in wrapped)


def _could_close_earlier(value: Json, shape: Shape | None) -> bool:
    """Whether `{"a": {"x": 1, "b": 2}}` may have been meant as `{"a": {"x": 1}, "b": 2}`."""
    if not (isinstance(value, dict) and value):
        return False
    key, inner = next(reversed(value.items()))
    if not isinstance(inner, dict):
        return False
    declared = shape.declared if shape else frozenset()
    if any(name in declared or not declared for name in list(inner)[1:] if name not in value):
        return True
    return _could_close_earlier(inner, shape.member(key) if shape else None)


def _is_item_wrapper(value: Object, item: Shape) -> bool:
    return value.keys() == {"item"} and "item" not in item.declared


def _is_one_item(value: Object, item: Shape) -> bool:
    """Whether an object that stands in place of a list is one of its items.

    An open item schema accepts any object, even a wrapper such as `{"rows": [...]}`. So the object
    must also have a declared key or, if none is declared, a value that is no list or object.
    """
    if not value or _is_item_wrapper(value, item):
        return False
    if item.declared:
        return any(is_known(key, item.declared_folded) for key in value)
    return not all(isinstance(each, list | dict) for each in value.values())


def _holds_file(site: Site) -> bool:
    name = fold(str(site.path[-1]))
    if name in ("content", "contents") and site.parent:
        return any("path" in key or "file" in key for key in site.parent.folded)
    return name in ("filecontent", "filecontents", "filetext")
