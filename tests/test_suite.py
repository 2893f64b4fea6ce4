"""The whole case suite: through the library, and through every protocol with its real SDK."""

import json

import pytest

from repair import Clean, Toolset, Unrepairable
from repair.dialects.rescue import Gate, rescue
from tests.suite import SUITE, fault_in

STRUCTURED = [case for case in SUITE if case["reply"].get("calls")]
TEXTS = [case for case in SUITE if case["reply"].get("content")]


@pytest.mark.parametrize("case", STRUCTURED, ids=lambda case: case["id"][:110])
def test_library(case):
    (call,), tools = case["reply"]["calls"], Toolset(case["tools"])
    ending = "length" if case["reply"]["finish"] == "length" else "stop"
    outcome = tools.repair(call["name"], call["arguments"], ending=ending)
    if isinstance(outcome, Unrepairable):
        assert not fault_in(case, outcome.coaching, [])
        return
    assert not fault_in(case, "", [(c.name, json.loads(c.arguments)) for c in outcome.calls])
    assert isinstance(outcome, Clean) == (case["expect"]["outcome"] == "clean")
    if isinstance(outcome, Clean):
        assert outcome.calls[0].arguments == call["arguments"]
    for each in outcome.calls:
        assert tools.repair(each.name, each.arguments) == Clean((each,))


async def test_every_protocol_gives_the_same_verdicts(start, backend, mode):
    rig = await start("defaults: {retries: 1}")
    faults = []
    for case in SUITE:
        if "deltas" in case["reply"] and mode != ("chat", True):
            continue
        if "request" in case and mode[0] == "ollama":  # it has no tool_choice
            continue
        backend.will(case["reply"])
        got = await rig.ask(mode, case["tools"], **case.get("request", {}))
        finish = "tool_calls" if got.calls else "stop"
        assert got.finish == ("length" if case["reply"]["finish"] == "length" else finish)
        faults.append(fault_in(case, got.text, got.calls))
    assert set(faults) == {None}


@pytest.mark.parametrize("size", [1, 2, 3, 7, 1000])
def test_the_gate_never_lets_part_of_a_call_through(size):
    for case in TEXTS:
        text, tools = case["reply"]["content"], Toolset(case["tools"]).by_name
        gate = Gate(tools)
        passed = "".join(gate.feed(text[at : at + size]) for at in range(0, len(text), size))
        found = rescue(text, tools, "stop")
        assert passed + found.prose(text, len(passed)) == found.prose(text), case["id"]
