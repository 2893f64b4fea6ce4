"""One client request, from its first byte to its last."""

import re
import secrets
import time
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from multidict import CIMultiDict

from proxy.model import Json
from proxy.model.hints import HintRow
from repair.internal import clip

ID_HEADER, _BACKENDS_ID_HEADER = "X-Request-Id", "X-Upstream-Request-Id"
BACKENDS_ERROR, REJECTED_KEY = "backend_error", "invalid_api_key"
_SANE_ID = re.compile(r"[A-Za-z0-9][\w.:=+/@-]{0,127}", re.ASCII)
_MAX_STEPS = 32
Phase = Literal["waiting", "relaying", "streaming", "holding", "checking", "re-asking"]


@dataclass(slots=True, eq=False)
class RequestRecord:
    """`waiting` is for the backend's first token. `sizes` are in characters of the generation in
    hand: what has come, and what of that is held. `error` is a code of ours, or `BACKENDS_ERROR`.
    """

    id: str
    method: str = ""
    path: str = ""
    began: float = field(default_factory=time.monotonic)
    key_name: str = ""
    model: str = ""
    client: str = ""
    response_id: str = ""  # the backend's, for its first answer
    phase: Phase = "waiting"
    sizes: Callable[[], tuple[int, int]] | None = None
    status: int = 0
    outcome: str = ""
    error: str = ""
    reason: str = ""  # for the error, in our words alone
    reasks: int = 0
    first_token_seconds: float | None = None
    reask_seconds: float = 0
    steps: tuple[dict[str, Json], ...] = ()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    def stamp(self, headers: CIMultiDict[str]) -> None:
        if (theirs := headers.get(ID_HEADER, self.id)) != self.id:
            headers[_BACKENDS_ID_HEADER] = theirs
        headers[ID_HEADER] = self.id

    def note(self, outcome: str, attempt: int, hints: Iterable[HintRow]) -> None:
        steps = ({"outcome": outcome, "attempt": attempt, **hint} for hint in hints)
        self.steps = (*self.steps, *steps)[:_MAX_STEPS]

    def identity(self) -> dict[str, str]:
        """What each of its log lines and captures carries."""
        return {
            "request_id": self.id,
            "response_id": clip(self.response_id, 200),
            "client": self.client,
            "key_name": self.key_name,
        }

    def while_open(self) -> dict[str, Json]:
        received, held = self.sizes() if self.sizes else (0, 0)
        phase = "holding" if held and self.phase == "streaming" else self.phase
        sizes = {"seconds": int(self.seconds), "received": received, "held": held}
        return self.identity() | self._target() | {"phase": phase, **sizes}

    def when_over(self) -> dict[str, Json]:
        first = self.first_token_seconds
        return {
            **self.identity(),
            **self._target(),
            "status": self.status,
            "outcome": self.outcome,
            "error": self.error,
            "reasks": self.reasks,
            "seconds": round(self.seconds, 3),
            "first_token_seconds": None if first is None else round(first, 3),
            "reask_seconds": round(self.reask_seconds, 3),
        }

    def _target(self) -> dict[str, Json]:
        return {"method": self.method, "path": clip(self.path, 200), "model": clip(self.model, 200)}


current_request: ContextVar[RequestRecord] = ContextVar("request")


def request_id(offered: str | None) -> str:
    return offered if offered and _SANE_ID.fullmatch(offered) else secrets.token_hex(8)
