"""Calls that the model only copied from a tool's result. They may be an injection."""

import html
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from repair.outcome import Call

# A result may hold the call as a JSON string, and a file reader numbers its lines:
# "    12\t", "a.md:12:", "  Line 12: ", "L12: "
_UNICODE_ESCAPE = re.compile(r"\\++u([0-9a-fA-F]{4})")
_ESCAPED_SPACE = re.compile(r"\\++([nrt])")
_MARGIN = re.compile(
    r"^[ \t]*+(?:(?:[a-zA-Z]{1,8}+ ?|\S{0,256}?[:\-])??\d++[\t→:|│\-]|[>+#*]++|//)", re.MULTILINE
)
_IGNORED_CHARACTERS = re.compile(r"""[\s\\"'`]++""")
# Words that no escape or margin changes.
_PLAIN_WORD = re.compile(r"\\++\w|&#?\w++;|^\s*+\S*?\d++[:|\-]|([a-zA-Z_]{2,}+)", re.MULTILINE)
_HEAD, _REACH = 200, 2000


@dataclass(frozen=True, slots=True)
class History:
    """What the request holds: the texts of its tool results, and the model's own earlier calls."""

    results: Sequence[str] = ()
    calls: Sequence[Call] = ()


class Echoes:
    """Finds out whether a call was copied from a tool's result.

    Every leaked call is checked, and hardly any is a copy, so the check starts with a cheap search
    of `request`: the raw request, or the history in any encoding that keeps ASCII words. Only if
    that has the call's first words close together is `history` called and its results normalised.
    """

    def __init__(self, history: Callable[[], History] = History, request: bytes = b"") -> None:
        self._ask, self._request = history, request
        self._normalised_results: dict[str, str] = {}

    @cached_property
    def history(self) -> History:
        return self._ask()

    def holds(self, text: str) -> bool:
        """Whether a result holds `text`, whatever its white space, quotes and escapes."""
        words = [word.encode() for word in _PLAIN_WORD.findall(text, 0, _HEAD) if word]
        if self._request and not _are_close(words, self._request):
            return False
        results = self.history.results
        likely = [each for each in results if _are_close(words, each.encode("utf-8", "replace"))]
        skeleton = _normalised(text) if likely else ""
        return any(skeleton in self._cached_normalised(result) for result in likely)

    def _cached_normalised(self, result: str) -> str:
        if result not in self._normalised_results:
            self._normalised_results[result] = _normalised(result)
        return self._normalised_results[result]


def _are_close(words: list[bytes], text: bytes) -> bool:
    """Whether `text` holds all the `words` near one another.

    The search starts from the longest word of the second half, since every call has the first
    words.
    """
    rare = max(words[len(words) // 2 :], key=len, default=b"")
    at = text.find(rare)
    while at >= 0:
        start, end = max(at - _REACH, 0), at + 2 * _REACH
        if all(text.find(word, start, end) >= 0 for word in reversed(words)):
            return True
        at = text.find(rare, at + _REACH)
    return False


def _normalised(text: str) -> str:
    text = _UNICODE_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
    text = _ESCAPED_SPACE.sub(lambda escape: "\t" if escape[1] == "t" else "\n", text)
    text = _IGNORED_CHARACTERS.sub("", _MARGIN.sub("", html.unescape(text)))
    # The round trip joins the halves of an escaped surrogate pair.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
