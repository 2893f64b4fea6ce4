"""The verdict on one reply: gather its readings, choose one, and check its calls."""

from proxy.model.reply import Answer, Reply
from proxy.model.verdict import Verdict
from proxy.turn import wording
from proxy.turn.context import TurnContext
from proxy.turn.reply.checks import check, check_nothing
from proxy.turn.reply.choose import choose
from proxy.turn.reply.ids import with_unused_ids
from proxy.turn.reply.readings import readings_of
from proxy.turn.reply.repeats import without_repeats
from repair.internal import MAX_CALLS


def judge(context: TurnContext, answer: Answer, reply: Reply) -> Verdict:
    readings = readings_of(context, answer, reply)
    choice = choose(context, readings)
    checked = [check(context, each, answer, readings.reply) for each in choice.calls]
    judged, repeats = without_repeats(context, checked)
    problem = choice.problem
    if sum(len(each.calls) or 1 for each in judged) > MAX_CALLS:  # glued objects are several
        judged, problem = (), wording.TOO_MANY_CALLS
    changes = (*reply.fixes, *choice.rules, *repeats)
    is_cut = readings.ending == "length" and not choice.stall  # a stall needed no more room
    verdict = Verdict(
        readings.reply, choice.prose, judged, is_cut, changes, problem, choice.doubt, choice.stall
    )
    return with_unused_ids(context, verdict)


def trusted(reply: Reply) -> Verdict:
    """For a reply that another toolmend has settled."""
    return Verdict(reply, reply.held, tuple(check_nothing(call) for call in reply.calls))
