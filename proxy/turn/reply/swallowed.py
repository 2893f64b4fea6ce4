"""Signs that the server's own parser ate a call."""

from proxy.model import rules
from proxy.model.events import Finish
from proxy.model.reply import Answer, Reply
from proxy.model.verdict import Verdict
from proxy.turn.context import TurnContext
from proxy.turn.known.servers import is_parser_error

# An end token and an empty think block cost a few tokens. The shortest call costs more.
_SHORTEST_CALL_TOKENS = 8


def was_swallowed(context: TurnContext, answer: Answer, verdict: Verdict) -> bool:
    reply = verdict.reply
    if context.request.tool_choice.mode == "none":
        return False
    if is_parser_error(answer.error):
        return rules.RECOVERED_CALL not in verdict.rules and not verdict.refusals
    if verdict.judged or reply.finish not in (None, Finish.STOP, Finish.CALLS):
        return False
    if reply.finish is None and not answer.complete:
        return True
    if reply.outputs or reply.text.strip():
        return False
    # After a tool result, silence may be the model's way to end its turn.
    if context.request.after_tool_result and reply.finish is not Finish.CALLS:
        return _unseen_tokens(answer, reply) >= _SHORTEST_CALL_TOKENS
    return True


def may_hide_a_call(context: TurnContext, answer: Answer, verdict: Verdict) -> bool:
    """Whether words came with tokens unaccounted for, and there is no raw text to look at.

    vLLM gives only the prose when the call after it is in another dialect than its parser's.
    """
    reply = verdict.reply
    if verdict.judged or verdict.unread or reply.raw_output or reply.outputs or verdict.cut:
        return False
    if context.server_of(answer).parser != "misreads" or context.request.hides_reasoning:
        return False
    may_ask = context.rescues and context.allows(rules.UNREAD_ATTEMPT)
    return may_ask and _unseen_tokens(answer, reply) >= _SHORTEST_CALL_TOKENS


def _unseen_tokens(answer: Answer, reply: Reply) -> int:
    """How much more the model wrote than its text and reasoning can account for."""
    # Without a count, assume a dense two bytes a token.
    reasoning = answer.usage.reasoning or len(reply.reasoning.encode("utf-8", "replace")) // 2
    return (answer.output_tokens or 0) - reasoning - len(reply.text.encode("utf-8", "replace"))
