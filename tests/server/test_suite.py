"""The whole case suite: through the library, and through every protocol."""

import json
from functools import partial

import pytest

from repair import Clean, Toolset, Unrepairable
from tests.support import plain_client
from tests.support.backend import MODES
from tests.support.suite import SUITE, fault_in

USER = {"role": "user", "content": "Go."}
# A case with `request` fields is about the proxy's policy, which the library does not have.
STRUCTURED = [c for c in SUITE if len(c["reply"].get("calls") or ()) == 1 and "request" not in c]
NORMAL = ("stop", "tool_calls", None)


@pytest.mark.parametrize("case", STRUCTURED, ids=lambda case: case["id"][:110])
def test_library(case):
    (call,), tools = case["reply"]["calls"], Toolset(case["tools"])
    ending, said = (
        "stop" if case["reply"]["finish"] in NORMAL else "length",
        case["reply"].get("content") or "",
    )
    outcome = tools.repair(call["name"], call["arguments"], ending=ending)
    if isinstance(outcome, Unrepairable):
        assert not fault_in(case, outcome.coaching, [])
        return
    assert not fault_in(case, said, [(c.name, json.loads(c.arguments)) for c in outcome.calls])
    assert isinstance(outcome, Clean) == (case["expect"]["outcome"] == "clean")
    if isinstance(outcome, Clean):
        assert outcome.calls[0].arguments == call["arguments"]
    for each in outcome.calls:
        assert tools.repair(each.name, each.arguments) == Clean((each,))


def in_protocol(protocol, history):
    """Chat Completions messages (words, calls or tools' results), as `protocol` writes them."""
    for message in history:
        is_words = message["role"] != "tool" and "tool_calls" not in message
        if is_words or protocol == "chat" or (protocol == "ollama" and message["role"] == "tool"):
            yield message
        elif message["role"] == "tool":
            yield result_in(protocol, message["tool_call_id"], message["content"])
        else:
            (call,) = message["tool_calls"]
            yield call_in(protocol, call["id"], **call["function"])


def call_in(protocol, id, name, arguments):
    if protocol == "responses":
        return {"type": "function_call", "call_id": id, "name": name, "arguments": arguments}
    if protocol == "messages":
        block = {"type": "tool_use", "id": id, "name": name, "input": json.loads(arguments)}
        return {"role": "assistant", "content": [block]}
    function = {"name": name, "arguments": json.loads(arguments)}
    return {"role": "assistant", "tool_calls": [{"function": function}]}


def result_in(protocol, id, text):
    if protocol == "responses":
        return {"type": "function_call_output", "call_id": id, "output": text}
    block = {"type": "tool_result", "tool_use_id": id, "content": text}
    return {"role": "user", "content": [block]}


def can_carry(mode, case):
    protocol, reply = mode[0], case["reply"]
    if "deltas" in reply:
        return mode == ("chat", True)
    if reply["finish"] not in (*NORMAL, "length"):
        return protocol == "chat"
    if protocol == "ollama":  # it has no tool_choice
        return "request" not in case
    return protocol != "messages" or "parallel_tool_calls" not in case.get("request", {})


async def test_every_protocol_gives_the_same_verdicts(start, backend, mode):
    """A case runs in every mode that can carry it, and in one of those with the real SDK."""
    rig = await start("defaults: {retries: 1}")
    faults = []
    for number, case in enumerate(SUITE):
        modes = [each for each in MODES if can_carry(each, case)]
        if mode not in modes:
            continue
        backend.will(case["reply"], case.get("reask", case["reply"]))
        history = [USER, *in_protocol(mode[0], case.get("history", ()))]
        takes_the_sdk = mode == modes[number % len(modes)]
        ask = rig.ask if takes_the_sdk else partial(plain_client.ask, rig.http)
        got = await ask(mode, case["tools"], history=history, **case.get("request", {}))
        finish = "tool_calls" if got.all_calls else "stop"
        assert got.finish == (
            finish if case["reply"]["finish"] in NORMAL else case["reply"]["finish"]
        )
        faults.append(fault_in(case, got.text, got.calls))
    assert set(faults) == {None}
