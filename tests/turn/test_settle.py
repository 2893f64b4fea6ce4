"""Sequences: a first answer, the re-asks, and what the client gets in the end."""

import json

import pytest

from tests.support import wire
from tests.support.backend import SEVEN, TIMER, calls, fails, says, streams
from tests.support.clients import ERRORS
from tests.support.suite import tool
from tests.support.traffic import BAD, GOOD, OLLAMA, RAW

OTHER = tool("beep")


def parser_500(message="failed to parse JSON: invalid character '}'"):
    return fails(500, {"error": {"message": message, "type": "api_error"}})


async def test_a_reask_lands_as_one_response(rig, backend, mode):
    backend.will(calls('{"minutes": 7', "{}", content="On it."), {**GOOD, "content": "Sorry."})
    got = await rig.ask(mode)
    assert (got.text, got.calls, got.finish, got.tokens) == ("On it.", SEVEN, "tool_calls", 20)
    assert len(backend.seen) == 2


async def test_the_forms_are_tool_results_and_then_a_note(rig, backend):
    backend.will(calls('{"minutes": 1}', '{"minutes": 2*3}'), BAD, GOOD)
    assert (await rig.ask()).calls == [("set_timer", {"minutes": 1}), *SEVEN]
    user, turn, sibling, result = backend.seen[1].json["messages"]
    assert [c["function"]["arguments"] for c in turn["tool_calls"]] == ['{"minutes": 1}', "{}"]
    assert [c["id"] for c in turn["tool_calls"]] == [
        sibling["tool_call_id"],
        result["tool_call_id"],
    ]
    assert "did not run, because another" in sibling["content"]
    assert '{"minutes": 2*3}' in result["content"]
    (noted,) = backend.seen[2].json["messages"]
    assert noted["content"].startswith(user["content"] + "\n\n[toolmend]")
    assert '"seconds"' in noted["content"]


async def test_each_reask_differs(start, backend, mode):
    backend.will(BAD)
    await (await start("defaults: {retries: 4}")).ask(mode)
    assert len({seen.body for seen in backend.seen}) == 5


async def test_good_siblings_survive_a_bad_call(rig, backend, mode):
    backend.will(calls('{"minutes": 0}', '{"minutes": "7"}'))
    got = await rig.ask(mode)
    assert (got.calls, got.finish, len(backend.seen)) == (SEVEN, "tool_calls", 3)
    assert "at least 1" in got.text


async def test_words_follow_the_coaching_after_the_last_try(rig, backend, mode):
    backend.will(BAD, says("Hmm."), says("For how long?"))
    got = await rig.ask(mode)
    assert got.text.startswith("[toolmend]")
    assert got.text.endswith("\n\nFor how long?")
    assert (got.calls, got.finish) == ([], "stop")


async def test_a_reask_that_fails_falls_back_to_the_first_answer(rig, backend, mode):
    backend.will(calls("{}", '{"minutes": 7}'), fails(503, {"error": "busy"}))
    got = await rig.ask(mode)
    assert (got.calls, len(backend.seen)) == (SEVEN, 2)
    assert "[toolmend]" in got.text


async def test_on_failure_error(start, backend, mode):
    backend.will(BAD)
    with pytest.raises(ERRORS, match=r"\[toolmend\] The call to") as caught:
        await (await start("defaults: {on_failure: error}")).ask(mode)
    assert mode[1] or caught.value.status_code == 422


async def test_on_failure_pass(start, backend, mode):
    rig = await start("defaults: {on_failure: pass, retries: 0}")
    backend.will(calls('{"seconds": 420}', '{"minutes": "7"}'))
    assert (await rig.ask(mode)).calls == [("set_timer", {"seconds": 420}), *SEVEN]
    backend.will(says("<function=set_timer></function>"))
    assert (await rig.ask(mode)).text == "<function=set_timer></function>"
    backend.will(parser_500())
    with pytest.raises(ERRORS, match="failed to parse JSON"):
        await rig.ask(mode)


async def test_length_refuses_only_the_last_call(rig, backend, mode):
    backend.will(calls('{"minutes": 7}', '{"minutes": 1}', finish="length"))
    got = await rig.ask(mode)
    assert (got.calls, got.finish, len(backend.seen)) == (SEVEN, "length", 2)


async def test_usage_at_the_limit_is_a_cut(rig, backend, chat_mode):
    backend.will({**GOOD, "tokens": 50})
    assert (await rig.ask(chat_mode, max_tokens=50)).calls == []
    assert (await rig.ask(chat_mode, max_tokens=51)).calls == SEVEN
    backend.will({**GOOD, "tokens": 50, "extra": OLLAMA})  # Ollama ignores this limit
    assert (await rig.ask(chat_mode, max_completion_tokens=20)).calls == SEVEN


async def test_plain_text_is_never_reasked(rig, backend, mode):
    backend.will(says("No timer is needed."))
    assert (await rig.ask(mode)).text == "No timer is needed."
    assert len(backend.seen) == 1


@pytest.mark.parametrize("first", [says(""), says(None, reasoning="A timer."), parser_500()])
async def test_a_swallowed_call_is_reasked(rig, backend, mode, first):
    backend.will(first, GOOD)
    assert (await rig.ask(mode)).calls == SEVEN


async def test_a_parser_error_that_stays_becomes_coaching(rig, backend, mode):
    backend.will(parser_500())
    got = await rig.ask(mode)
    assert "could not be read" in got.text
    assert (got.calls, got.finish, len(backend.seen)) == ([], "tool_calls", 3)


@pytest.mark.parametrize(
    "message",
    [
        "error parsing tool call: raw='{\"minutes\": 7,}', err=invalid character '}'",
        f"Failed to parse input at pos 12: {RAW}",
    ],
)
async def test_raw_text_in_an_error_is_repaired(rig, backend, mode, message):
    backend.will(parser_500(message))
    assert (await rig.ask(mode)).calls == SEVEN
    assert len(backend.seen) == 1


@pytest.mark.parametrize(
    ("raw", "tools"),
    [
        ('{"minutes": 7,}', [TIMER, OTHER]),
        ('{"minutes": 7, "label": "a"', [TIMER]),
        ('{"minutes": 7, "label": "\ufffd",}', [TIMER]),
    ],
)
async def test_raw_text_that_is_nameless_cut_or_garbled_is_not_trusted(rig, backend, raw, tools):
    backend.will(
        parser_500(f"error parsing tool call: raw='{raw}', err=x"), calls('{"minutes": 1}')
    )
    assert (await rig.ask(tools=tools)).calls == [("set_timer", {"minutes": 1})]


async def test_a_parser_error_in_a_stream_is_reasked(rig, backend):
    error = {
        "error": {
            "message": "The model produced output that does not match the expected peg format"
        }
    }
    backend.will(
        streams(wire.chunk({"role": "assistant", "content": "So. "}), wire.sse(error)), GOOD
    )
    got = await rig.ask(("chat", True))
    assert (got.text, got.calls) == ("So. ", SEVEN)


@pytest.mark.parametrize("protocol", ["chat", "messages", "responses", "ollama"])
async def test_a_stream_that_just_stops(rig, backend, protocol):
    stops = {"content": "Let me", "finish": None, "done": False}
    backend.will(stops, GOOD)
    assert (await rig.ask((protocol, True))).calls == SEVEN
    backend.will(stops, says("Hello."))
    with pytest.raises(ERRORS, match="stopped before its end"):
        await rig.ask((protocol, True))


@pytest.mark.parametrize("status", [400, 429, 500, 503])
async def test_other_errors_pass_untouched_and_are_not_retried(rig, backend, status):
    body = b'{"error": {"message": "Failed to parse tool call arguments as JSON"}}'
    backend.will(fails(status, body))
    async with rig.post(stream=True) as response:
        assert (response.status, await response.read(), len(backend.seen)) == (status, body, 1)


@pytest.mark.parametrize(
    ("tokens", "reasoning", "faults"),
    [
        (1, "", []),
        (30, "", ["swallowed"]),
        (30, "So " * 30, ["nothing-said"]),
        (30, "So", ["swallowed"]),
    ],
)
async def test_an_empty_reply_after_a_tool_result_needs_evidence(
    rig, backend, tokens, reasoning, faults
):
    backend.will(says("", tokens=tokens, reasoning=reasoning), GOOD)
    got = await rig.ask(history=[{"role": "tool", "tool_call_id": "a", "content": "done"}])
    hints = getattr(got.raw, "toolmend", {"hints": []})["hints"]
    assert ([hint["rule"] for hint in hints], len(backend.seen)) == (faults, 1 + len(faults))


@pytest.mark.parametrize("protocol", ["chat", "ollama"])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("peek", "asked"), [("auto", [False, True]), ("always", [True]), ("never", [False] * 3)]
)
async def test_peek(start, backend, protocol, stream, peek, asked):
    backend.will(says("", raw=RAW, extra=OLLAMA))
    got = await (await start(f"defaults: {{peek: {peek}}}")).ask((protocol, stream))
    assert [bool(seen.json.get("logprobs")) for seen in backend.seen] == asked
    assert got.calls == ([] if peek == "never" else SEVEN)
    assert "logprob=" not in repr(got.raw)


async def test_peeked_text_with_tokens_missing_is_not_trusted(rig, backend):
    backend.will(says("", raw=RAW, tokens=len(RAW) + 5, extra=OLLAMA))
    assert (await rig.ask()).calls == []


async def test_a_required_call_is_reasked(rig, backend, chat_mode):
    backend.will(says("Sure."), GOOD)
    got = await rig.ask(chat_mode, tool_choice="required")
    assert (got.text, got.calls) == ("Sure.", SEVEN)


async def test_a_named_tool_is_the_only_one_delivered(rig, backend, chat_mode):
    choice = {"type": "function", "function": {"name": "set_timer"}}
    backend.will(calls("{}", name="beep"), GOOD)
    assert (await rig.ask(chat_mode, [TIMER, OTHER], tool_choice=choice)).calls == SEVEN
    backend.will(calls("{}", name="beep"))
    assert (await rig.ask(chat_mode, [TIMER, OTHER], tool_choice=choice)).calls == []


@pytest.mark.parametrize("protocol", ["chat", "messages", "responses"])
async def test_a_call_under_none_is_never_delivered(start, backend, protocol):
    backend.will(GOOD)
    got = await (await start("defaults: {on_failure: pass}")).ask(
        (protocol, True), tool_choice="none"
    )
    assert (got.calls, got.finish) == ([], "stop")


async def test_constrain_asks_only_for_what_was_faulty(start, backend, mode):
    first = calls('{"minutes": 1}', '{"label": "tea", "minutes": "soon"}')
    backend.will(first, first, says('{"minutes": 7, "label": "changed"}'))
    got = await (await start("defaults: {constrain: true}")).ask(mode)
    assert got.calls == [
        ("set_timer", {"minutes": 1}),
        ("set_timer", {"label": "tea", "minutes": 7}),
    ]
    assert "tools" not in backend.seen[2].json
    schema = '"properties":{"minutes":{"minimum":1,"type":"integer"}},"required":["minutes"]'
    assert schema in backend.seen[2].body.decode()


async def test_markup_that_repeats_a_call_is_removed(rig, backend, mode):
    backend.will({**GOOD, "content": f"Done. {RAW}"})
    got = await rig.ask(mode)
    assert (got.text, got.calls) == ("Done. ", SEVEN)


async def test_only_the_block_that_ends_the_reasoning_counts(rig, backend, mode):
    backend.will(says(None, reasoning=RAW.replace("7", "1") + f"\nNo, seven.\n{RAW}"))
    assert (await rig.ask(mode)).calls == SEVEN
    backend.will(says("Nothing to do.", reasoning=RAW))
    assert (await rig.ask(mode)).calls == []


async def test_a_reply_to_response_format_stays_text(rig, backend, chat_mode):
    backend.will(says('{"name": "set_timer", "arguments": {"minutes": 7}}'))
    assert (await rig.ask(chat_mode, response_format={"type": "json_object"})).calls == []


@pytest.mark.parametrize(
    ("sent", "mended"),
    [
        ('{"minutes": "7",}', '{"minutes":7}'),
        ('{"minutes": 7, "label": "ha', "{}"),
        ("", "{}"),
        ("[1]", "{}"),
        ({"a": 1}, '{"a":1}'),
    ],
)
@pytest.mark.parametrize("prompt", ["Go.", "half an emoji: \ud83d"], ids=["text", "surrogate"])
async def test_poisoned_history_is_mended_and_nothing_else_changes(
    rig, backend, sent, mended, prompt
):
    def body(arguments):
        function = {"name": "set_timer", "arguments": arguments}
        turn = {"role": "assistant", "tool_calls": [{"id": "a", "function": function}]}
        messages = [{"role": "user", "content": prompt}, turn]
        return json.dumps({"messages": messages, "tools": [TIMER]})

    async with rig.http.post("/v1/chat/completions", data=body(sent)) as response:
        assert response.status == 200
    assert backend.seen[0].json == json.loads(body(mended))


@pytest.mark.parametrize(
    ("protocol", "entry"),
    [
        (
            "responses",
            {"type": "function_call", "call_id": "a", "name": "x", "arguments": "{'a': 1}"},
        ),
        (
            "messages",
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "a", "name": "x", "input": "{"}],
            },
        ),
        (
            "ollama",
            {"role": "assistant", "tool_calls": [{"function": {"name": "x", "arguments": "{}"}}]},
        ),
    ],
)
async def test_poisoned_history_in_other_protocols(rig, backend, protocol, entry):
    assert (await rig.ask((protocol, False), history=[entry])).text == "Hi"


async def test_a_broken_leaked_call_does_not_take_its_siblings_with_it(start, backend, mode):
    backend.will(says(RAW.replace("7,", "2*3") + RAW))
    got = await (await start("defaults: {retries: 0}")).ask(mode)
    assert got.calls == SEVEN
    assert "not valid JSON" in got.text


async def test_logprobs_do_not_rescue_text_when_rescue_is_off(start, backend):
    backend.will(says(RAW, raw=RAW, extra=OLLAMA))
    got = await (await start("defaults: {rescue: false}")).ask(logprobs=True)
    assert (got.text, got.calls) == (RAW, [])
