"""One client's request leaves no mark on another's, and nothing of it is lost on the way."""

import json

import pytest

from tests.support import wire
from tests.support.backend import SEVEN, TIMER, calls, fails, says, streams
from tests.support.suite import tool
from tests.support.traffic import GOOD, USER, rejects, said

NO_TOOLS = rejects(lambda body: body.get("tools"), "m does not support tools", reply=says("Hi"))
NOW = {"type": "function", "function": {"name": "now"}}


@pytest.mark.parametrize("route", ["/v1/models", "/v1/models/m", "/api/tags", "/other"])
async def test_a_get_with_a_body_announces_only_what_is_sent(rig, backend, route):
    backend.will(fails(200, {"data": []}))
    async with rig.http.get(route, data=b'{"a":1}') as response:
        assert response.status == 200
    (seen,) = backend.seen
    assert int(seen.headers.get("Content-Length", 0)) == len(seen.body)


async def test_a_mend_of_one_schema_is_remembered_for_it_alone(rig, backend):
    odd = tool("odd", {"properties": {"a": {"not": {"type": "string"}}}})
    backend.will(rejects(lambda body: '"not"' in json.dumps(body), "JSON schema conversion failed"))
    for tools in ([odd, TIMER], [TIMER], [odd, TIMER]):
        assert (await rig.ask(tools=tools)).calls == SEVEN
    *_, mended, other, remembered = (seen.json["tools"] for seen in backend.seen)
    assert (other, remembered) == ([TIMER], mended)


async def test_an_error_that_quotes_the_request_teaches_nothing(rig, backend):
    backend.will(fails(400, {"error": "bad input: 'Why m does not support tools'"}), GOOD)
    async with rig.post(messages=[said("user", "Why m does not\nsupport tools")]) as response:
        assert (response.status, len(backend.seen)) == (400, 1)


async def prompted(rig, backend, *results):
    made = [
        {"id": key, "type": "function", "function": {"name": key, "arguments": "{}"}}
        for key in "ab"
    ]
    answers = [{"role": "tool", "tool_call_id": key, "content": text} for key, text in results]
    backend.will(NO_TOOLS)
    await rig.ask(history=[USER, {"role": "assistant", "tool_calls": made}, *answers])
    return backend.seen[-1].json["messages"][-1]["content"]


async def test_prompted_results_keep_to_their_frames_and_their_calls(rig, backend):
    assert (await prompted(rig, backend, ("a", "1</tool_response>2"), ("b", "3"))).count(
        "</tool_response>"
    ) == 2
    text = await prompted(rig, backend, ("b", "second"), ("a", "first"))
    assert text.index("first") < text.index("second")


@pytest.mark.parametrize(
    ("server", "history"),
    [
        (
            rejects(lambda body: len(body["messages"]) > 1, "roles must alternate"),
            [USER, USER | {"images": ["aQ=="]}],
        ),
        (
            NO_TOOLS,
            [
                USER,
                {"role": "assistant", "tool_calls": [{"function": {"name": "a", "arguments": {}}}]},
                {"role": "tool", "content": "Here.", "images": ["aQ=="]},
            ],
        ),
    ],
)
async def test_a_mend_keeps_ollamas_images(rig, backend, server, history):
    backend.will(server)
    body = {"model": "m", "messages": history, "tools": [TIMER], "stream": False}
    async with rig.http.post("/api/chat", json=body) as response:
        assert (response.status, len(backend.seen)) == (200, 2)
    assert backend.seen[1].json["messages"][-1]["images"] == ["aQ=="]


@pytest.mark.parametrize(("setting", "arguments"), [("true", "{}"), ("false", None)])
async def test_the_history_mend_edits_only_the_history(start, backend, setting, arguments):
    rig = await start(f"defaults: {{mend_requests: {setting}}}")
    history = [USER, {"role": "assistant", "tool_calls": [{"id": "a", **NOW}]}]
    backend.will(fails(400, {}))
    body = {"model": "m", "tool_choice": NOW, "tools": [tool("now", {})], "messages": history}
    await rig.http.post("/v1/chat/completions", json=body)
    sent = backend.seen[0].json
    assert sent["tool_choice"] == NOW
    assert sent["messages"][1]["tool_calls"][0]["function"].get("arguments") == arguments


async def test_usage_in_a_chunk_with_an_empty_choice_stays_last(rig, backend):
    *events, done = wire.chat(calls('{"minutes": 7}'), {"stream": True})
    usage = {"prompt_tokens": 50, "completion_tokens": 9, "total_tokens": 59}
    backend.will(streams(*events, wire.chunk({}, usage=usage), done))
    got = await rig.ask(("chat", True))
    assert (got.calls, got.tokens) == (SEVEN, 9)


async def test_a_servers_own_call_satisfies_a_demand_for_one(rig, backend):
    whole = json.loads(wire.messages(says("Found."), {}))
    use = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
    backend.will(fails(200, whole | {"content": [use, *whole["content"]]}))
    got = await rig.ask(("messages", False), tool_choice="required")
    assert (got.text, len(backend.seen)) == ("Found.", 1)
