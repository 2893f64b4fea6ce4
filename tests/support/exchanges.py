"""What a test asks and what it gets, in the same form for every protocol and client.

The readers take an SDK's objects, or any others with the same attributes.
"""

import json
from dataclasses import dataclass

from tests.support.backend import PROMPT


@dataclass
class Got:
    text: str
    all_calls: list
    finish: str
    tokens: int | None
    prompt_tokens: int | None
    raw: object

    @property
    def calls(self):
        """Those that a client would run, so not the one that carries the coaching."""
        return [call for call in self.all_calls if call[0] != "toolmend_error"]


def conversation(protocol, tools, history=None):
    """The fields that hold the history and the tools, which are given as chat writes them."""
    history = [{"role": "user", "content": PROMPT}] if history is None else history
    if protocol == "responses":
        flat = [{"type": "function", **tool["function"]} for tool in tools]
        return {"input": history, "tools": flat}
    if protocol == "messages":
        functions = [dict(tool["function"]) for tool in tools]
        tools = [{"input_schema": each.pop("parameters", {}), **each} for each in functions]
    return {"messages": history, "tools": tools}


def options(protocol, stream, given):
    """The other fields: those that were given, and those that the protocol needs."""
    if protocol == "chat" and stream:
        return {"stream_options": {"include_usage": True}} | given
    if protocol != "messages":
        return given
    if isinstance(choice := given.get("tool_choice"), str):
        given = given | {"tool_choice": {"type": {"required": "any"}.get(choice, choice)}}
    return {"max_tokens": 999} | given


def from_chat(reply):
    message = reply.choices[0].message
    calls = message.tool_calls or []
    assert len({call.id for call in calls} - {None, ""}) == len(calls)
    assert message.role == "assistant"
    pairs = [(call.function.name, json.loads(call.function.arguments)) for call in calls]
    tokens = _counts(reply.usage, "completion_tokens", "prompt_tokens")
    return Got(message.content or "", pairs, reply.choices[0].finish_reason, *tokens, reply)


def from_messages(reply):
    text = "".join(block.text for block in reply.content if block.type == "text")
    calls = [(block.name, block.input) for block in reply.content if block.type == "tool_use"]
    finish = {"end_turn": "stop", "tool_use": "tool_calls", "max_tokens": "length"}
    tokens = _counts(reply.usage, "output_tokens", "input_tokens")
    return Got(text, calls, finish.get(reply.stop_reason, reply.stop_reason), *tokens, reply)


def from_responses(reply):
    parts = [part for item in reply.output if item.type == "message" for part in item.content]
    text = "".join(part.text for part in parts if part.type == "output_text")
    calls = [(i.name, json.loads(i.arguments)) for i in reply.output if i.type == "function_call"]
    finish = {"incomplete": "length", "completed": "tool_calls" if calls else "stop"}
    tokens = _counts(reply.usage, "output_tokens", "input_tokens")
    return Got(text, calls, finish.get(reply.status, reply.status), *tokens, reply)


def from_responses_events(events):
    _check_copies(events, events[-1].response)
    return from_responses(events[-1].response)


def from_ollama(lines):
    assert [line.done for line in lines] == [False] * (len(lines) - 1) + [True]
    functions = [call.function for line in lines for call in line.message.tool_calls or ()]
    calls = [(function.name, function.arguments) for function in functions]
    finish = "tool_calls" if calls and lines[-1].done_reason == "stop" else lines[-1].done_reason
    text = "".join(line.message.content or "" for line in lines)
    return Got(text, calls, finish, *_counts(lines[-1], "eval_count", "prompt_eval_count"), lines)


def _counts(usage, *names):
    return [getattr(usage, name, None) for name in names]


def _check_copies(events, final):
    """Numbers are dense, and every copy of a call's arguments or a message's text agrees."""
    assert [event.sequence_number for event in events] == list(range(len(events)))
    added = [event.output_index for event in events if event.type == "response.output_item.added"]
    assert added == list(range(len(final.output)))
    for index, item in enumerate(final.output):
        own = [event for event in events if getattr(event, "output_index", None) == index]
        inside = [event for event in own if not event.type.startswith("response.output_item.")]
        assert {event.item_id for event in inside} <= {item.id}
        joined = "".join(event.delta for event in own if event.type.endswith(".delta"))
        if item.type == "function_call":
            assert joined == own[-2].arguments == own[-1].item.arguments == item.arguments
        elif item.type == "message":
            assert joined == own[-3].text == own[-2].part.text == own[-1].item.content[0].text
            assert joined == item.content[0].text
