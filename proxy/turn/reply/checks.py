"""The judgement on one call: the cascade's outcome, and what the client would get for it."""

import json
from collections.abc import Sequence

from msgspec.structs import replace

import repair
from proxy.model import rules
from proxy.model.calls import Call, Tool
from proxy.model.verdict import Judged
from proxy.turn.context import Terms
from proxy.turn.known.clients import is_named_as_a_tool
from proxy.turn.reply.rule_errors import contained
from proxy.turn.wording import refusal
from repair import Clean, Ending, Hint, Outcome, Repaired, Toolset, Unrepairable
from repair.internal import MAX_CALLS, RULES, Json, Leak, Rule

_DECLARING_KEYS = ("properties", "additionalProperties", "$ref", "allOf", "anyOf", "oneOf")


def check_all(terms: Terms, calls: Sequence[Call | Leak], stopping: Ending) -> list[Judged]:
    """A cut hits the last call. Of an earlier one it only means that nobody vouches for its end."""
    judged = []
    for number, call in enumerate(calls[: MAX_CALLS + 1], 1):  # one more is enough to refuse
        its = stopping if stopping == "stop" or number == len(calls) else "unknown"
        if isinstance(call, Call):
            judged.append(check_call(terms, call, its))
        else:
            judged.append(_check_leak(terms, call, its))
    return judged


def check_call(terms: Terms, call: Call, stopping: Ending) -> Judged:
    tool = terms.offer.tools.get(call.full_name)
    if call.kind != "function" or (tool and tool.kind == "opaque"):
        return _unchecked(call, stopping)
    if call.sent_as_object and not terms.allows(RULES["object-arguments"]):
        return refused(call, RULES["rule-disabled"], "The arguments must be a JSON string.")
    arguments = call.arguments
    if stopping == "unknown" and (call.is_unwritten or not arguments):
        # Empty arguments are whole only for a tool that takes none.
        arguments, stopping = (arguments, "stop") if _takes_none(tool) else ("", stopping)
    if tool and tool.kind == "custom" and stopping == "stop":
        arguments = _with_free_text_as_input(arguments)
    return _judged(terms, call, _outcome(terms, call.full_name, arguments, stopping), stopping)


def _check_leak(terms: Terms, leak: Leak, stopping: Ending) -> Judged:
    outcome = _outcome(terms, leak.name, leak.arguments, stopping)
    judged = _judged(terms, Call("", leak.name, leak.arguments_text), outcome, stopping)
    return replace(judged, markup=leak.text)


def refused(call: Call, rule: Rule, text: str) -> Judged:
    return Judged(call, refusal(rule, text, call.name))


def _unchecked(call: Call, stopping: Ending) -> Judged:
    """Free text has no form that would show a cut, so only the finish reason can vouch for it."""
    if stopping != "stop":
        return refused(call, RULES["cut-off"], "It may be incomplete.")
    return Judged(call, _as_sent(call.full_name, call.arguments), (call,))


def _takes_none(tool: Tool | None) -> bool:
    if tool is None or tool.kind != "function":
        return False
    schema = tool.definition.get("parameters")
    return not isinstance(schema, dict) or not any(map(schema.get, _DECLARING_KEYS))


def _with_free_text_as_input(arguments: str) -> str:
    """A model may give a custom tool its text with no object around it, in quotes or not."""
    start = arguments.lstrip()[:1]
    if start == '"':
        return f'{{"input": {arguments}}}'
    return arguments if start in ("", "{", "[", "'", "`") else json.dumps({"input": arguments})


def _outcome(terms: Terms, name: str, arguments: Json, stopping: Ending) -> Outcome:
    toolset, posture = terms.offer.toolset, terms.profile.posture
    if name not in terms.offer.tools:
        if terms.client.former_names.get(name) in terms.offer.tools:
            name = terms.client.former_names[name]
        elif _is_deferred(terms, name):
            toolset = Toolset([{"name": name}])
    outcome = contained(lambda: toolset.repair(name, arguments, posture=posture, ending=stopping))
    if outcome is not None:
        return outcome
    may_pass = isinstance(arguments, str) and stopping != "length"
    if may_pass and contained(lambda: toolset.is_valid(name, arguments)):
        return _as_sent(name, arguments)
    return refusal(rules.INTERNAL_ERROR, "It could not be checked.", name)


def _is_deferred(terms: Terms, name: str) -> bool:
    """Whether the client runs this tool although it has not declared it."""
    return terms.client.tool_source == "prompt" and is_named_as_a_tool(name, terms.conversation)


def _judged(terms: Terms, call: Call, outcome: Outcome, stopping: Ending) -> Judged:
    if isinstance(outcome, Unrepairable):
        return Judged(call, outcome, stopping=stopping)
    name = outcome.calls[0].name
    tool = terms.offer.tools.get(name) or Tool(name)
    if change := _change_of_form(terms, call, tool):
        if not terms.allows(change):
            return refused(call, RULES["rule-disabled"], "Call the tool as it is declared.")
        hints = outcome.hints if isinstance(outcome, Repaired) else ()
        outcome = Repaired(outcome.calls, (*hints, Hint(change.id, "$", change.detail)))
    if isinstance(outcome, Clean):
        return Judged(call, outcome, (call,), stopping=stopping)
    first, *others = (_addressed(each.arguments, tool) for each in outcome.calls)
    first = replace(first, id=call.id, source=call.source)
    return Judged(call, outcome, (first, *others), stopping=stopping)


def _change_of_form(terms: Terms, call: Call, tool: Tool) -> Rule | None:
    if terms.client.former_names.get(call.name) == tool.name:
        return rules.FORMER_NAME
    if tool.kind == "custom":
        return rules.CUSTOM_CALL
    return rules.TOOL_NAMESPACE if call.namespace != tool.namespace else None


def _addressed(arguments: str, tool: Tool) -> Call:
    if tool.kind == "custom":
        (arguments,) = json.loads(arguments).values()
    return Call("", tool.name, arguments, tool.kind, tool.namespace)


def _as_sent(name: str, arguments: str) -> Clean:
    return Clean((repair.Call(name, arguments),))
