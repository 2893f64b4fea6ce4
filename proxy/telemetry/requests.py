"""One client request, from its first byte to its last."""

import re
import secrets
import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from repair.internal import Json, clip

ID_HEADER = "X-Request-Id"
_SANE_ID = re.compile(r"[A-Za-z0-9][\w.:=+/@-]{0,127}", re.ASCII)
Phase = Literal["waiting", "relaying", "streaming", "holding", "checking", "re-asking"]


@dataclass(slots=True, eq=False)
class RequestRecord:
    """`waiting` is for the backend's first token. Each size is in characters of the generation in
    hand: what has come, and what of that is held."""

    id: str
    method: str = ""
    path: str = ""
    began: float = field(default_factory=time.monotonic)
    model: str = ""
    client: str = ""
    phase: Phase = "waiting"
    sizes: Callable[[], tuple[int, int]] = lambda: (0, 0)

    def while_open(self) -> dict[str, Json]:
        received, held = self.sizes()
        return {
            "id": self.id,
            "path": clip(self.path, 200),
            "model": clip(self.model, 200),
            "client": self.client,
            "phase": "holding" if held and self.phase == "streaming" else self.phase,
            "seconds": int(time.monotonic() - self.began),
            "received": received,
            "held": held,
        }


current_request: ContextVar[RequestRecord] = ContextVar("request")


def request_id(offered: str | None) -> str:
    return offered if offered and _SANE_ID.fullmatch(offered) else secrets.token_hex(8)
