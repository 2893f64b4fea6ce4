"""What goes out for one reply: its text, calls with ids of their own, and a finish to match."""

from collections.abc import Sequence

from msgspec.structs import replace

from proxy.model import rules
from proxy.model.calls import ToolCall, new_id
from proxy.model.errors import broken
from proxy.model.events import CUTS, Finish
from proxy.model.reply import Answer, Reply
from proxy.model.verdict import Conclusion, Deliver, Delivery, Fail, RelayError, Verdict


def delivery(reply: Reply, text: str, calls: Sequence[ToolCall]) -> Delivery:
    identified = _with_ids(calls)
    # A call that we found in text has no `source` and never had an id, which is no fault of the
    # server's.
    lacked_an_id = any(
        a.source is not None and a is not b for a, b in zip(calls, identified, strict=True)
    )
    changes = [rules.CALL_ENVELOPE] if lacked_an_id else []
    finish = _finish(reply, calls)
    if finish is not reply.finish and (text, tuple(calls)) == (reply.held, reply.calls):
        changes.append(rules.FINISH_REASON)
    return Delivery(reply, text, identified, finish, tuple(changes))


def unjudged(answer: Answer) -> Conclusion:
    """For a reply to a request without tools, which is only translated."""
    reply = answer.replies[0]
    if answer.error:
        return RelayError()
    if reply.finish is None and not answer.complete:
        return Fail(broken("stopped before its end"))
    return Deliver((delivery(reply, reply.held, reply.calls),))


def followed_by(verdict: Verdict, text: str, more: str) -> str:
    """`text`, which replaces the reply's held text, and then `more` as a paragraph of its own."""
    gap = "\n\n" if more and (verdict.reply.released or text) else ""
    return text + gap + more


def is_changed(delivery: Delivery) -> bool:
    reply = delivery.reply
    return (delivery.text, delivery.calls, delivery.finish) != (
        reply.held,
        reply.calls,
        reply.finish,
    )


def _with_ids(calls: Sequence[ToolCall]) -> tuple[ToolCall, ...]:
    taken, identified = {""}, []
    for call in calls:
        identified.append(replace(call, id=new_id()) if call.id in taken else call)
        taken.add(identified[-1].id)
    return tuple(identified)


def _finish(reply: Reply, calls: Sequence[ToolCall]) -> Finish:
    if reply.finish in CUTS:
        return reply.finish
    if calls:
        return Finish.CALLS
    return Finish.OTHER if reply.finish is Finish.OTHER else Finish.STOP
