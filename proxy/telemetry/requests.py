"""What is known about one client request, from its first byte to its last."""

import re
import secrets
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic
from time import time as now
from typing import Literal

from multidict import CIMultiDict

from proxy.model import Json
from proxy.model.hints import HintRow
from repair.internal import clip

ID_HEADER, _BACKENDS_ID_HEADER = "X-Request-Id", "X-Upstream-Request-Id"
BACKENDS_ERROR, REJECTED_KEY = "backend_error", "invalid_api_key"
CLIENT_LEFT = 499
OWN_PREFIX = "/_toolmend/"
_SANE_ID = re.compile(r"[\w.:=+/@-]{1,128}", re.ASCII)
_MAX_STEPS = 32
Phase = Literal["waiting", "relaying", "streaming", "holding", "checking", "re-asking"]


@dataclass(slots=True, eq=False)
class RequestRecord:
    """The server fills this in as the request goes on.

    The phase `waiting` lasts until the backend's first token. `sizes` returns how much of the
    current generation has arrived, and how much of that is held back from the client. Those are
    characters, or bytes while a stream is only relayed. `error` is one of our error codes, or
    `BACKENDS_ERROR`.
    """

    id: str
    method: str = ""
    path: str = ""
    began: float = field(default_factory=monotonic)
    time: float = field(default_factory=now)  # when it began, in seconds since 1970
    key_name: str = ""
    model: str = ""
    client: str = ""
    response_id: str = ""  # the backend's id for its first answer
    phase: Phase = "waiting"
    sizes: Callable[[], tuple[int, int]] | None = None
    status: int = 0
    outcome: str = ""
    error: str = ""
    reason: str = ""  # why the error happened, without anything that the backend said
    reasks: int = 0
    first_token_seconds: float | None = None
    reask_seconds: float = 0
    steps: tuple[dict[str, Json], ...] = ()
    steps_left_out: int = 0
    reask_results: tuple[str, ...] = ()
    last_resort: str | None = None
    would_be: str | None = None  # under `observe`, the outcome that a faulty turn would have had
    minute: int = 0  # the minute under which its turn is counted
    ended: float = 0  # by the same clock as `began`, and 0 while the request is open

    @property
    def seconds(self) -> float:
        return (self.ended or monotonic()) - self.began

    @property
    def left_a_reask(self) -> bool:
        return self.status == CLIENT_LEFT and self.phase == "re-asking"

    @property
    def is_from_the_dashboard(self) -> bool:
        """Whether this is for our own routes, or for the icon that a browser fetches unasked.

        A browser first asks without a key, and that 401 says nothing about the agents' traffic.
        """
        return f"{self.path}/".startswith(OWN_PREFIX) or self.path == "/favicon.ico"

    def end(self) -> None:
        """Stop the clock, and let go of the reply that `sizes` refers to."""
        self.ended, self.sizes = monotonic(), None

    def stamp(self, headers: CIMultiDict[str]) -> None:
        """Put our id in a response's headers, and move the backend's id to another header."""
        if (theirs := headers.get(ID_HEADER, self.id)) != self.id:
            headers[_BACKENDS_ID_HEADER] = theirs
        headers[ID_HEADER] = self.id

    def note(self, outcome: str, attempt: int, hints: Iterable[HintRow]) -> None:
        steps = (*self.steps, *({"outcome": outcome, "attempt": attempt, **h} for h in hints))
        self.steps = steps[:_MAX_STEPS]
        self.steps_left_out += len(steps) - len(self.steps)

    def identity(self) -> dict[str, str]:
        """The fields that tie a log line or a capture to this request."""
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

    def story(self) -> dict[str, Json]:
        """What the access log says about the finished request, and how its turn went."""
        return self.when_over() | {
            "steps": self.steps,
            "steps_left_out": self.steps_left_out,
            "reask_results": self.reask_results,
            "last_resort": self.last_resort,
            "would_be": self.would_be,
        }

    def _target(self) -> dict[str, Json]:
        return {"method": self.method, "path": clip(self.path, 200), "model": clip(self.model, 200)}


current_request: ContextVar[RequestRecord] = ContextVar("request")


def request_id(offered: str | None) -> str:
    """Return the client's id if it is safe in a header and in a log line, and else a new one."""
    return offered if offered and _SANE_ID.fullmatch(offered) else secrets.token_hex(8)
