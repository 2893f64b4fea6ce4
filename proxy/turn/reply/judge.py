"""The verdict on one reply: gather its readings, choose one, and check its calls."""

import json
import re
from itertools import count

from msgspec.structs import replace

from proxy.model import Json, rules
from proxy.model.calls import DeclaredTool, ToolCall, new_id, takes_no_arguments
from proxy.model.events import Finish
from proxy.model.reply import Answer, Reply
from proxy.model.verdict import Judged, Verdict
from proxy.turn import wording
from proxy.turn.context import TurnContext, unless_it_raises
from proxy.turn.known.clients import is_named_as_a_tool
from proxy.turn.reply.choose import choose
from proxy.turn.reply.pairing import Candidate, without_repeats
from proxy.turn.reply.readings import readings_of
from proxy.turn.wording import refusal
from repair import Call, Clean, Ending, Hint, Outcome, Repaired, Toolset, Unrepairable
from repair.internal import MAX_CALLS, RULES, Rule

_KIMIS_FORM = re.compile(r"(.+:)\d+")  # functions.read:3, which its template shows to the model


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


def check(context: TurnContext, candidate: Candidate, answer: Answer, reply: Reply) -> Judged:
    call, leak, ending = candidate.call, candidate.leak, candidate.ending
    markup = leak.text if leak else ""
    if fault := candidate.fault or _fault_of_the_reply(candidate, answer, reply):
        return replace(refused(call, *fault), markup=markup, ending=ending)
    if leak is None:
        return check_call(context, call, ending)
    outcome = _outcome(context, leak.name, leak.arguments, ending)
    return replace(_judged(context, call, outcome, ending), markup=markup)


def check_call(context: TurnContext, call: ToolCall, ending: Ending) -> Judged:
    tool = context.allowed.tools.get(call.full_name)
    if call.kind != "function" or (tool and tool.kind == "opaque"):
        return _unchecked(call, ending)
    if call.sent_as_object and not context.allows(RULES["object-arguments"]):
        return refused(call, RULES["rule-disabled"], "The arguments must be a JSON string.")
    arguments = call.arguments
    if ending == "unknown" and (call.is_unwritten or not arguments):
        # Empty arguments are whole only for a tool that takes none.
        arguments, ending = (arguments, "stop") if takes_no_arguments(tool) else ("", ending)
    if tool and tool.kind == "custom" and ending == "stop":
        arguments = _with_free_text_as_input(arguments)
    return _judged(context, call, _outcome(context, call.full_name, arguments, ending), ending)


def check_nothing(call: ToolCall) -> Judged:
    return Judged(call, _as_sent(call.full_name, call.arguments), (call,))


def _fault_of_the_reply(call: Candidate, answer: Answer, reply: Reply) -> tuple[Rule, str] | None:
    if answer.garbled and "\ufffd" in call.call.arguments:
        return rules.INVALID_UTF8, "It held bytes that are not text. Send it again."
    if reply.finish is Finish.HALTED and call.ending == "length":
        return RULES["cut-off"], "The server ended the reply early, so it may be incomplete."
    return None


def refused(call: ToolCall, rule: Rule, text: str) -> Judged:
    return Judged(call, refusal(rule, text, call.name))


def _unchecked(call: ToolCall, ending: Ending) -> Judged:
    """Free text has no form that would show a cut, so only the finish reason can vouch for it."""
    if ending != "stop":
        return refused(call, RULES["cut-off"], "It may be incomplete.")
    return check_nothing(call)


def _with_free_text_as_input(arguments: str) -> str:
    """A model may give a custom tool its text with no object around it, in quotes or not."""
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
            return refused(call, RULES["rule-disabled"], "Call the tool as it is declared.")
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
    if tool.kind == "custom":
        return rules.CUSTOM_CALL
    return rules.TOOL_NAMESPACE if call.namespace != tool.namespace else None


def _addressed(arguments: str, tool: DeclaredTool) -> ToolCall:
    if tool.kind == "custom":
        (arguments,) = json.loads(arguments).values()
    return ToolCall("", tool.name, arguments, tool.kind, tool.namespace)


def _as_sent(name: str, arguments: str) -> Clean:
    return Clean((Call(name, arguments),))


def with_unused_ids(context: TurnContext, verdict: Verdict) -> Verdict:
    ids = {call.id for call in verdict.calls if call.id}
    # A stored response must keep its ids, and looking at the bytes spares nearly every parse.
    if context.request.stored or not any(_quoted(each) in context.body for each in ids):
        return verdict
    used = {call.id for message in context.conversation for call in message.calls}
    if used.isdisjoint(ids) or not context.allows(rules.REUSED_ID):
        return verdict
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


def _quoted(call_id: str) -> bytes:
    return f'"{call_id}"'.encode("utf-8", "replace")
