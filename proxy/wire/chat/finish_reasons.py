"""The finish reasons, and what they mean."""

import re

from proxy.model.events import Finish

REASONS = {Finish.STOP: "stop", Finish.CALLS: "tool_calls", Finish.LENGTH: "length"}
_FINISHES = {reason: finish for finish, reason in REASONS.items()}
_FINISHES |= dict.fromkeys(("content_filter", "abort", "error"), Finish.HALTED)
_NAMES_A_CUT = re.compile("length|max_?\\w*token|trunc|repetit", re.IGNORECASE)  # model_length


def finish_of(reason: str | None) -> Finish | None:
    if not reason:
        return None
    return _FINISHES.get(reason) or (Finish.LENGTH if _NAMES_A_CUT.search(reason) else Finish.OTHER)
