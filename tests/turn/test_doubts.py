"""Replies with no fault that we can show, and what their one re-ask may bring."""

import asyncio
import json

import pytest

from proxy.server import forwarder
from tests.support import wire
from tests.support.backend import SEVEN, TIMER, calls, fails, says, streams
from tests.support.traffic import BAD, BEEP, GOOD

UNREAD = "@@use set_timer | minutes=7 @@"
THOUGHT = says(None, reasoning="The tea needs seven minutes, I believe.")
WRITTEN = '<tool_call>{"name": "set_timer", "arguments": {"minutes": 7}}</tool_call>'
BEEPS = ("beep", {})


def making(*names, **reply):
    made = [{"name": n, "arguments": '{"minutes": 7}' if n == "set_timer" else "{}"} for n in names]
    return {"calls": made, "finish": "tool_calls", **reply}


def rules_of(got):
    return [hint["rule"] for hint in got.raw.toolmend["hints"]]


@pytest.mark.parametrize(
    ("first", "again", "delivered", "requests"),
    [
        (says(UNREAD), GOOD, SEVEN, 2),
        (says(UNREAD), making("beep"), [], 2),
        (says(UNREAD), making("set_timer", "beep"), [], 2),
        (says(UNREAD), says("It was an example."), [], 2),
        (says(UNREAD), GOOD | {"content": "@@use beep | times=2 @@"}, [], 2),
        (says(UNREAD), BAD, SEVEN, 3),
        (says(UNREAD), calls('{"times": "x"}', name="beep"), [], 2),
        (making("beep", content=UNREAD), making("beep", "set_timer"), [BEEPS, *SEVEN], 2),
        (making("beep", content=UNREAD), making("beep", "beep"), [BEEPS], 2),
    ],
)
async def test_unreadable_text_may_bring_only_its_own_call(
    rig, backend, first, again, delivered, requests
):
    backend.will(first, again, GOOD)
    got = await rig.ask(tools=[TIMER, BEEP])
    assert (got.text, got.calls, len(backend.seen)) == (UNREAD, delivered, requests)


@pytest.mark.parametrize(("again", "text", "made"), [(GOOD, "", SEVEN), (says("Set."), "Set.", [])])
async def test_reasoning_alone_is_asked_to_go_on(rig, backend, mode, again, text, made):
    backend.will(THOUGHT, again)
    got = await rig.ask(mode)
    assert (got.text, got.calls, got.tokens) == (text, made, 20)
    assert THOUGHT["reasoning"] in backend.seen[1].body.decode()


@pytest.mark.parametrize(
    "again", [THOUGHT, says("It nee", finish="length"), says("[toolmend] Go on"), fails(500, {})]
)
async def test_failing_that_the_reasoning_goes_out_as_it_came(rig, backend, again):
    backend.will(THOUGHT, again, GOOD)
    async with rig.post() as response:
        assert (await response.text(), len(backend.seen)) == (wire.chat(THOUGHT, {}), 2)


async def test_a_faulty_call_after_reasoning_alone_is_coached(rig, backend):
    backend.will(THOUGHT, BAD, GOOD)
    got = await rig.ask()
    assert (got.calls, rules_of(got)) == (SEVEN, ["nothing-said"])
    assert '"minutes" is missing' in backend.seen[2].json["messages"][0]["content"]


@pytest.fixture
async def peeking(start):
    return await start("defaults: {peek: always}")


QUOTED = GOOD | {"content": "Like so:\n```\n", "raw": f"Like so:\n```\n{WRITTEN}\n```"}


@pytest.mark.parametrize(
    ("again", "text", "made"),
    [
        (GOOD | {"raw": WRITTEN}, "", SEVEN),
        (says("That is the form."), "\n\nThat is the form.", []),
        (QUOTED, "", []),
        (calls('{"minutes": 7}', '{"minutes": 7}', raw=f"{QUOTED['raw']}\n{WRITTEN}"), "", SEVEN),
    ],
)
async def test_a_quoted_call_runs_only_if_it_is_then_made(
    peeking, backend, chat_mode, again, text, made
):
    backend.will(QUOTED, again, GOOD)
    got = await peeking.ask(chat_mode)
    assert (got.text, got.calls, len(backend.seen)) == (QUOTED["content"] + text, made, 2)
    assert "?" not in backend.seen[1].json["messages"][0]["content"]


@pytest.mark.parametrize("again", [says("Never mind."), GOOD | {"raw": WRITTEN}])
async def test_the_calls_beside_a_quoted_one_stay(peeking, backend, again):
    raw = QUOTED["raw"] + "\n" + "<function=beep></function>\n" * 2
    backend.will(making("set_timer", "beep", "beep", raw=raw), again)
    assert (await peeking.ask(tools=[TIMER, BEEP])).calls[:2] == [BEEPS, BEEPS]


async def test_an_echo_that_comes_again_leaves_a_word_of_why(peeking, backend):
    backend.will(GOOD | {"raw": WRITTEN})
    got = await peeking.ask(history=[{"role": "tool", "tool_call_id": "a", "content": WRITTEN}])
    assert (got.calls, got.finish, rules_of(got)) == ([], "stop", ["quoted-call"])
    assert got.text.startswith('[toolmend] The call to "set_timer" did not run.')


async def test_a_restored_call_keeps_the_servers_id(peeking, backend):
    backend.will(GOOD | {"raw": WRITTEN.replace("7}", '7, "label": "tea"}')})
    got = await peeking.ask()
    assert got.calls == [("set_timer", {"minutes": 7, "label": "tea"})]
    assert got.raw.choices[0].message.tool_calls[0].id == "call_0"


async def test_raw_text_that_does_not_come_holds_no_reply(start, backend, monkeypatch):
    monkeypatch.setattr(forwarder, "_DETOKENIZE_SECONDS", 0.01)
    document = json.loads(wire.chat(GOOD | {"tokens": 2}, {}))
    document["choices"][0]["token_ids"] = [1, 2]
    backend.is_a("vllm")
    backend.own["/detokenize"] = lambda _: asyncio.Event().wait()
    backend.will(fails(200, document))
    assert (await (await start()).ask()).calls == SEVEN
    assert "/detokenize" in backend.asked


@pytest.mark.parametrize(
    ("finishes", "delivered"),
    [
        (["model_length"], []),
        (["MAX_TOKENS"], []),
        (["truncated"], []),
        (["repetition"], []),
        (["length", "tool_calls"], []),
        (["eos"], SEVEN),
        (["tool_calls", "stop"], SEVEN),
    ],
)
async def test_a_finish_that_names_a_cut_is_one(start, backend, finishes, delivered):
    *events, _, done = wire.chat(GOOD, {"stream": True})
    backend.will(streams(*events, *(wire.chunk({}, each) for each in finishes), done))
    rig = await start("defaults: {retries: 0}")
    assert (await rig.ask(("chat", True))).calls == delivered


async def test_a_tag_that_the_user_wrote_too_stays_in_a_valid_call(rig, backend, mode):
    backend.will(calls('{"minutes": 7, "label": "tea</parameter>"}'))
    for prompt, label in (("Label it tea</parameter>", "tea</parameter>"), ("Go.", "tea")):
        got = await rig.ask(mode, history=[{"role": "user", "content": prompt}])
        assert got.calls == [("set_timer", {"minutes": 7, "label": label})]


async def test_a_call_of_its_own_that_a_result_repeats_is_no_echo(peeking, backend):
    made = {"id": "a", "function": {"name": "set_timer", "arguments": '{"minutes": 7}'}}
    result = {"role": "tool", "tool_call_id": "a", "content": WRITTEN}
    backend.will(GOOD | {"raw": WRITTEN})
    got = await peeking.ask(history=[{"role": "assistant", "tool_calls": [made]}, result])
    assert (got.calls, len(backend.seen)) == (SEVEN, 1)
