"""The allowlist, tool_choice and a halted reply: what holds whatever the give-up mode."""

import json

import pytest

from repair import Toolset, Unrepairable
from tests.support import wire
from tests.support.backend import SEVEN, TIMER, calls, fails, says, streams
from tests.support.clients import ERRORS
from tests.support.suite import tool

BASH, GOOD = tool("bash"), '{"minutes": 7}'
BOTH = {
    "calls": [{"name": "bash", "arguments": "{}"}, {"name": "set_timer", "arguments": GOOD}],
    "finish": "tool_calls",
}
FORCED = {
    "chat": {"type": "function", "function": {"name": "set_timer"}},
    "responses": {"type": "function", "name": "set_timer"},
    "messages": {"type": "tool", "name": "set_timer"},
}
GIVE_UPS = ["message", "pass", "tool"]


def real(got):
    return [call for call in got.calls if call[0] != "toolmend_error"]


@pytest.mark.parametrize("give_up", GIVE_UPS)
async def test_no_mode_delivers_a_tool_outside_the_allowlist(start, backend, mode, give_up):
    rig = await start(f"defaults: {{tools: [set_timer], on_failure: {give_up}, retries: 0}}")
    for offered in ([BASH, TIMER], [TIMER]):
        backend.will(BOTH)
        got = await rig.ask(mode, offered)
        assert (real(got), '"bash" did not run' in got.text) == (SEVEN, True)


@pytest.mark.parametrize("odd", [1, None, {"type": "function"}, {"function": {"name": 5}}, []])
async def test_a_malformed_tool_does_not_switch_the_allowlist_off(start, backend, odd):
    rig = await start("defaults: {tools: [set_timer], retries: 0}")
    backend.will(BOTH)
    assert (await rig.ask(tools=[BASH, odd, TIMER])).calls == SEVEN
    assert backend.seen[0].json["tools"] == [TIMER]


async def test_nor_does_a_request_that_cannot_be_read(start, backend):
    rig = await start("defaults: {tools: [set_timer], on_failure: message}")
    async with rig.post(tools=[BASH], messages=[{"tool_calls": 5}]) as response:
        assert (await response.json())["error"]["code"] == "invalid_request"
    backend.will(BOTH)
    async with rig.post(tools={"0": BASH}) as response:
        assert "tool_calls" not in (await response.json())["choices"][0]["message"]
    assert "tools" not in backend.seen[0].json


async def test_a_withheld_tool_is_not_repaired_into_an_allowed_one(start, backend):
    rig = await start("defaults: {tools: [set_timer], retries: 0}")
    backend.will(calls(GOOD, name="SetTimer"))
    assert (await rig.ask()).calls == SEVEN
    assert (await rig.ask(tools=[TIMER, tool("SetTimer")])).calls == []


async def test_an_allowlist_that_withholds_nothing_keeps_the_requests_bytes(start, backend):
    rig, body = await start("defaults: {tools: [set_timer]}"), json.dumps({"tools": [TIMER]})
    async with rig.http.post("/v1/chat/completions", data=body):
        assert backend.seen[0].body.decode() == body


@pytest.mark.parametrize("give_up", GIVE_UPS)
@pytest.mark.parametrize("protocol", FORCED)
@pytest.mark.parametrize("stream", [False, True])
async def test_only_the_forced_tool_is_delivered(start, backend, protocol, stream, give_up):
    rig = await start(f"defaults: {{on_failure: {give_up}, retries: 0}}")
    backend.will(BOTH)
    got = await rig.ask((protocol, stream), [BASH, TIMER], tool_choice=FORCED[protocol])
    assert real(got) == SEVEN


async def test_allowed_tools_is_a_choice_too(rig, backend):
    backend.will(BOTH)
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [FORCED["chat"]]}}
    assert (await rig.ask(tools=[BASH, TIMER], tool_choice=choice)).calls == SEVEN


async def test_identical_calls_are_one_only_if_one_was_asked_for(rig, backend, chat_mode):
    backend.will(calls(GOOD, '{"minutes":"7"}', GOOD))
    assert (await rig.ask(chat_mode)).calls == SEVEN * 3
    assert (await rig.ask(chat_mode, parallel_tool_calls=False)).calls == SEVEN


HALTS = [
    ("chat", "content_filter"),
    ("chat", "abort"),
    ("messages", "refusal"),
    ("responses", "failed"),
]


@pytest.mark.parametrize("give_up", ["message", "tool"])
@pytest.mark.parametrize(("protocol", "finish"), HALTS)
@pytest.mark.parametrize("stream", [False, True])
async def test_a_halted_reply_keeps_its_finish_and_loses_its_last_call(
    start, backend, protocol, finish, stream, give_up
):
    rig = await start(f"defaults: {{on_failure: {give_up}}}")
    backend.will(calls(GOOD, '{"minutes": 1}', finish=finish))
    got = await rig.ask((protocol, stream))
    assert (got.calls, got.finish, len(backend.seen)) == (SEVEN, finish, 1)
    assert "ended the reply early" in got.text
    backend.will(says("", finish=finish))
    got = await rig.ask((protocol, stream))
    assert (got.text, got.finish, len(backend.seen)) == ("", finish, 1)


async def test_an_error_event_in_responses_is_followed_by_a_failure_without_calls(rig, backend):
    sent = wire.responses(calls(GOOD, finish="failed"), {"stream": True})
    error = wire.sse({"type": "error", "message": "out of memory"}, named=True)
    backend.will(streams(*sent[:-1], error, sent[-1]))
    fields = {"tools": [TIMER["function"]], "stream": True}
    async with rig.http.post("/v1/responses", json=fields) as response:
        text = await response.text()
    assert error in text
    assert "response.failed" in text.partition(error)[2]
    assert "set_timer" not in text


async def test_an_error_after_our_reasks_tells_the_sdk_not_to_try_again(start, backend):
    parser_error = fails(500, {"error": {"message": "failed to parse JSON: x"}})
    for stream in (False, True):
        rig = await start("defaults: {on_failure: pass}")
        rig.sdk.openai.max_retries = 2
        backend.will(parser_error)
        with pytest.raises(ERRORS, match="failed to parse JSON"):
            await rig.ask(("chat", stream))
        assert len(backend.seen) == 3
    backend.will(calls("{}"))
    async with (await start("defaults: {on_failure: error}")).post() as response:
        assert (response.status, response.headers["x-should-retry"]) == (422, "false")


async def test_models_that_share_their_tools_do_not_share_an_allowlist(start, backend):
    rig = await start("defaults: {retries: 0}\nprofiles: {small: {tools: [set_timer]}}")
    backend.will(BOTH)
    for model in ("large", "small", "large", "small"):
        got = await rig.ask(tools=[BASH, TIMER], model=model)
        assert got.calls == [("bash", {})] * (model == "large") + SEVEN
        assert len(backend.seen[-1].json["tools"]) == len(got.calls)


@pytest.mark.parametrize(
    ("profile", "choice", "coaching"),
    [
        ("tools: [other]", "auto", 'The tools are: "other".'),
        ("", "none", "No tool may be called now."),
        ("", {"type": "function", "function": {"name": "other"}}, 'Call the tool "other" now.'),
    ],
)
async def test_the_model_is_told_what_it_may_call(start, backend, profile, choice, coaching):
    backend.will(calls('{"minutes": 7}'))
    rig = await start(f"defaults: {{retries: 0, {profile}}}")
    got = await rig.ask(tools=[TIMER, tool("other", {})], tool_choice=choice)
    assert got.calls == []
    assert '"set_timer" did not run' in got.text and coaching in got.text


async def test_calls_to_two_tools_are_no_repeat(rig, backend):
    made = [{"name": name, "arguments": "{}"} for name in "ab"]
    backend.will({"calls": made, "finish": "tool_calls"})
    got = await rig.ask(tools=[tool("a", {}), tool("b", {})], parallel_tool_calls=False)
    assert got.calls == [("a", {}), ("b", {})]


async def test_two_faulty_calls_are_no_repeat(start, backend):
    backend.will(calls("{}", '{"minutes": 0}'))
    got = await (await start("defaults: {retries: 0}")).ask(parallel_tool_calls=False)
    assert "is missing" in got.text and "at least 1" in got.text


async def test_under_pass_a_sound_choice_beside_a_faulty_one_is_repaired(start, backend):
    def choice(index, arguments):
        made = {"id": "a", "function": {"name": "set_timer", "arguments": arguments}}
        return {"index": index, "message": {"tool_calls": [made]}, "finish_reason": "tool_calls"}

    backend.will(fails(200, {"choices": [choice(0, "{}"), choice(1, '{"minutes": "7"}')]}))
    async with (await start("defaults: {on_failure: pass}")).post(n=2) as response:
        choices = (await response.json())["choices"]
    sent = [each["message"]["tool_calls"][0]["function"]["arguments"] for each in choices]
    assert sent == ["{}", '{"minutes":7}']


@pytest.mark.parametrize(
    ("finish", "made"),
    [(reason, []) for reason in ("refusal", "failed", "cancelled", "incomplete")]
    + [
        (reason, [("set_timer", {"minutes": 7, "label": "tea"})])
        for reason in ("end_turn", "function_call")
    ],
)
async def test_the_proxy_reads_a_finish_reason_as_the_library_does(rig, backend, finish, made):
    unclosed = '{"minutes": 7, "label": "tea"'
    backend.will(calls('{"minutes": 7}' if not made else unclosed, finish=finish))
    assert (await rig.ask()).calls == made
    outcome = Toolset([TIMER]).repair("set_timer", unclosed, ending=finish)
    assert isinstance(outcome, Unrepairable) == (not made)
