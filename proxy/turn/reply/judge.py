"""The verdict on one reply: its calls, wherever they are, and what is wrong with them."""

import re

from msgspec.structs import replace

from proxy.model import rules
from proxy.model.events import Finish
from proxy.model.reply import Answer, Reply
from proxy.model.verdict import Judged, Verdict
from proxy.turn.context import TurnContext
from proxy.turn.known.servers import is_parser_error
from proxy.turn.reply import raw_text, swallowed
from proxy.turn.reply.checks import check_all, refused
from proxy.turn.reply.repeats import without_repeats
from proxy.turn.reply.rule_errors import unless_it_raises
from proxy.turn.wording import names, refusal
from repair import Ending
from repair.internal import MAX_CALLS, RULES, Findings, Leak, Rule, ending_calls

# What a parser leaves as text when it has closed a call too early.
_REST_OF_A_CALL = re.compile(r"""\s*(?:,?\s*"[^"]*"\s*:[^{\[]*)?[}\]][\s}\]]*""")


def judge(context: TurnContext, answer: Answer, reply: Reply) -> Verdict:
    reply = _with_its_true_finish(context, answer, reply)
    ending = _ending(context, answer, reply)
    raw = raw_text.raw_text_of(context, answer, reply, ending)
    is_checked = raw is not None and bool(raw.found.leaks)
    is_suspect = not is_checked and context.server_of(answer).parser == "misreads"
    verdict = _as_parsed(context, reply, ending, _vouched(reply, ending) if is_suspect else ending)
    if raw is not None:
        verdict = raw_text.held_against(context, verdict, raw, ending)
    if answer.garbled or reply.finish is Finish.HALTED:
        verdict = replace(verdict, judged=tuple(_doubted(j, answer, reply) for j in verdict.judged))
    if is_suspect and reply.calls and _REST_OF_A_CALL.fullmatch(reply.text):
        last = _refusing(verdict.judged[-1], RULES["ambiguous"], "Its braces do not match.")
        verdict = replace(verdict, judged=(*verdict.judged[:-1], last))
    return _as_a_whole(context, answer, verdict)


def _with_its_true_finish(context: TurnContext, answer: Answer, reply: Reply) -> Reply:
    if is_parser_error(answer.error):
        return replace(reply, finish=None)
    if reply.finish is None and answer.complete and context.server_of(answer).parser == "misreads":
        return replace(reply, finish=Finish.HALTED)  # vLLM's Messages has no word for an abort
    return reply


def _ending(context: TurnContext, answer: Answer, reply: Reply) -> Ending:
    if reply.finish in (Finish.LENGTH, Finish.HALTED) or _is_at_the_limit(context, answer):
        return "length"
    return "stop" if reply.finish in (Finish.STOP, Finish.CALLS) else "unknown"


def _is_at_the_limit(context: TurnContext, answer: Answer) -> bool:
    """Some servers report a normal finish for a reply that ran into the token limit."""
    request = context.request
    if request.token_limit is None:
        return False
    if context.server_of(answer).limit_keys == "max_tokens" and not request.limit_is_max_tokens:
        return False
    return 0 < request.token_limit <= (answer.output_tokens or 0)


def _vouched(reply: Reply, ending: Ending) -> Ending:
    """A parser that misreads may end a call early, so the model's stop does not vouch for it."""
    are_functions = all(call.kind == "function" for call in reply.calls)
    return "unknown" if ending == "stop" and are_functions else ending


def _as_parsed(context: TurnContext, reply: Reply, ending: Ending, calls_ending: Ending) -> Verdict:
    """The structured calls, and those in the text or at the end of the reasoning."""
    found = _findings(context, reply, ending)
    leaks = found.leaks
    if context.rescues and reply.reasoning and not (reply.calls or leaks or reply.text.strip()):
        leaks = _calls_that_end(context, reply.reasoning)
    judged = (*check_all(context, reply.calls, calls_ending), *check_all(context, leaks, ending))
    unread = found.unread if found.unread and context.allows(rules.UNREAD_ATTEMPT) else ()
    verdict = Verdict(reply, found.prose, judged, ending == "length", reply.fixes, unread=unread)
    return without_repeats(context, verdict)


def _findings(context: TurnContext, reply: Reply, ending: Ending) -> Findings:
    scanner = reply.scanner
    if scanner is None or not (reply.released or reply.held):
        return Findings(reply.held)
    found = unless_it_raises(lambda: scanner.finish(ending, context.history))
    if found is None or any(_is_opaque(context, leak.name) for leak in found.leaks):
        return Findings(reply.held)
    return found


def _is_opaque(context: TurnContext, name: str) -> bool:
    return name in context.allowed.tools and context.allowed.tools[name].kind == "opaque"


def _calls_that_end(context: TurnContext, reasoning: str) -> tuple[Leak, ...]:
    toolset, posture = context.allowed.toolset, context.profile.posture
    return (
        unless_it_raises(lambda: ending_calls(reasoning, toolset, posture, context.history)) or ()
    )


def _doubted(judged: Judged, answer: Answer, reply: Reply) -> Judged:
    """Refuse a call for what happened to the reply, in words that say what that was."""
    if answer.garbled and "\ufffd" in judged.call.arguments:
        return _refusing(
            judged, rules.INVALID_UTF8, "It held bytes that are not text. Send it again."
        )
    if reply.finish is Finish.HALTED and judged.ending == "length":
        text = "The server ended the reply early, so it may be incomplete."
        return _refusing(judged, RULES["cut-off"], text)
    return judged


def _refusing(judged: Judged, rule: Rule, text: str) -> Judged:
    return replace(judged, outcome=refused(judged.call, rule, text).outcome, calls=())


def _as_a_whole(context: TurnContext, answer: Answer, verdict: Verdict) -> Verdict:
    if max(len(verdict.judged), len(verdict.calls)) > MAX_CALLS:
        problem = refusal(rules.TOO_MANY_CALLS, f"Make at most {MAX_CALLS} calls at once.")
        return replace(verdict, judged=(), problem=problem)
    if swallowed.was_swallowed(context, answer, verdict):
        text = (
            "Your tool call could not be read, so it did not run. Write it again as valid JSON, "
            f"with one of these exact names: {names(context.allowed.tools)}."
        )
        return replace(verdict, problem=refusal(rules.SWALLOWED, text))
    if swallowed.may_hide_a_call(context, answer, verdict):
        return replace(verdict, unread=tuple(context.allowed.tools))
    return verdict
