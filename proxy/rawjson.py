"""JSON on the wire: fast, and able to leave the parts that we do not touch as their own bytes.

msgspec does the work. The standard library steps in for what it rejects and real traffic holds:
lone surrogates, NaN, and bytes that are not UTF-8.
"""

import json
from typing import TypeVar

import msgspec
from msgspec import Raw

from repair.values import Json

T = TypeVar("T")

# What reading a document of an unexpected shape raises.
UNREADABLE = (ValueError, RecursionError, TypeError, AttributeError, LookupError)

_decode = msgspec.json.Decoder().decode
_members = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode


class _AnyObject(msgspec.Struct, gc=False):
    pass


_skip_object = msgspec.json.Decoder(_AnyObject).decode
_skip_objects = msgspec.json.Decoder(list[_AnyObject]).decode


def loads(data: bytes | Raw) -> Json:
    try:
        return _decode(data)
    except ValueError:
        return json.loads(bytes(data).decode("utf-8-sig", "replace"))


def typed(decoder: msgspec.json.Decoder[T], data: bytes) -> T:
    """Decode for inspection only: what msgspec rejects is replaced, not kept."""
    try:
        return decoder.decode(data)
    except msgspec.ValidationError:
        raise
    except ValueError:
        value = json.loads(data.decode("utf-8-sig", "replace"), parse_constant=lambda _: None)
        return decoder.decode(json.dumps(value, ensure_ascii=False).encode("utf-8", "replace"))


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
        return {key: Raw(json.dumps(value)) for key, value in loads(data).items()}


def items(data: bytes | Raw) -> list[Raw]:
    try:
        return _items(data)
    except ValueError:
        return [Raw(json.dumps(value)) for value in list.copy(loads(data))]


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
    except (ValueError, TypeError, RecursionError):
        return False
    return True


def are_objects(texts: list[Json]) -> bool:
    """`is_object` for each of `texts`, in one pass."""
    try:
        return len(_skip_objects(f"[{','.join(texts)}]")) == len(texts)
    except (ValueError, TypeError, RecursionError):
        return False


def embedded(text: str) -> Json:
    """Arguments for a protocol that carries them as an object: spliced in, not parsed."""
    if not is_object(text):
        try:
            json.loads(text)
        except (ValueError, RecursionError):
            return text
    # Outside strings a line break is only white space, and it would end an event.
    return Raw(text.replace("\n", " ").replace("\r", " ").encode("utf-8", "backslashreplace"))


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def saved_text(data: bytes) -> str:
    """A file as an editor saved it: UTF-8, -16 or -32, with a byte-order mark or without."""
    return data.decode(json.detect_encoding(data)).removesuffix("\x1a")
