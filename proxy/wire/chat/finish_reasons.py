"""The finish reasons, and what they mean."""

from proxy.model.events import Finish

REASONS = {Finish.STOP: "stop", Finish.CALLS: "tool_calls", Finish.LENGTH: "length"}
_FINISHES = {reason: finish for finish, reason in REASONS.items()}
_FINISHES |= dict.fromkeys(("content_filter", "abort", "error", "repetition"), Finish.HALTED)


def finish_of(reason: str | None) -> Finish | None:
    return _FINISHES.get(reason, Finish.OTHER) if reason else None
