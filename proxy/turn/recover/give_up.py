"""The last resorts: what the client gets for a faulty reply that no re-ask has mended."""

import json
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from proxy.model import Json, rules
from proxy.model.calls import ToolCall
from proxy.model.errors import ApiError, broken
from proxy.model.events import Finish
from proxy.model.profile import LastResort
from proxy.model.reply import Answer
from proxy.model.request import Message, turns_in
from proxy.model.verdict import (
    Conclusion,
    Deliver,
    Delivery,
    Fail,
    Forbidden,
    Judged,
    RelayError,
    Verdict,
)
from proxy.turn.context import TurnContext
from proxy.turn.known import clients
from proxy.turn.known.servers import is_parser_error
from proxy.turn.recover.reask import Retried
from proxy.turn.reply.delivery import delivery, followed_by
from proxy.turn.wording import ERROR_TOOL, coaching_of
from repair import Unrepairable
from repair.internal import MARK, strict_object

# A reply that broke off in its text must not pass for a whole one, so the client gets an error.
_HALF_AN_ANSWER = Fail(broken("stopped before its end"))
_MAX_IN_A_ROW = 3
_CONTAINERS = frozenset(("object", "array"))


class FailedTurn(Struct, frozen=True):
    """The first answer, with policy applied, and what came of the re-asks."""

    context: TurnContext
    answer: Answer
    verdicts: tuple[Verdict, ...]
    retried: Retried = Retried()

    @property
    def standing(self) -> tuple[Verdict, ...]:
        """The verdicts to give with the coaching. A re-ask may have replaced some valid calls."""
        judged = self.retried.standing
        return (replace(self.verdicts[0], judged=judged),) if judged else self.verdicts


def last_resort(failed: FailedTurn) -> LastResort:
    """The last resort that the profile or the client calls for.

    It is `message` if that one needs a call and none can be sent.
    """
    context, verdicts = failed.context, failed.standing
    wanted = _wanted(context)
    if wanted not in ("tool", "call"):
        return wanted
    # If the model has asked the user a question, an error call would make the agent go on without
    # the answer.
    waits_for_the_user = failed.retried.waits_for_the_user and not context.must_call
    is_halted = all(verdict.reply.finish is Finish.HALTED for verdict in verdicts)
    if waits_for_the_user or is_halted or not _may_send_an_error_call(context):
        return "message"
    carry = CARRIED_BY[wanted]
    return wanted if any(carry(context, v) != v.calls for v in verdicts) else "message"


def may_end_the_run(failed: FailedTurn) -> bool:
    """Whether the last resort may end the agent's run.

    Text with no call ends most runs, and we cannot know what an unknown client does with `tool`.
    """
    resort = last_resort(failed)
    return resort == "message" or (resort == "tool" and _is_a_guess(failed.context))


def give_up(failed: FailedTurn, resort: LastResort) -> Conclusion:
    if resort == "error":
        return _as_error(failed)
    if resort == "pass":
        return _as_sent(failed)
    if any(_is_half_an_answer(failed, verdict) for verdict in failed.verdicts):
        return _HALF_AN_ANSWER
    return Deliver(tuple(_with_coaching(failed, verdict, resort) for verdict in failed.standing))


def _wanted(context: TurnContext) -> LastResort:
    choice = context.request.tool_choice
    if context.profile.on_failure != "auto":
        return context.profile.on_failure
    # A client that demands one tool by name may run whatever call comes back without checking its
    # name, so it gets `call`.
    names_one_tool = context.must_call and len(choice.names or ()) == 1
    return (
        "call"
        if names_one_tool and _is_a_guess(context)
        else context.recognised_client().last_resort
    )


def _is_a_guess(context: TurnContext) -> bool:
    """Whether neither the profile nor the client table says which last resort is right."""
    return context.profile.on_failure == "auto" and context.recognised_client() is clients.UNKNOWN


def _with_coaching(failed: FailedTurn, verdict: Verdict, resort: LastResort) -> Delivery:
    """Deliver the valid calls, with the coaching as text. Under `tool` and `call`, an error call
    has it too."""
    coached = _coached(verdict, verdict.calls, failed.retried.words)
    if resort == "message" or coached.finish is Finish.HALTED:
        return coached
    calls = CARRIED_BY[resort](failed.context, verdict)
    if calls == verdict.calls:
        return coached
    out = delivery(verdict.reply, coached.text, calls)
    # Codex stops at the finish `length` even if the reply has calls, so known clients get
    # `tool_calls`. An unknown client keeps `length`, since it may act on that.
    keeps_the_cut = verdict.cut and resort == "tool" and _is_a_guess(failed.context)
    finish = out.finish if keeps_the_cut else Finish.CALLS
    return replace(out, finish=finish, rules=(*coached.rules, rules.ERROR_CALL))


def _as_error(failed: FailedTurn) -> Conclusion:
    refusals = [refusal for verdict in failed.verdicts for refusal in verdict.refusals]
    return Fail(ApiError(422, "invalid_tool_call", _coaching(refusals, failed.retried.words)))


def _as_sent(failed: FailedTurn) -> Conclusion:
    """The faulty call, text or parser error as it came."""
    if is_parser_error(failed.answer.error):
        return RelayError()
    if any(_stopped_short(failed, verdict) for verdict in failed.verdicts):
        return _HALF_AN_ANSWER
    return Deliver(tuple(map(_passed, failed.verdicts)))


def _is_half_an_answer(failed: FailedTurn, verdict: Verdict) -> bool:
    has_only_words = not verdict.judged and bool(verdict.reply.text.strip())
    return has_only_words and _stopped_short(failed, verdict)


def _stopped_short(failed: FailedTurn, verdict: Verdict) -> bool:
    answer = failed.answer
    return not answer.complete and answer.error is None and verdict.reply.finish is None


def _coaching(refusals: Sequence[Unrepairable], words: str) -> str:
    return "\n\n".join(filter(None, (coaching_of(refusals), words)))


def _coached(verdict: Verdict, calls: Sequence[ToolCall], words: str) -> Delivery:
    text = followed_by(verdict, verdict.prose, _coaching(verdict.refusals, words))
    return delivery(verdict.reply, text, calls)


def _passed(verdict: Verdict) -> Delivery:
    if not verdict.refusals:
        return _coached(verdict, verdict.calls, "")
    # A call that leaked stays in the text.
    structured = [each for each in verdict.judged if not each.is_from_text]
    barred = [refusal for each in structured if (refusal := _bar_to(each))]
    calls = [c for each in structured if not _bar_to(each) for c in each.calls or (each.call,)]
    text = followed_by(verdict, verdict.reply.held, coaching_of(barred))
    return delivery(verdict.reply, text, calls)


def _bar_to(judged: Judged) -> Unrepairable | None:
    """Why a call may not go out even under `pass`: policy forbids it, or it stands for a flood."""
    match judged.outcome:
        case Forbidden() | Unrepairable(reason=rules.FLOOD.id):
            return judged.outcome
    return None


def _may_send_an_error_call(context: TurnContext) -> bool:
    """False if calls are ruled out, or if the model's last three turns all ended in error calls.

    Such a model is past help, and text then ends the agent's run.
    """
    if context.request.tool_choice.mode == "none":
        return False
    latest = turns_in(context.conversation)[-_MAX_IN_A_ROW:]
    return len(latest) < _MAX_IN_A_ROW or not all(map(_is_error_turn, latest))


def _with_the_error_tool(context: TurnContext, verdict: Verdict) -> list[ToolCall]:
    is_real = ERROR_TOOL in context.allowed.tools or ERROR_TOOL in context.allowed.withheld
    if is_real or not verdict.refusals:
        return verdict.calls
    arguments = json.dumps({"error": coaching_of(verdict.refusals)})
    return [*verdict.calls, ToolCall("", ERROR_TOOL, arguments)]


def _with_error_arguments(context: TurnContext, verdict: Verdict) -> list[ToolCall]:
    return [call for each in verdict.judged for call in each.calls or _as_error_call(context, each)]


CARRIED_BY: dict[LastResort, Callable[[TurnContext, Verdict], list[ToolCall]]] = {
    "tool": _with_the_error_tool,
    "call": _with_error_arguments,
}


def _as_error_call(context: TurnContext, judged: Judged) -> tuple[ToolCall, ...]:
    """A call to the refused call's tool, with arguments that no validator accepts.

    Leaving out a required property would not do, since some frameworks' schemas hide its default.
    """
    tool, outcome = context.allowed.tools.get(judged.tool), judged.outcome
    if not isinstance(outcome, Unrepairable) or isinstance(outcome, Forbidden):
        return ()
    if tool is None or tool.kind != "function" or not (wrong := _wrong_value(context, judged.tool)):
        return ()
    arguments = json.dumps({ERROR_TOOL: outcome.coaching} | wrong)
    return (ToolCall("", tool.name, arguments, namespace=tool.namespace),)


def _wrong_value(context: TurnContext, tool: str) -> dict[str, Json]:
    """One property with a value of a type that it cannot take, or nothing if none has a type.

    A required scalar comes first. No validator turns an object into one, however lax it is.
    """
    root = context.allowed.toolset.by_name[tool].schema().root
    kinds = {key: shape.kinds for key, shape in root.properties.items() if key != ERROR_TOOL}
    typed = [key for key in kinds if not kinds[key] >= _CONTAINERS]
    if not typed:
        return {}
    key = min(typed, key=lambda key: (bool(kinds[key] & _CONTAINERS), key not in root.required))
    return {key: [ERROR_TOOL] if "object" in kinds[key] else {ERROR_TOOL: True}}


def _is_error_turn(turn: list[Message]) -> bool:
    """Whether an earlier turn was a last resort of ours.

    OpenCode renames an error call and drops its arguments, so our mark in the text counts too.
    """
    calls = [call for message in turn for call in message.calls]
    is_marked = any(MARK in message.text for message in turn)
    return any(
        is_marked or ERROR_TOOL in (call.name, *(strict_object(call.arguments) or ()))
        for call in calls
    )
