"""Reading frames that differ only in one string and a counter, without parsing each of them.

Almost all of a stream is runs of such frames, and this is what keeps us close to a bare relay.
A frame that differs elsewhere too is never misread: what is left of it is no valid value.
"""

import re
from functools import cache
from operator import itemgetter
from types import GenericAlias
from typing import cast

import msgspec

_string = msgspec.json.Decoder(str).decode
_strings = msgspec.json.Decoder(list[str]).decode
# A string and a counter, by the place of the string.
_PAIRS = tuple[str, str | int], tuple[str | int, str]
_pair = [msgspec.json.Decoder(pair).decode for pair in _PAIRS]
_pairs = [msgspec.json.Decoder(GenericAlias(list, pair)).decode for pair in _PAIRS]
_MAX_LOOKALIKES = 4
_TAIL = 5  # enough bytes to hold the frame's boundary, so they occur only at its end


class Template:
    """A frame's bytes before and after its one string."""

    def __init__(self, prefix: bytes, suffix: bytes) -> None:
        self.prefix, self.suffix = prefix, suffix
        self.size_of_two = 2 * (len(prefix) + len(suffix))
        self._inside = slice(len(prefix), -len(suffix))

    def one(self, data: bytes) -> str | None:
        """The string, if `data` is exactly one such frame."""
        if data.endswith(self.suffix) and data.startswith(self.prefix):
            try:
                return self._string_in(data[self._inside])
            except ValueError:
                pass
        return None

    def run(self, frames: bytes, start: int) -> tuple[list[str], int] | None:
        """The strings of the frames from `start` to the last of this kind, and their end."""
        prefix, suffix, tail = self.prefix, self.suffix, self.suffix[-_TAIL:]
        end = self._end_of_the_last(frames, start)
        # Splitting at suffix + prefix would be simpler, but Python prepares a long pattern anew for
        # each find, which is slow.
        inside = slice(len(prefix), len(tail) - len(suffix) or None)
        insides = [frame[inside] for frame in frames[start:end].split(tail)[:-1]]
        rebuilt = b"".join((prefix, (suffix + prefix).join(insides), suffix))
        if not frames.startswith(rebuilt, start):
            return None
        try:
            strings = self._strings_in(insides)
        except ValueError:
            return None
        return (strings, start + len(rebuilt)) if len(strings) == len(insides) > 0 else None

    def _end_of_the_last(self, frames: bytes, start: int) -> int:
        """Where the last frame of this kind ends.

        Up to a few frames after it may begin in the same way, as Ollama's calls and its last frame
        do.
        """
        last, tail = len(frames), self.suffix[-_TAIL:]
        for _ in range(_MAX_LOOKALIKES):
            last = max(frames.rfind(self.prefix, start, last), start)
            end = frames.find(tail, last) + len(tail)
            if self.one(frames[last:end]) is not None:
                return end
        return start

    def _string_in(self, inside: bytes) -> str:
        return _string(inside)

    def _strings_in(self, insides: list[bytes]) -> list[str]:
        return _strings(b"[%b]" % b",".join(insides))


class _CountedTemplate(Template):
    """Its frames also differ in a counter or a time. `middle` stands between the two values."""

    def __init__(self, prefix: bytes, middle: bytes, suffix: bytes, string_at: int) -> None:
        super().__init__(prefix, suffix)
        self.size_of_two += 2 * len(middle)
        self._middle, self._string_at = middle, string_at

    def _string_in(self, inside: bytes) -> str:
        at = self._string_at
        return cast(str, _pair[at](b"[%b]" % inside.replace(self._middle, b","))[at])

    def _strings_in(self, insides: list[bytes]) -> list[str]:
        at = self._string_at
        pairs = _pairs[at](b"[[%b]]" % b"],[".join(insides).replace(self._middle, b","))
        return list(map(itemgetter(at), pairs))


def template_of(frame: bytes, key: str, counter: str) -> Template | None:
    """None unless `frame` has exactly one string under `key`."""
    string, count = _value_at(frame, key), _value_at(frame, counter) if counter else None
    if string is None:
        return None
    if count is None:
        return Template(frame[: string[0]], frame[string[1] :])
    first, second = sorted((string, count))
    prefix, middle, suffix = frame[: first[0]], frame[first[1] : second[0]], frame[second[1] :]
    return _CountedTemplate(prefix, middle, suffix, string_at=0 if first == string else 1)


def _value_at(frame: bytes, key: str) -> tuple[int, int] | None:
    spans = [found.span(1) for found in _field(key).finditer(frame)]
    return spans[0] if len(spans) == 1 else None


@cache
def _field(key: str) -> re.Pattern[bytes]:
    return re.compile(rb'"%b": ?("(?:[^"\\]++|\\.)*+"|\d+)' % key.encode())
