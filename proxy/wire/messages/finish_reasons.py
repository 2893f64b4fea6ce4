"""The stop reasons, and what they mean."""

from proxy.model.events import Finish

REASONS = {Finish.STOP: "end_turn", Finish.CALLS: "tool_use", Finish.LENGTH: "max_tokens"}
_FINISHES = {reason: finish for finish, reason in REASONS.items()} | {
    "stop_sequence": Finish.STOP,
    "model_context_window_exceeded": Finish.LENGTH,
    "refusal": Finish.HALTED,
}


def finish_of(reason: str | None) -> Finish | None:
    return _FINISHES.get(reason, Finish.OTHER) if reason else None
