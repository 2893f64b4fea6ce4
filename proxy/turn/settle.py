"""Deciding what the client gets for the backend's first answer: judge, ask again, or give up."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from proxy.model import Json, rules
from proxy.model.errors import BUSY, ApiError
from proxy.model.events import Finish, Usage
from proxy.model.hints import HintRow, client_hints, steps_of
from proxy.model.reply import Answer
from proxy.model.settings import CHARS_PER_TOKEN
from proxy.model.verdict import (
    Deliver,
    Delivery,
    Fail,
    Reask,
    RelayError,
    Settled,
    Stall,
    Verdict,
)
from proxy.turn.context import TurnContext
from proxy.turn.known.servers import is_parser_error
from proxy.turn.recover.give_up import FailedTurn, give_up, last_resort, may_end_the_run
from proxy.turn.recover.reask import Asking, Reasker, may_reask
from proxy.turn.reply.delivery import delivery, followed_by, is_changed
from proxy.turn.reply.judge import judge, trusted
from proxy.turn.reply.policy import permitted, within_the_allowlist
from proxy.turn.reply.stalls import only_counted
from repair import Clean
from repair.internal import Rule


def verdicts_on(context: TurnContext, answer: Answer) -> tuple[Verdict, ...]:
    """Judge each reply in the answer. Calls that the backend has settled are taken as they are."""
    if answer.is_settled:
        return tuple(within_the_allowlist(context, trusted(reply)) for reply in answer.replies)
    return tuple(permitted(context, judge(context, answer, reply)) for reply in answer.replies)


def is_backend_error(context: TurnContext, answer: Answer) -> bool:
    """Whether the answer is an error that has nothing to do with a call."""
    if answer.error is None or not answer.error.is_fatal:
        return False
    return context.request.tool_choice.mode == "none" or not is_parser_error(answer.error)


def is_worth_stopping(context: TurnContext, answer: Answer) -> bool:
    """Whether a generation that is still running has become a runaway or a flood.

    `answer` holds what has arrived so far, and is judged as if the reply had been cut off there.
    """
    is_alone = len(answer.replies) == context.request.choices == 1
    return is_alone and judge(context, answer, answer.replies[0]).stall is not None


def settle(context: TurnContext, answer: Answer) -> Asking[Settled]:
    """Settle a turn. Each re-ask is yielded as edits to the request, and is sent its answer."""
    if is_backend_error(context, answer):
        return Settled(RelayError(), "clean")
    first = verdicts_on(context, answer)
    failed = FailedTurn(context, answer, first)
    if _is_worth_a_reask(failed) and may_reask(context, answer):
        failed = replace(failed, retried=(yield from Reasker(context, answer, first[0]).run()))
    settled = _concluded(failed)
    if not _is_uneventful(settled):
        settled = _with_a_report(replace(settled, steps=steps_of(settled)), failed)
    stalls = [each for each in _stalls(context, answer, settled) if context.allows(each.rule)]
    return replace(settled, stalls=tuple(stalls)) if stalls else settled


def _concluded(failed: FailedTurn) -> Settled:
    first, retried = failed.verdicts, failed.retried
    if retried.accepted:
        conclusion = Deliver((_after_a_reask(first[0], retried.accepted),))
        return Settled(conclusion, "reasked", first, retried.reasks)
    if any(verdict.refusals for verdict in first):
        return _given_up(failed)
    conclusion = Deliver(tuple(map(_as_judged, first)))
    if any(verdict.stall for verdict in first):
        return Settled(conclusion, "refused", first, retried.reasks)
    is_repaired = _is_changed(conclusion, first)
    return Settled(conclusion, "repaired" if is_repaired else "clean", first, retried.reasks)


def _is_uneventful(settled: Settled) -> bool:
    """Whether the turn needs no record. Most turns are like that, and are spared the work."""
    if settled.outcome != "clean" or settled.reasks:
        return False
    return not [e for v in settled.first for e in v.judged if not isinstance(e.outcome, Clean)]


def _stalls(context: TurnContext, answer: Answer, settled: Settled) -> Iterator[Stall]:
    """Yield the stalls in the first answer and in each re-ask."""
    is_saved, limit = settled.outcome == "reasked", context.request.token_limit or 0

    def stall(rule: Rule, generation: Answer | Reask) -> Stall:
        left = max(limit - (generation.usage.output or 0), 0) if generation.was_stopped else 0
        return Stall(rule, is_saved and generation is answer, generation.was_stopped, left)

    for verdict in settled.first:
        if verdict.stall:
            yield stall(verdict.stall, answer)
        elif verdict.doubt and verdict.doubt.rule is rules.NOTHING_SAID:
            yield stall(rules.NOTHING_SAID, answer)
        yield from map(Stall, only_counted(context, verdict))
    for reask in settled.reasks:
        if reask.verdict and reask.verdict.stall:
            yield stall(reask.verdict.stall, reask)


def _is_worth_a_reask(failed: FailedTurn) -> bool:
    verdict = failed.verdicts[0]
    if not verdict.cut:
        return bool(verdict.refusals or verdict.doubt)
    # The reply was cut off. A re-ask will probably be cut off too, after as many tokens, so it is
    # made only if the last resort might end the agent's run.
    has_lost_a_call = any(each.reason != rules.TOOL_CHOICE.id for each in verdict.refusals)
    is_halted = verdict.reply.finish is Finish.HALTED
    return has_lost_a_call and not is_halted and may_end_the_run(failed)


def _given_up(failed: FailedTurn) -> Settled:
    """Conclude with the last resort, or with an error that the client can retry.

    The error is used if the backend was too busy for a re-ask and the last resort may end the run.
    """
    resort, error = last_resort(failed), failed.retried.error
    conclusion = give_up(failed, resort)
    if error and error.status in BUSY and may_end_the_run(failed) and not failed.verdicts[0].calls:
        text = f"A call was faulty, and the backend is too busy to be asked again: {error.message}"
        conclusion = Fail(ApiError(error.status, "upstream_busy", text))
    return Settled(conclusion, "refused", failed.verdicts, failed.retried.reasks, resort)


def _with_a_report(settled: Settled, failed: FailedTurn) -> Settled:
    conclusion, retried = settled.conclusion, failed.retried
    if isinstance(conclusion, Deliver) and _is_changed(conclusion, settled.first):
        report, usage = _report(settled, failed), _usage(failed)
        # A later request that builds on this response must find the delivered calls in it.
        stored_as = retried.reasks[-1].stored_as if retried.accepted else ""
        return replace(settled, conclusion=Deliver(conclusion.deliveries, report, usage, stored_as))
    return settled


def _as_judged(verdict: Verdict) -> Delivery:
    """Deliver the first reply with its repairs. A stalled reply finishes as if it were cut off."""
    is_empty = verdict.doubt and not (verdict.calls or verdict.reply.text.strip())
    last_words = verdict.doubt.last_words if verdict.doubt and is_empty else ""
    out = delivery(verdict.reply, verdict.prose + last_words, verdict.calls)
    return replace(out, finish=Finish.LENGTH, rules=()) if verdict.stall else out


def _after_a_reask(first: Verdict, accepted: Verdict) -> Delivery:
    """Deliver the first answer's text, followed by the re-ask's calls, or else by its words."""
    words = "" if accepted.calls else accepted.reply.text
    out = delivery(first.reply, followed_by(first, first.prose, words), accepted.calls)
    if not (first.cut or first.stall):
        return out
    return replace(out, finish=Finish.CALLS if accepted.calls else Finish.STOP)


def _is_changed(conclusion: Deliver, first: Sequence[Verdict]) -> bool:
    return any(map(is_changed, conclusion.deliveries)) or any(v.rules or v.stall for v in first)


def _report(settled: Settled, failed: FailedTurn) -> dict[str, Json]:
    """Make the response's `toolmend` object."""
    answer, retried = failed.answer, failed.retried
    report: dict[str, Json] = {
        "outcome": settled.outcome,
        "reasks": len(retried.reasks),
        "hints": _hints(settled, failed),
    }
    if retried.reasks:
        report["usage"] = _cost([answer.usage, *(reask.usage for reask in retried.reasks)])
    return report


def _hints(settled: Settled, failed: FailedTurn) -> list[HintRow]:
    """Pick the rows of the turn's record that explain what the client gets.

    Those are the rows of the first answer and of an accepted re-ask. Of any other re-ask, only an
    invented value is shown, and only if the last resort is about that call.
    """
    retried = failed.retried
    shown_attempts = (0, len(retried.reasks)) if retried.accepted else (0,)
    steps = [
        step
        for step in settled.steps
        if (step.attempt in shown_attempts and step.about != "doubt")
        or (step.rule is rules.INVENTED_VALUE and any(step.judged is c for c in retried.standing))
    ]
    if retried.accepted:
        named = {step.rule for step in steps}
        steps += [s for s in settled.steps if s.about == "doubt" and s.rule not in named]
    return client_hints(steps)


def _usage(failed: FailedTurn) -> Usage | None:
    """Return the usage to show the client, or None to leave the backend's as it is.

    Agents read usage as the size of their context. So it counts only what ends up there: the first
    prompt, the first completion for its text, and the accepted re-ask's completion for its calls.
    """
    answer, first, retried = failed.answer, failed.answer.usage, failed.retried
    if answer.was_stopped or answer.error:  # the backend then reports no usage
        is_due = failed.context.request.reports_usage and (answer.was_stopped or retried.accepted)
    else:
        is_due = retried.accepted and first != Usage()
    if not is_due:
        return None
    last = retried.reasks[-1].usage if retried.reasks else Usage()
    delivered = last.output if retried.accepted else None
    prompt = first.prompt or last.prompt or _estimated_prompt(failed.context)
    return Usage(prompt, (first.output or 0) + (delivered or 0))


def _estimated_prompt(context: TurnContext) -> int:
    """Estimate the prompt's tokens, for a turn in which the backend never reported them."""
    texts = [message.text for message in context.conversation]
    texts += [call.arguments for message in context.conversation for call in message.calls]
    texts += [str(tool.definition) for tool in context.allowed.tools.values()]
    return sum(map(len, texts)) // CHARS_PER_TOKEN + 1


def _cost(usages: Sequence[Usage]) -> dict[str, int]:
    prompt = sum(usage.prompt or 0 for usage in usages)
    output = sum(usage.output or 0 for usage in usages)
    return {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
