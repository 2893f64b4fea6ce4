"""What a mend is: a change that lets a request through a server which would reject it.

Each mend is one decorated function, in `schemas.py`, `settings.py`, `prompted.py` or
`reshaping.py`. Its docstring is the reason that docs/rules.md shows.
"""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from proxy.model.edits import Edit
from proxy.turn.context import TurnContext
from repair.internal import Rule, Table

_TABLE = Table("request")
_LONGEST_PHRASE = 8  # in words. A longer match has a gap in it, so only its end is looked for
# From the turn, and the words of the error that called for the mend, to an edit or to None.
Making = Callable[[TurnContext, str], Edit | None]
Scope = Literal["the model", "these tools", "this request"]


@dataclass(frozen=True, eq=False)
class Mend:
    """`error` is a pattern for the errors that call for the mend.

    Some faults bring no error, or a known one, so a mend is also made at once if it `is_due`.
    `remembered_for` says which later requests get a mend that has worked, without a rejection.
    """

    rule: Rule
    make: Making
    error: str
    is_due: Callable[[TurnContext], bool] | None
    remembered_for: Scope

    def is_allowed(self, context: TurnContext) -> bool:
        profile = context.profile
        return profile.mend_requests and not profile.observe and context.allows(self.rule)

    def answers(self, error: str, request: bytes) -> bool:
        """Whether the error calls for this mend, in words that it has not copied from `request`."""
        matches = re.finditer(self.error, error, re.IGNORECASE) if self.error else ()
        return any(not is_quoted(match[0], request) for match in matches)


class Mends(list[Mend]):
    """The mends of one file, in the order of their definitions."""

    def rule(
        self,
        id: str,
        detail: str,
        error: str = "",
        is_due: Callable[[TurnContext], bool] | None = None,
        remembered_for: Scope = "the model",
    ) -> Callable[[Making], Mend]:
        def define(make: Making) -> Mend:
            rule = _TABLE.declare(id, detail, " ".join((inspect.getdoc(make) or "").split()))
            self.append(Mend(rule, make, error, is_due, remembered_for))
            return self[-1]

        return define


def is_quoted(phrase: str, request: bytes) -> bool:
    """Whether a phrase of an error stands in the request, whatever escapes are between its words.

    A validator's error repeats the request, which may itself be about such an error.
    """
    words = re.findall(rb"[a-zA-Z]+", phrase.encode("utf-8", "replace"))
    words = words if len(words) <= _LONGEST_PHRASE else words[-_LONGEST_PHRASE // 2 :]
    between = rb"(?:\\u[0-9a-f]{4}|\\[nrt]|[^a-z])++"
    return re.search(between.join(words), request, re.IGNORECASE) is not None
