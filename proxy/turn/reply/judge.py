"""The verdict on one reply: each chosen call is checked against its tool, and repaired if it can
be."""

import json
import re
from itertools import count

from msgspec.structs import replace

from proxy.model import Json, rules
from proxy.model.calls import DeclaredTool, ToolCall, new_id
from proxy.model.reply import Answer, Reply
from proxy.model.verdict import Judged, Verdict
from proxy.turn import wording
from proxy.turn.context import TurnContext, unless_it_raises
from proxy.turn.known.clients import is_named_as_a_tool
from proxy.turn.reply.choose import choose
from proxy.turn.reply.pairing import Candidate, without_repeats
from proxy.turn.wording import refusal
from repair import Call, Clean, Ending, Hint, Outcome, Repaired, Toolset, Unrepairable
from repair.internal import MAX_CALLS, RULES, Rule

_KIMIS_FORM = re.compile(r"(.+:)\d+")  # functions.read:3, which its template shows to the model


def judge(context: TurnContext, answer: Answer, reply: Reply) -> Verdict:
    choice = choose(context, answer, reply)
    checked = [_check(context, each) for each in choice.calls]
    judged, repeats = without_repeats(context, checked)
    problem = choice.problem
    if (
        sum(len(each.calls) or 1 for each in judged) > MAX_CALLS
    ):  # objects that were glued together are several calls
        judged, problem = (), wording.TOO_MANY_CALLS
    changes = (*reply.fixes, *choice.rules, *repeats)
    reply = reply if choice.finish is reply.finish else replace(reply, finish=choice.finish)
    verdict = Verdict(
        reply, choice.prose, judged, choice.is_cut, changes, problem, choice.doubt, choice.stall
    )
    return with_unused_ids(context, verdict)


def trusted(reply: Reply) -> Verdict:
    """The verdict on a reply that another toolmend has settled. Its calls are not checked again."""
    return Verdict(reply, reply.held, tuple(map(_unchecked, reply.calls)))


def _check(context: TurnContext, candidate: Candidate) -> Judged:
    call, leak, ending = candidate.call, candidate.leak, candidate.ending
    markup = leak.text if leak else ""
    if candidate.fault:
        return replace(_refused(call, *candidate.fault), markup=markup, ending=ending)
    if leak is None:
        return check_call(context, candidate)
    outcome = _outcome(context, leak.name, leak.arguments, ending)
    return replace(_judged(context, call, outcome, ending), markup=markup)


def check_call(context: TurnContext, candidate: Candidate) -> Judged:
    """Run a call that the server parsed through the cascade."""
    call, ending = candidate.call, candidate.ending
    tool = context.allowed.tools.get(call.full_name)
    if call.kind != "function" or (tool and tool.kind == "opaque"):
        return _unchecked(call)
    if call.sent_as_object and not context.allows(RULES["object-arguments"]):
        return _refused(call, RULES["rule-disabled"], "The arguments must be a JSON string.")
    arguments = call.arguments if candidate.has_begun else ""
    if tool and tool.kind == "custom" and ending == "stop":
        arguments = _with_free_text_as_input(arguments)
    return _judged(context, call, _outcome(context, call.full_name, arguments, ending), ending)


def _unchecked(call: ToolCall) -> Judged:
    return Judged(call, _as_sent(call.full_name, call.arguments), (call,))


def _refused(call: ToolCall, rule: Rule, text: str) -> Judged:
    return Judged(call, refusal(rule, text, call.name))


def _with_free_text_as_input(arguments: str) -> str:
    """A custom tool's arguments as an object, where the model gave its bare text, quoted or not."""
    start = arguments.lstrip()[:1]
    if start == '"':
        return f'{{"input": {arguments}}}'
    return arguments if start in ("", "{", "[", "'", "`") else json.dumps({"input": arguments})


def _outcome(context: TurnContext, name: str, arguments: Json, ending: Ending) -> Outcome:
    toolset, posture = context.allowed.toolset, context.profile.posture
    if name not in context.allowed.tools:
        if context.client.former_names.get(name) in context.allowed.tools:
            name = context.client.former_names[name]
        elif _is_deferred(context, name):
            toolset = Toolset([{"name": name}])
    outcome = unless_it_raises(
        lambda: toolset.repair(name, arguments, posture=posture, ending=ending, seen=context.seen())
    )
    if outcome is not None:
        return outcome
    may_pass = isinstance(arguments, str) and ending != "length"
    if may_pass and unless_it_raises(lambda: toolset.is_valid(name, arguments)):
        return _as_sent(name, arguments)
    return refusal(rules.INTERNAL_ERROR, "It could not be checked.", name)


def _is_deferred(context: TurnContext, name: str) -> bool:
    """Whether the client runs this tool although it has not declared it."""
    return context.client.tool_source == "prompt" and is_named_as_a_tool(name, context.conversation)


def _judged(context: TurnContext, call: ToolCall, outcome: Outcome, ending: Ending) -> Judged:
    if isinstance(outcome, Unrepairable):
        return Judged(call, outcome, ending=ending)
    name = outcome.calls[0].name
    tool = context.allowed.tools.get(name) or DeclaredTool(name)
    if change := _change_of_form(context, call, tool):
        if not context.allows(change):
            return _refused(call, RULES["rule-disabled"], "Call the tool as it is declared.")
        hints = outcome.hints if isinstance(outcome, Repaired) else ()
        outcome = Repaired(outcome.calls, (*hints, Hint(change.id, "$", change.detail)))
    if isinstance(outcome, Clean):
        return Judged(call, outcome, (call,), ending=ending)
    first, *others = (_addressed(each.arguments, tool) for each in outcome.calls)
    first = replace(first, id=call.id, source=call.source)
    return Judged(call, outcome, (first, *others), ending=ending)


def _change_of_form(context: TurnContext, call: ToolCall, tool: DeclaredTool) -> Rule | None:
    if context.client.former_names.get(call.name) == tool.name:
        return rules.FORMER_NAME
    if tool.kind == "custom":  # a translation has offered it as a function, so that is no fault
        return None if context.request.is_translated else rules.CUSTOM_CALL
    return rules.TOOL_NAMESPACE if call.namespace != tool.namespace else None


def _addressed(arguments: str, tool: DeclaredTool) -> ToolCall:
    if tool.kind == "custom":
        (arguments,) = json.loads(arguments).values()
    return ToolCall("", tool.name, arguments, tool.kind, tool.namespace)


def _as_sent(name: str, arguments: str) -> Clean:
    return Clean((Call(name, arguments),))


def with_unused_ids(context: TurnContext, verdict: Verdict) -> Verdict:
    """Give a new id to each call whose id the history holds. Some servers count from zero."""
    ids, earlier = {call.id for call in verdict.calls if call.id}, context.request.call_ids
    # A stored response must keep its ids, or the client's results would not match the server's
    # copy.
    if context.request.stored or not any(each in earlier for each in ids):
        return verdict
    if not context.allows(rules.REUSED_ID):
        return verdict
    used = {each for each in earlier if isinstance(each, str)}
    numbers = count(len(used))

    def renamed(call: ToolCall) -> ToolCall:
        if call.id not in used:
            return call
        form = _KIMIS_FORM.fullmatch(call.id)
        offers = (f"{form[1]}{number}" if form else new_id() for number in numbers)
        return replace(call, id=next(each for each in offers if each not in used | ids))

    def with_new_ids(judged: Judged) -> Judged:
        return replace(judged, calls=tuple(map(renamed, judged.calls)))

    judged = tuple(map(with_new_ids, verdict.judged))
    return replace(verdict, judged=judged, rules=(*verdict.rules, rules.REUSED_ID))
