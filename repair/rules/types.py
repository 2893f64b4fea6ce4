"""Step 5: other readings of a value that is invalid as sent.

Each rule returns what the value may have meant, or NO. The caller keeps a reading only if it
fits the schema and no other does.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from repair.reading.document import read_container
from repair.rules.rename import is_known
from repair.schema.shape import Shape
from repair.values import Json, Sources, fold, kind_of, strict_object

NO = object()

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,999})(?:\.[0-9]{1,999})?(?:[eE][-+]?[0-9]{1,3})?")
_LITERALS = {"true": True, "false": False, "null": None, "none": None}
_NOT_ONE_ITEM = re.compile(r"""^[\[{(<"']|[,\uff0c\u3001\s]|^(?:(?i:null)|None|undefined)?$""")
_SCHEMA_WORDS = frozenset(("type", "description", "title", "default", "enum", "value", "format"))


@dataclass(slots=True)
class Site:
    """Where a value stands. `holds_file` marks the field for a file's text."""

    shape: Shape
    sources: Sources
    holds_file: bool


def string_to_number(value: str, site: Site) -> Json:
    text = value.strip()
    if "number" not in site.shape.kinds or not _NUMBER.fullmatch(text):
        return NO
    if not site.shape.integer:
        return site.sources.number(text, text)
    exact = Decimal(text)
    return int(exact) if exact == int(exact) else NO


def string_to_literal(value: str, site: Site) -> Json:
    word = value.strip()
    literal = _LITERALS.get(word.lower(), NO)
    # "none" is a common enum member and answer; only the two languages' own spellings mean null.
    if literal is NO or (literal is None and word not in ("null", "None")):
        return NO
    return literal if kind_of(literal) in site.shape.kinds else NO


def string_to_container(value: str, site: Site) -> Json:
    if site.shape.kinds.isdisjoint(("array", "object")):
        return NO
    parsed = read_container(value, site.sources, lenient=True)
    return parsed if parsed is not None and kind_of(parsed) in site.shape.kinds else NO


def enum_variant(value: str, site: Site) -> Json:
    if not site.shape.enum:
        return NO
    members = [member for member in site.shape.enum if isinstance(member, str)]
    bare = value.strip()
    if len(bare) > 1 and bare[0] == bare[-1] and bare[0] in "\"'`":
        bare = bare[1:-1].strip()
    fits = {m for m in members if m == bare} or {m for m in members if m.lower() == bare.lower()}
    return fits.pop() if len(fits) == 1 else NO


def number_to_string(value: Json, site: Site) -> Json:
    # Where numbers are allowed too, this one is out of range, and quotes would only hide that.
    if "string" not in site.shape.kinds or "number" in site.shape.kinds:
        return NO
    return site.sources.written(value)


def object_to_text(value: Json, site: Site) -> Json:
    echoes_schema = value.keys() <= _SCHEMA_WORDS and value.get("type") in ("string", "str")
    if not site.holds_file or "string" not in site.shape.kinds or echoes_schema:
        return NO
    text = site.sources.written(value)
    return NO if strict_object(text) is None else text


def item_wrapper(value: Json, site: Site) -> Json:
    if "array" not in site.shape.kinds or not _is_item_wrapper(value, site):
        return NO
    return value["item"] if isinstance(value["item"], list) else [value["item"]]


def item_to_list(value: Json, site: Site) -> Json:
    if "array" not in site.shape.kinds or kind_of(value) in site.shape.kinds:
        return NO
    if isinstance(value, str) and _NOT_ONE_ITEM.search(value):
        return NO
    if isinstance(value, dict):
        # An open item takes any object, so {"rows": [...]} needs more than fitting.
        item = site.shape.item(0)
        if not value or _is_item_wrapper(value, site):
            return NO
        declared = set(map(fold, item.declared))
        if declared and not any(is_known(key, declared) for key in value):
            return NO
        if not item.declared and all(isinstance(v, list | dict) for v in value.values()):
            return NO
    return [value]


def list_to_item(value: Json, site: Site) -> Json:
    # For a file, ["a"] may be its one line or its whole text.
    if len(value) != 1 or value[0] is None or "array" in site.shape.kinds or site.holds_file:
        return NO
    return value[0]


def _is_item_wrapper(value: Json, site: Site) -> bool:
    return bool(value.keys() == {"item"} and "item" not in site.shape.item(0).declared)


Rule = Callable[[Json, Site], Json]
RULES_BY_KIND: dict[str, dict[str, Rule]] = {
    "string": {
        "string-to-number": string_to_number,
        "string-to-literal": string_to_literal,
        "string-to-container": string_to_container,
        "enum-variant": enum_variant,
        "item-to-list": item_to_list,
    },
    "number": {"number-to-string": number_to_string, "item-to-list": item_to_list},
    "boolean": {"item-to-list": item_to_list},
    "object": {
        "object-to-text": object_to_text,
        "item-wrapper": item_wrapper,
        "item-to-list": item_to_list,
    },
    "array": {"list-to-item": list_to_item},
    "null": {},
}


def splits_a_row(sent: Json, mended: Json, shape: Shape, sources: Sources) -> bool:
    """Whether neighbours each became a list: [1, 2] may mean [[1, 2]] as well as [[1], [2]]."""
    wrapped = {
        index
        for index, item in enumerate(mended)
        if isinstance(item, list)
        and not isinstance(sent[index], list)
        and item_to_list(sent[index], Site(shape.item(index), sources, False)) is not NO
    }
    return any(i - 1 in wrapped and shape.item(i - 1) is shape.item(i) for i in wrapped)


def is_placeholder(value: Json, shape: Shape) -> bool:
    """What models write for an optional property that they mean to leave out."""
    blank = value is None or (value in ("", "null") and "string" not in shape.kinds)
    return blank and not shape.accepts(value)


def holds_file(key: str, parent: Shape) -> bool:
    name = fold(key)
    if name in ("filecontent", "filecontents", "filetext"):
        return True
    return name in ("content", "contents") and any(
        "path" in k or "file" in k for k in parent.folded
    )
