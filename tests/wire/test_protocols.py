"""Shapes that only one protocol has."""

import json

import pytest

from tests.support import wire
from tests.support.backend import SEVEN, TIMER, calls, fails, says, streams
from tests.support.replay import events, play

GOOD = '{"minutes": 7}'
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
FLAT = {"type": "function", **TIMER["function"]}
CLOCK = {"type": "namespace", "name": "mcp__clock", "tools": [FLAT]}
PATCH = {"type": "custom", "name": "apply_patch"}
PATCH_TEXT = '*** Begin Patch\n+x = "\\d"\n*** End Patch'


async def test_a_cut_that_only_usage_shows_is_seen_in_a_stream_that_asks_for_none(start, backend):
    rig = await start("defaults: {retries: 0, on_failure: message}")
    backend.will(calls(GOOD, tokens=50))
    for limit, delivered in ((50, False), (51, True)):
        async with rig.post(stream=True, max_tokens=limit) as response:
            text = await response.text()
        assert ('"tool_calls":[' in text, "usage" in text) == (delivered, False)


async def test_a_server_that_rejects_our_request_for_usage_gets_the_clients_own(rig, backend):
    backend.will(fails(400, {"error": "unknown field"}), calls(GOOD))
    async with rig.post(stream=True, max_tokens=50) as response:
        assert "set_timer" in await response.text()
    assert ["stream_options" in seen.json for seen in backend.seen] == [True, False]


@pytest.mark.parametrize("protocol", ["chat", "ollama"])
@pytest.mark.parametrize("stream", [False, True])
async def test_the_clients_own_logprobs_recover_a_call_and_stay(start, backend, protocol, stream):
    raw = f'<tool_call>{{"name": "set_timer", "arguments": {GOOD},}}</tool_call>'
    backend.will(says("", raw=raw, extra={"system_fingerprint": "fp_ollama"}))
    got = await (await start("defaults: {retries: 0}")).ask((protocol, stream), logprobs=True)
    assert (got.calls, "logprob=" in repr(got.raw)) == (SEVEN, True)


@pytest.mark.parametrize("oddity", ["\\ud83d", "\\\\", "é"])
async def test_a_lone_surrogate_elsewhere_changes_no_verdict(start, backend, oddity):
    rig = await start("defaults: {retries: 0}")
    for arguments, expected in (
        ('{"minutes": 7, "label": 1.10}', [("set_timer", {"minutes": 7, "label": "1.10"})]),
        ('{"minutes": 7, "minutes": 8}', []),
    ):
        body = wire.messages(calls(arguments, content="@"), {}).replace('"@"', f'"{oddity}"')
        backend.will(fails(200, body.encode()))
        assert (await rig.ask(("messages", False))).calls == expected


async def test_a_rewritten_body_keeps_the_numbers_in_fields_that_we_do_not_know(rig, backend):
    body = (
        wire.chat(calls("{minutes: 7}"), {})[:-1] + ', "x": [1.10, 1e400, 12345678901234567890123]}'
    )
    backend.will(fails(200, body.encode()))
    async with rig.post() as response:
        assert "[1.10,1e400,12345678901234567890123]" in await response.text()


async def test_coaching_is_added_to_content_that_is_a_list(start, backend):
    parts = [{"type": "thinking", "thinking": "Hmm"}, {"type": "text", "text": "On it."}]
    backend.will(calls("{}", content=parts))
    async with (await start("defaults: {retries: 0}")).post() as response:
        *kept, added = (await response.json())["choices"][0]["message"]["content"]
    assert (kept, added["text"][:10]) == (parts, "[toolmend]")


async def test_object_arguments_can_be_disabled(start, backend, chat_mode):
    backend.will(calls({"minutes": 7}))
    assert (await (await start()).ask(chat_mode)).calls == SEVEN
    rig = await start("defaults: {disable: [object-arguments], retries: 0}")
    assert (await rig.ask(chat_mode)).calls == []


async def test_broken_calls_in_the_history_that_complete_each_other_are_mended(rig, backend):
    halves = ['{"a": [{}', '{}]}, {"b": 1}']
    made = [{"id": "a", "function": {"name": "x", "arguments": half}} for half in halves]
    assert (await rig.ask(history=[{"role": "assistant", "tool_calls": made}])).text == "Hi"


@pytest.mark.parametrize("text", ["one\u2028two <", "a\x85b\u2029c\n<tool_call>"])
async def test_ollamas_client_can_read_held_text_with_line_separators(rig, backend, text):
    backend.will(says(text))
    assert (await rig.ask(("ollama", True))).text == text


@pytest.mark.parametrize(
    "missing",
    [
        ("output_item.added",),
        ("output_item.added", "content_part.added"),
        (".done",),
        ("output_text.delta",),
        ("output_item.", "content_part.", "output_text."),
    ],
)
@pytest.mark.parametrize("reply", [says("Hello there"), calls(GOOD, content="Hello there")])
async def test_a_message_is_whole_whichever_of_its_events_are_missing(rig, backend, missing, reply):
    sent = wire.responses(reply, {"stream": True})
    kept = [e for e in sent if "item_0" not in e or not any(k in e.split("\n")[0] for k in missing)]
    backend.will(streams(*kept))
    got = await rig.ask(("responses", True))
    assert (got.text, len(got.calls)) == ("Hello there", len(reply.get("calls", ())))
    assert ({item.status for item in got.raw.output}, len(backend.seen)) == ({"completed"}, 1)


@pytest.mark.parametrize(
    ("path", "closer"), [(MESSAGES, "content_block_stop"), (RESPONSES, "response.output_item.done")]
)
def test_text_is_closed_as_soon_as_a_call_begins(path, closer):
    fields = {"tools": [TIMER["function"]], "stream": True}
    sent = wire.BY_PATH[path](calls(GOOD, content="Writing it."), fields)
    begins = next(number for number, event in enumerate(sent) if "set_timer" in event)
    assert events(b"".join(play(path, fields, sent)[: begins + 1]))[-1]["type"] == closer


async def output(rig, backend, stream, tools, reply):
    """The calls that a Responses client gets."""
    backend.will(reply)
    fields = {"model": "m", "input": "Go.", "tools": tools}
    if stream:
        async with rig.sdk.openai.responses.stream(**fields) as accumulator:
            response = await accumulator.get_final_response()
    else:
        response = await rig.sdk.openai.responses.create(**fields)
    items = [item.model_dump() for item in response.output if item.type.endswith("_call")]
    items = [item for item in items if item["name"] != "toolmend_error"]
    keys = ("type", "namespace", "name", "arguments", "input")
    return [{key: item[key] for key in keys if item.get(key) is not None} for item in items]


def in_namespace(namespace, arguments):
    return {"calls": [{"name": "set_timer", "arguments": arguments, "namespace": namespace}]}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "reply",
    [
        in_namespace("mcp__clock", '{"minutes": "7",}') | {"finish": "tool_calls"},
        calls('{"minutes":7}'),
        calls('{"minutes":7}', name="mcp__clock__set_timer"),
        says(f'<tool_call>{{"name": "set_timer", "arguments": {GOOD}}}</tool_call>'),
    ],
    ids=["broken", "bare-name", "flat-name", "leaked"],
)
async def test_a_tool_in_a_namespace_is_like_any_other(rig, backend, stream, reply):
    call = {"type": "function_call", "namespace": "mcp__clock", "name": "set_timer"}
    got = await output(rig, backend, stream, [CLOCK], reply)
    assert got == [call | {"arguments": '{"minutes":7}'}]


async def test_a_name_in_two_namespaces_is_not_guessed(rig, backend):
    tools = [CLOCK, CLOCK | {"name": "mcp__oven"}]
    assert await output(rig, backend, False, tools, calls(GOOD)) == []
    reply = in_namespace("mcp__fridge", GOOD) | {"finish": "tool_calls"}
    assert await output(rig, backend, False, [CLOCK, FLAT], reply) == []


async def test_the_allowlist_reaches_into_a_namespace(start, backend):
    rig = await start("defaults: {tools: [set_timer]}")
    both = CLOCK | {"tools": [{"type": "function", "name": "stop_timer"}, FLAT]}
    assert await output(rig, backend, False, [both], calls("{}", name="stop_timer")) == []
    assert backend.seen[0].json["tools"] == [CLOCK]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "reply",
    [
        calls(json.dumps({"input": PATCH_TEXT}), name="apply_patch"),
        calls(json.dumps({"patch": PATCH_TEXT}), name="functions.apply_patch"),
        calls(PATCH_TEXT, name="apply_patch"),
        calls(json.dumps(PATCH_TEXT), name="apply_patch"),
        says(f"<function=apply_patch>\n<parameter=input>\n{PATCH_TEXT}\n</parameter>\n</function>"),
    ],
    ids=["input", "another-key", "bare-text", "json-string", "leaked"],
)
async def test_a_custom_tool_called_with_one_string_gets_its_custom_call(
    rig, backend, stream, reply
):
    got = await output(rig, backend, stream, [FLAT, PATCH], reply)
    assert got == [{"type": "custom_tool_call", "name": "apply_patch", "input": PATCH_TEXT}]


@pytest.mark.parametrize("arguments", ['{"input": "a", "cwd": "b"}', "{}", '{"input": "a'])
async def test_but_not_with_anything_else(rig, backend, arguments):
    assert await output(rig, backend, False, [PATCH], calls(arguments, name="apply_patch")) == []


@pytest.mark.parametrize("path", [MESSAGES, RESPONSES])
@pytest.mark.parametrize("tools", [[], [FLAT]])
async def test_a_backend_that_lacks_the_protocol_is_named(start, backend, path, tools):
    rig = await start("defaults: {protocol: native}")
    for body in (b"404 page not found", b'{"detail": "Not Found"}'):
        backend.will(fails(404, body))
        async with rig.http.post(path, json={"tools": tools}) as response:
            assert f"{backend.url} lacks the route" in (await response.json())["error"]["message"]
    body = b'{"error": {"message": "model \'x\' not found"}}'
    backend.will(fails(404, body))
    async with rig.http.post(path, json={"tools": tools}) as response:
        assert (response.status, await response.read()) == (404, body)


async def test_a_profile_names_the_backends_model(start, backend, mode):
    rig = await start('profiles: {"claude-*": {model: qwen3}}')
    backend.will(calls("{}"), calls(GOOD))
    assert (await rig.ask(mode, model="claude-haiku")).calls == SEVEN
    await rig.ask(mode, [], model="claude-haiku")
    backend.script = [fails(200, {})]
    async with rig.http.post("/v1/messages/count_tokens", json={"model": "claude-haiku"}):
        assert [seen.json["model"] for seen in backend.seen] == ["qwen3"] * 4
