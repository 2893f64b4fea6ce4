"""The last resorts: what the client gets when no re-ask has landed."""

import json
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from proxy.model import rules
from proxy.model.calls import ToolCall
from proxy.model.errors import ApiError, broken
from proxy.model.events import Finish
from proxy.model.reply import Answer
from proxy.model.request import Message
from proxy.model.verdict import Conclusion, Deliver, Delivery, Fail, Forbidden, RelayError, Verdict
from proxy.turn.context import TurnContext
from proxy.turn.known import clients
from proxy.turn.known.servers import is_parser_error
from proxy.turn.reply.delivery import delivery, followed_by
from proxy.turn.wording import coaching_of
from repair import Unrepairable
from repair.internal import MARK

ERROR_TOOL = "toolmend_error"
_MAX_IN_A_ROW = 3


class FailedTurn(Struct, frozen=True):
    """The first answer, with policy applied. `words` may be the model's question for the user."""

    context: TurnContext
    answer: Answer
    verdicts: tuple[Verdict, ...]
    words: str = ""


def as_message(failed: FailedTurn) -> Conclusion:
    """The valid calls, and the coaching as text."""
    if any(
        _stopped_short(failed, v) and not v.judged and v.reply.text.strip() for v in failed.verdicts
    ):
        return _HALF_AN_ANSWER
    return Deliver(tuple(_coached(v, v.calls, failed.words) for v in failed.verdicts))


def as_tool(failed: FailedTurn) -> Conclusion:
    """That, and a call to a tool that does not exist. An agent answers it, and its run goes on."""
    conclusion = as_message(failed)
    if not isinstance(conclusion, Deliver) or not _may_call_the_error_tool(failed.context):
        return conclusion
    return Deliver(tuple(map(_with_error_call, failed.verdicts, conclusion.deliveries)))


def as_error(failed: FailedTurn) -> Conclusion:
    refusals = [refusal for verdict in failed.verdicts for refusal in verdict.refusals]
    return Fail(ApiError(422, "invalid_tool_call", _coaching(refusals, failed.words)))


def as_sent(failed: FailedTurn) -> Conclusion:
    """The faulty call, text or parser error as it came."""
    if is_parser_error(failed.answer.error):
        return RelayError()
    if any(_stopped_short(failed, verdict) for verdict in failed.verdicts):
        return _HALF_AN_ANSWER
    return Deliver(tuple(map(_passed, failed.verdicts)))


def as_suits_the_client(failed: FailedTurn) -> Conclusion:
    context = failed.context
    client = context.client
    if client is clients.UNKNOWN and context.profile.client == "auto":
        client = clients.by_prompt(context.conversation)
    return GIVE_UP[client.last_resort](failed)


GIVE_UP: dict[str, Callable[[FailedTurn], Conclusion]] = {
    "auto": as_suits_the_client,
    "tool": as_tool,
    "message": as_message,
    "error": as_error,
    "pass": as_sent,
}

# It must not look like a whole one, and no coaching can mend it.
_HALF_AN_ANSWER = Fail(broken("stopped before its end"))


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
    forbidden = [each.outcome for each in structured if isinstance(each.outcome, Forbidden)]
    calls = [
        call
        for each in structured
        if not isinstance(each.outcome, Forbidden)
        for call in each.calls or (each.call,)
    ]
    return delivery(
        verdict.reply, followed_by(verdict, verdict.reply.held, coaching_of(forbidden)), calls
    )


def _with_error_call(verdict: Verdict, coached: Delivery) -> Delivery:
    if not verdict.refusals or coached.finish is Finish.HALTED:
        return coached
    arguments = json.dumps({"error": coaching_of(verdict.refusals)})
    out = delivery(
        verdict.reply, coached.text, [*coached.calls, ToolCall("", ERROR_TOOL, arguments)]
    )
    # Codex stops at a cut, whatever it holds.
    return replace(out, finish=Finish.CALLS, rules=(*coached.rules, rules.ERROR_CALL))


def _may_call_the_error_tool(context: TurnContext) -> bool:
    if context.request.tool_choice.mode == "none":
        return False
    if ERROR_TOOL in context.allowed.tools or ERROR_TOOL in context.allowed.withheld:
        return False
    latest = list(_turns(context.conversation))[-_MAX_IN_A_ROW:]
    return len(latest) < _MAX_IN_A_ROW or not all(map(_is_error_turn, latest))


def _turns(conversation: Sequence[Message]) -> Iterator[list[Message]]:
    """The model's turns. In Responses, one is several entries."""
    turn: list[Message] = []
    for message in (*conversation, None):
        if message and message.role == "assistant":
            turn.append(message)
        elif turn:
            yield turn
            turn = []


def _is_error_turn(turn: list[Message]) -> bool:
    """OpenCode gives the call another name and drops its arguments, so our mark counts too."""
    names = [call.name for message in turn for call in message.calls]
    return ERROR_TOOL in names or (bool(names) and any(MARK in message.text for message in turn))
