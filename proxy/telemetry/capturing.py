"""A faulty call as `--capture` keeps it: what came, and what became of it."""

import json
from importlib.metadata import version
from time import time

from proxy.model import Json
from proxy.model.calls import ToolCall
from proxy.model.hints import call_hints
from proxy.model.verdict import Judged, Settled, Verdict
from proxy.telemetry.account import FirstCall, Turn
from proxy.telemetry.batch import Capture
from proxy.telemetry.requests import RequestRecord
from repair import Unrepairable

_VERSION = version("toolmend")
_MAX_CHARS = 1 << 18


def capture_of(call: FirstCall, turn: Turn, record: RequestRecord) -> Capture | None:
    """Make the capture of one call of the first answer, or return None if it would be too large."""
    allowed, profile, settled = turn.allowed, turn.profile, turn.settled
    meant = allowed.toolset.by_name.get(call.judged.tool) if call.judged else None
    delivered, coaching = _delivered(call, settled), _coaching(call)
    replay = {
        **(_as_called(call.judged) if call.judged else _as_written(call.verdict)),
        "tools": [meant.definition] if meant else [{"name": n} for n in allowed.toolset.by_name],
        "after": "\n".join(each.arguments for each in delivered) if delivered else coaching,
        "delivered": [{"name": each.full_name, "arguments": each.arguments} for each in delivered],
        "coaching": coaching,
        "reasks": len(settled.reasks),
        "last_resort": turn.last_resort,
        "observed": profile.observe,
        **record.identity(),
        "version": _VERSION,
        "profile": profile.settings(),
    }
    if len(text := json.dumps(replay)) > _MAX_CHARS:
        return None
    return Capture(time(), turn.model, call.tool, call.outcome, "+".join(call.rules), text)


def _as_called(judged: Judged) -> dict[str, Json]:
    return {
        "name": judged.call.full_name,
        "arguments": judged.markup or judged.call.arguments,
        "leaked": bool(judged.markup),
        "ending": judged.ending,
        "hints": call_hints(judged),
    }


def _as_written(verdict: Verdict) -> dict[str, Json]:
    """Describe a fault of the reply as a whole. There is no call, so its text is kept."""
    text = verdict.reply.text or verdict.reply.raw_output.decode("utf-8", "replace")
    ending = "length" if verdict.cut else "stop" if verdict.reply.finish else "unknown"
    return {"name": "", "arguments": text, "leaked": True, "ending": ending, "hints": []}


def _coaching(call: FirstCall) -> str:
    outcome = call.judged.outcome if call.judged else call.verdict.problem
    return outcome.coaching if isinstance(outcome, Unrepairable) else ""


def _delivered(call: FirstCall, settled: Settled) -> list[ToolCall]:
    if call.outcome != "reasked":
        return list(call.judged.calls) if call.judged else []
    # A re-ask repeats the calls that were already valid. Only the others replace this one.
    accepted = settled.reasks[-1].verdict
    calls = accepted.calls if accepted else []
    valid = {(each.full_name, each.arguments) for each in call.verdict.calls}
    return [each for each in calls if (each.full_name, each.arguments) not in valid] or calls
