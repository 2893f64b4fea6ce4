"""The finish reasons, and what they mean."""

from proxy.model.events import Finish
from repair.internal import NAMES_A_CUT

REASONS = {Finish.STOP: "stop", Finish.CALLS: "tool_calls", Finish.LENGTH: "length"}
_FINISHES = {reason: finish for finish, reason in REASONS.items()}
_FINISHES |= dict.fromkeys(("content_filter", "abort", "error"), Finish.HALTED)


def finish_of(reason: str | None) -> Finish | None:
    if not reason:
        return None
    return _FINISHES.get(reason) or (Finish.LENGTH if NAMES_A_CUT.search(reason) else Finish.OTHER)
