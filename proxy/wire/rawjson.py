"""JSON on the wire: fast, and able to leave the parts that we do not touch as their own bytes.

msgspec does the work. The standard library steps in for what it rejects and real traffic holds:
lone surrogates, NaN, and bytes that are not UTF-8.
"""

import json
import logging
import re
import traceback
from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from proxy.model import Json

S = TypeVar("S", bound=Struct)

NULL = Raw(b"null")
log = logging.getLogger("toolmend")
# What parsing raises for bytes that are not JSON, or not of the type that was asked for.
INVALID = (ValueError, RecursionError)
# What walking through a parsed document raises if it has an unexpected shape. A bug of ours
# raises these too, so a handler around more than a look-up must call `log_unreadable`.
UNREADABLE = (*INVALID, TypeError, AttributeError, LookupError)


class _AnyObject(Struct, gc=False):
    """Decoding to this skims an object without building it."""


_decode = msgspec.json.Decoder().decode
_decode_exactly = msgspec.json.Decoder(float_hook=Raw).decode
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode
_skip_object = msgspec.json.Decoder(_AnyObject).decode
_scan = json.JSONDecoder().raw_decode
_PUNCTUATION = re.compile(r"[ \t\r\n,:]*+")


def log_unreadable(what: str, error: Exception) -> None:
    """Log where reading failed, unless the JSON itself was invalid, which is never our fault.

    The error's message is left out, since it may quote the traffic.
    """
    if not isinstance(error, json.JSONDecodeError | msgspec.DecodeError | RecursionError):
        place = traceback.extract_tb(error.__traceback__)[-1]
        text = "%s has an unexpected shape, or toolmend has a bug: %s in %s, line %s"
        log.warning(text, what, type(error).__name__, place.name, place.lineno)


def loads(data: bytes | Raw) -> Json:
    try:
        return _decode(data)
    except ValueError:
        return json.loads(bytes(data).decode("utf-8-sig", "replace"))


def loads_to_rewrite(data: bytes | Raw) -> Json:
    """Like `loads`, but each fraction stays its own text."""
    try:
        return _decode_exactly(data)
    except ValueError:
        text = bytes(data).decode("utf-8-sig", "replace")
        return json.loads(text, parse_float=Raw, parse_constant=Raw)


def skim(data: bytes, shape: type[S]) -> S:
    """The fields of an object that `shape` names."""
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError:
        raise
    except ValueError:
        found = members(data)
        fields = {
            field.name: found[field.name] if field.type is Raw else loads(found[field.name])
            for field in msgspec.structs.fields(shape)
            if field.name in found
        }
        return msgspec.convert(fields, shape)


def dumps(value: Json) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        if isinstance(value, dict):
            return b"{%b}" % b",".join(dumps(k) + b":" + dumps(v) for k, v in value.items())
        if isinstance(value, list):
            return b"[%b]" % b",".join(map(dumps, value))
        return json.dumps(value).encode()


def members(data: bytes | Raw) -> dict[str, Raw]:
    try:
        return _members(data)
    except ValueError:
        parts = _parts(data, dict)
        return {loads(key): value for key, value in zip(parts, parts, strict=True)}


def items(data: bytes | Raw) -> list[Raw]:
    try:
        return _items(data)
    except ValueError:
        return list(_parts(data, list))


def joined(arrays: Sequence[Raw]) -> Raw:
    """One array with the items of all of these. What is no array adds nothing."""
    return Raw(dumps([item for each in arrays if opens_with(each, "[") for item in items(each)]))


def _parts(data: bytes | Raw, container: type) -> Iterator[Raw]:
    """The source text of each key and value directly inside a container."""
    text = bytes(data).decode("utf-8-sig", "surrogateescape").strip()
    if not isinstance(json.loads(text), container):
        raise msgspec.ValidationError(f"expected a {container.__name__}")
    end = 1
    while (gap := _PUNCTUATION.match(text, end)) and gap.end() < len(text) - 1:
        end = _scan(text, gap.end())[1]
        yield Raw(text[gap.end() : end].encode("utf-8", "surrogateescape"))


def opens_with(raw: Raw, bracket: str) -> bool:
    return memoryview(raw)[0] == ord(bracket)


def source(data: bytes | Raw, *path: str | int) -> str:
    """The text of the value at `path`, with its duplicate keys and its numbers as written."""
    for step in path:
        data = items(data)[step] if isinstance(step, int) else members(data)[step]
    return bytes(data).decode("utf-8", "replace")


def is_object(text: Json) -> bool:
    """Whether `text` is a string that holds a JSON object."""
    try:
        _skip_object(text)
    except (TypeError, RecursionError, msgspec.ValidationError):
        return False
    except ValueError:
        return isinstance(_parsed(text), dict)
    return True


def are_objects(texts: Sequence[Json]) -> bool:
    """`is_object` for a whole history's arguments, with no Python call for each of them."""
    try:
        list(map(_skip_object, texts))
    except (*INVALID, TypeError):
        return all(map(is_object, texts))
    return True


def embedded(text: str) -> Json:
    """Arguments for a protocol that carries them as an object: spliced in, not parsed."""
    if not is_object(text) and _parsed(text) is None:
        return text
    # Outside strings a line break is only white space, and it would end an event.
    return Raw(text.replace("\n", " ").replace("\r", " ").encode("utf-8", "backslashreplace"))


def _parsed(text: str | bytes) -> Json:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def count(value: Json) -> int | None:
    """A field that should be a whole number, if it is one."""
    return value if type(value) is int else None


def without(fields: dict[str, Json], *keys: str) -> dict[str, Json]:
    return {key: value for key, value in fields.items() if key not in keys}


def text_of_value(value: Json) -> str:
    """A string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else dumps(value).decode()
