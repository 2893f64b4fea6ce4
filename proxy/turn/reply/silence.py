"""A reply in which no reading has a call: was one swallowed, or was there nothing to say?"""

from proxy.model import rules
from proxy.model.calls import takes_no_arguments
from proxy.model.events import Finish
from proxy.model.verdict import Doubt
from proxy.turn import wording
from proxy.turn.context import TurnContext
from proxy.turn.reply.readings import Readings
from repair.internal import only_shows_what_follows

# An end token and an empty think block cost a few tokens. The shortest call costs more.
_SHORTEST_CALL_TOKENS = 8
_EMPTY_REPLY_TOKENS = 2  # an end token, and perhaps a line break before it


def was_swallowed(context: TurnContext, readings: Readings) -> bool:
    reply = readings.reply
    if context.request.tool_choice.mode == "none":
        return False
    if readings.parser_failed or readings.stream_stopped:
        return True
    if reply.finish not in (None, Finish.STOP, Finish.CALLS) or reply.outputs:
        return False
    if reply.text.strip():  # mlx-lm drops a call after prose, and keeps the finish reason
        return reply.finish is Finish.CALLS and (readings.raw is None or _hides_a_call(readings))
    # A model may end its turn with its reasoning, or in silence after a tool's result. And the
    # count of its tokens may show that it wrote nothing at all.
    wrote_nothing = 0 < (readings.output_tokens or 0) <= _EMPTY_REPLY_TOKENS
    may_be_the_end = reply.reasoning.strip() or context.request.after_tool_result or wrote_nothing
    return reply.finish is Finish.CALLS or not may_be_the_end or _hides_a_call(readings)


def doubt_of(context: TurnContext, readings: Readings) -> Doubt | None:
    reply = readings.reply
    if reply.outputs or readings.ending == "length":
        return None
    if not reply.text.strip():
        has_only_thought = reply.reasoning.strip() and context.allows(rules.NOTHING_SAID)
        return wording.nothing_said(reply.reasoning) if has_only_thought else None
    tools = _tools_attempted_unseen(context, readings)
    if not (tools and context.rescues and context.allows(rules.UNREAD_ATTEMPT)):
        return None
    is_shown = context.leaves_shown_calls and only_shows_what_follows(reply.text)
    return None if is_shown or context.only_to_see() else wording.unread(tools, 1)


def _tools_attempted_unseen(context: TurnContext, readings: Readings) -> tuple[str, ...]:
    """The tools that a reply of only words may have tried to call."""
    reply = readings.reply
    if takes_no_arguments(context.allowed.tools.get(name := reply.text.strip())):
        return (name,)
    # vLLM gives only the prose when the call after it is in another dialect than its parser's.
    is_unchecked = readings.may_be_misread and not (
        reply.raw_output or context.request.hides_reasoning
    )
    return tuple(context.allowed.tools) if is_unchecked and _hides_a_call(readings) else ()


def _hides_a_call(readings: Readings) -> bool:
    """Raw text would show it. Without that, only the count of tokens can."""
    if readings.raw is None:
        return readings.unseen_tokens >= _SHORTEST_CALL_TOKENS
    found, others = readings.raw
    is_shown = any(each.standing == "open" for each in others) and not readings.reply.text.strip()
    return bool(found.leaks or found.unread or is_shown)
