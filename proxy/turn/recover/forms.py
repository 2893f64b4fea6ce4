"""The forms in which we ask the model again. Each is a list of edits to the client's request."""

from msgspec.structs import replace

from proxy.model.calls import ToolCall, new_id
from proxy.model.edits import Edit, Note, Replay
from proxy.model.reply import Answer
from proxy.model.verdict import Judged, Verdict
from proxy.turn.recover.invented import is_invented
from proxy.turn.wording import coaching_of
from repair import Unrepairable
from repair.internal import MARK, clip, safe_name, strict_object

_NOT_RUN = f"{MARK} This call did not run, because another one failed. Make it again."
_ALL_AGAIN = "None of your calls ran. Make them all again."
_INSIST = "Answer with the tool call and nothing else."


def as_tool_results(verdict: Verdict, answer: Answer) -> tuple[Edit, ...]:
    """The model's own turn, then a result for each of its calls."""
    text, results = verdict.reply.released + verdict.prose, tuple(map(_result, verdict.judged))
    return (Replay(text, results, verdict.reply.reasoning, answer.thought_fields or {}),)


def as_note(verdict: Verdict, earlier_notes: int) -> tuple[Edit, ...]:
    """The original request, with the coaching added to its last message."""
    lines = [coaching(verdict)]
    if any(map(is_invented, verdict.refusals)):  # it is to ask the user, so no call is demanded
        return (Note(lines[0]),)
    if len(verdict.judged) + bool(verdict.doubt) > 1:
        lines.append(_ALL_AGAIN)
    if earlier_notes:
        lines.append(
            _INSIST if earlier_notes == 1 else f"This is try {earlier_notes + 2}. {_INSIST}"
        )
    return (Note("\n".join(lines)),)


def coaching(verdict: Verdict) -> str:
    lines = coaching_of(verdict.refusals, "\n"), verdict.doubt.note if verdict.doubt else ""
    return "\n".join(filter(None, lines))


def _result(judged: Judged) -> tuple[ToolCall, str]:
    call, outcome = judged.call, judged.outcome
    result = outcome.coaching if isinstance(outcome, Unrepairable) else _NOT_RUN
    if call.kind != "function":
        return replace(call, id=new_id()), result
    arguments = call.arguments
    if strict_object(arguments) is None:
        # Servers reject history with broken arguments, so those are only quoted.
        arguments, result = "{}", f"{result}\nYou wrote: {clip(judged.markup or arguments, 400)}"
    name = call.name if safe_name(call.name) == call.name else "unknown"
    return ToolCall(new_id(), name, arguments, namespace=call.namespace), result
