"""Messages and Responses before a backend that is spoken to in chat, through the real SDKs."""

import asyncio
import itertools
import json

import openai
import pytest
from aiohttp import web

from tests.support import wire
from tests.support.backend import SEVEN, TIMER, answer, calls, fails, says, streams
from tests.support.clients import ERRORS
from tests.support.traffic import BAD, GOOD, USER

CHAT = "/v1/chat/completions"
PICTURE = "data:image/png;base64,aQ=="
PATCH = {"type": "custom", "name": "patch", "description": "Edit."}
CODEX = [PATCH, {"type": "web_search"}] + [
    {"type": "namespace", "name": name, "tools": [{"type": "function", "name": "add"}]}
    for name in ("notes", "goals")
]


@pytest.fixture(params=["messages", "responses"])
def protocol(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def mode(request, protocol):
    return protocol, request.param


@pytest.fixture
async def chat(start):
    return await start("defaults: {protocol: chat}")


def only_chat(reply):
    async def handler(request):
        is_there = request.path == CHAT
        return (
            await answer(request, reply) if is_there else web.Response(status=404, text="Not Found")
        )

    return handler


def routes(backend):
    return [seen.target for seen in backend.seen]


@pytest.mark.parametrize(
    ("script", "text", "made", "finish"),
    [
        ([says("Caf\u00e9\n", reasoning="Hm.")], "Caf\u00e9\n", [], "stop"),
        ([says("It is", finish="length")], "It is", [], "length"),
        (
            [calls('{"minutes": "7",}', '{"minutes": 7}', content="So.")],
            "So.",
            SEVEN * 2,
            "tool_calls",
        ),
        ([BAD | {"content": "So."}, GOOD], "So.", SEVEN, "tool_calls"),
    ],
)
async def test_a_reply_comes_back_in_the_clients_protocol(
    chat, backend, mode, script, text, made, finish
):
    backend.will(*script)
    got = await chat.ask(mode)
    assert (got.text, got.calls, got.finish) == (text, made, finish)
    assert (got.prompt_tokens, got.tokens) == (5, 10 * len(script))
    assert set(routes(backend)) == {CHAT}
    assert backend.seen[0].headers["Authorization"] == "Bearer sk-test"


async def test_so_does_one_without_tools(chat, backend, mode):
    backend.will(says("Hello there.", reasoning="A greeting."))
    got = await chat.ask(mode, tools=[])
    assert (got.text, got.finish, got.tokens) == ("Hello there.", "stop", 10)
    assert "A greeting." in str(got.raw)


@pytest.mark.parametrize("tools", [[TIMER], []], ids=["tools", "none"])
async def test_an_error_keeps_its_words_and_a_broken_stream_is_one(chat, backend, protocol, tools):
    begun = wire.chunk({"content": "So.\n"})
    for reply, stream, words in (
        (fails(429, {"error": "Too many."}), False, "Too many."),
        (fails(429, {"error": "Too many."}), True, "Too many."),
        (fails(200, {"error": "No upstream."}), False, "No upstream."),
        (streams(begun, wire.sse({"error": {"message": "It died."}})), True, "It died."),
        (streams(begun), True, "stopped before its end"),
    ):
        backend.will(reply)
        with pytest.raises(ERRORS, match=words):
            await chat.ask((protocol, stream), tools)


async def test_text_is_live_and_its_block_closes_when_a_call_begins(start, backend):
    chat = await start("defaults: {protocol: chat}", heartbeat=600)  # a beat closes it too
    heard, events = asyncio.Event(), wire.chat(GOOD | {"content": "So."}, {"stream": True})
    backend.will(streams(*events[:4], lambda _: heard.wait(), *events[4:]))
    body = {"model": "m", "messages": [USER], "tools": [{"name": "set_timer"}], "stream": True}
    async with chat.http.post("/v1/messages", json=body) as response, asyncio.timeout(20):
        await response.content.readuntil(b"content_block_stop")
        heard.set()
        assert b"tool_use" in await response.read()


async def test_a_missing_route_is_found_once(rig, backend, mode):
    backend.will(only_chat(GOOD))
    assert [(await rig.ask(mode)).calls for _ in range(2)] == [SEVEN, SEVEN]
    assert routes(backend)[1:] == [CHAT, CHAT]


@pytest.mark.parametrize("setting", ["protocol: native", "observe: true", "repair: false"])
async def test_but_not_translated_if_the_profile_rules_it_out(start, backend, protocol, setting):
    backend.will(only_chat(GOOD))
    with pytest.raises(ERRORS, match="lacks the route"):
        await (await start(f"defaults: {{{setting}}}")).ask((protocol, False))


@pytest.mark.parametrize(
    ("owner", "route", "fields", "is_translated"),
    [
        ("vllm", "messages", {"tools": [{"name": "t"}]}, True),
        ("vllm", "messages", {}, False),
        ("vllm", "messages", {"tools": [{"name": "t"}, {"type": "bash_1", "name": "b"}]}, False),
        ("vllm", "responses", {"tools": CODEX}, False),
        ("sglang", "responses", {"tools": CODEX[2:], "store": False}, True),
        ("sglang", "responses", {"tools": CODEX[2:]}, False),
        ("llamacpp", "responses", {"tools": CODEX[2:], "store": True}, True),
        ("sglang", "responses", {"tools": CODEX[2:], "store": True}, False),
        ("llamacpp", "messages", {"tools": [{"name": "t"}]}, False),
        ("llamacpp", "responses", {"tools": [{"type": "function", "name": "t"}]}, False),
        ("llamacpp", "responses", {"tools": CODEX[2:]}, True),
        ("library", "responses", {"tools": CODEX[2:]}, True),
        ("library", "responses", {"tools": [{"type": "function", "name": "t"}]}, False),
        ("library", "responses", {"tools": CODEX}, True),
    ],
)
async def test_which_requests_are_translated(start, backend, owner, route, fields, is_translated):
    backend.is_a(owner)
    history = {"messages" if route == "messages" else "input": [USER]}
    await (await start()).http.post(f"/v1/{route}", json={"model": "m", **history, **fields})
    assert routes(backend)[0] == (CHAT if is_translated else f"/v1/{route}")


@pytest.mark.parametrize("profiles", ["", "defaults: {server: sglang}"])
@pytest.mark.parametrize(
    ("status", "words", "route"),
    [
        (400, "Response store is disabled. Stateful Responses require a flag.", CHAT),
        (404, "Response with id 'resp_toolmend' not found.", "/v1/responses"),
        (401, "Unauthorized", "/v1/responses"),
    ],
)
async def test_sglang_is_spoken_to_in_chat_only_if_it_says_that_it_stores_nothing(
    start, backend, profiles, status, words, route
):
    backend.is_a("sglang")
    backend.own["/v1/responses/resp_toolmend"] = fails(status, {"error": {"message": words}})
    await (await start(profiles)).ask(("responses", False))
    assert routes(backend)[0] == route


@pytest.mark.parametrize(
    "error",
    [
        {"error": {"message": "Invalid", "param": "tools.0.type"}},
        {"detail": "Unexpected fields in the request: {'client_metadata'}"},
    ],
)
async def test_a_server_that_rejects_codexs_request_gets_it_as_chat(rig, backend, error):
    backend.will(fails(400, error), says("Hi"))
    await rig.sdk.openai.responses.create(model="m", input="Go.", tools=CODEX)
    offered = [each["function"]["name"] for each in backend.seen[1].json["tools"]]
    assert offered == ["patch", "notes__add", "goals__add"]


@pytest.mark.parametrize(
    ("name", "arguments", "item"),
    [
        ("goals__add", "{}", {"type": "function_call", "name": "add", "namespace": "goals"}),
        (
            "patch",
            '{"input": "a\\nb"}',
            {"type": "custom_tool_call", "name": "patch", "input": "a\nb"},
        ),
    ],
)
async def test_codexs_tools_go_there_and_back(chat, backend, name, arguments, item):
    backend.will(calls(arguments, name=name, content="So.", reasoning="Hm."))
    ask = {"model": "m", "tools": CODEX}
    async with chat.sdk.openai.responses.stream(input=[USER], **ask) as stream:
        output = (await stream.get_final_response()).output
    thought, said, call = (each.model_dump(exclude_none=True) for each in output)
    assert item.items() <= call.items()
    result = {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": "Done."}
    await chat.sdk.openai.responses.create(input=[USER, thought, call, said, result], **ask)
    _, turn, answered = backend.seen[1].json["messages"]
    function = turn["tool_calls"][0]["function"]
    assert (turn["content"], turn["reasoning"], function["name"]) == ("So.", "Hm.", name)
    assert json.loads(function["arguments"]) == json.loads(arguments)
    assert answered == {"role": "tool", "tool_call_id": call["call_id"], "content": "Done."}


async def test_an_allowlist_may_name_a_namespace(start, backend):
    rig = await start("defaults: {protocol: chat, retries: 0, on_failure: message, tools: [goals]}")
    backend.will(calls("{}", name="notes__add"))
    response = await rig.sdk.openai.responses.create(model="m", input="Go.", tools=CODEX)
    assert [each["function"]["name"] for each in backend.seen[0].json["tools"]] == ["goals__add"]
    assert [item.type for item in response.output] == ["message"]


async def test_claude_codes_request_as_chat(chat, backend):
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": "aQ=="},
    }
    use = {"type": "tool_use", "id": "a", "name": "t", "input": {"n": 0.10}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [image]}
    body = {
        "model": "m",
        "max_tokens": 9,
        "system": [
            {"type": "text", "text": text} for text in ("x-anthropic-billing-header: 1", "Be.")
        ],
        "messages": [
            USER,
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}, use]},
            {"role": "user", "content": [result]},
            {"role": "system", "content": "Late."},
        ],
        "tools": [{"name": "t", "input_schema": {}}, {"type": "web_search_1", "name": "s"}],
        "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
        "output_config": {"effort": "high"},
        "context_management": {},
    }
    await chat.http.post("/v1/messages?beta=true", json=body)
    call = {"id": "a", "type": "function", "function": {"name": "t", "arguments": '{"n": 0.1}'}}
    thought = {"reasoning": "Hm.", "reasoning_content": "Hm."}
    assert backend.seen[0].json == {
        "model": "m",
        "max_tokens": 9,
        "messages": [
            {"role": "system", "content": "Be."},
            USER,
            {"role": "assistant", "content": "", "tool_calls": [call], **thought},
            {"role": "tool", "tool_call_id": "a", "content": ""},
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": PICTURE}}]},
            {"role": "system", "content": "Late."},
        ],
        "tools": [{"type": "function", "function": {"name": "t", "parameters": {}}}],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning_effort": "high",
    }


@pytest.mark.parametrize(
    ("route", "fields", "cause"),
    [
        ("messages", {"messages": [USER | {"content": [{"type": "document"}]}]}, "document"),
        ("messages", {"messages": [{"content": "No role."}]}, "lacks a field"),
        ("responses", {"input": "Go.", "previous_response_id": "resp_1"}, "previous_response_id"),
        (
            "responses",
            {"input": "Go.", "previous_response_id": "resp_translated_1"},
            "whole conversation",
        ),
        (
            "responses",
            {"input": "Go.", "tools": CODEX[1:2], "tool_choice": "required"},
            "web_search",
        ),
        ("responses", {"input": "Go.", "tools": CODEX[1:2]}, "web_search"),
        ("responses", {"input": [{"type": "item_reference", "id": "a"}]}, "item_reference"),
    ],
)
async def test_what_chat_cannot_carry_gets_a_clear_error(chat, backend, route, fields, cause):
    async with chat.http.post(f"/v1/{route}", json={"model": "m", **fields}) as response:
        assert (response.status, cause in await response.text(), backend.seen) == (400, True, [])


@pytest.mark.parametrize(
    ("reply", "least", "most"),
    [(fails(200, {"input_tokens": 3}), 3, 3), (fails(404, {}), 1000, 2000)],
)
async def test_tokens_are_counted_by_the_server_or_estimated(rig, backend, reply, least, most):
    backend.will(reply)
    messages = [{"role": "user", "content": "word " * 1000}]
    count = await rig.sdk.anthropic.messages.count_tokens(model="m", messages=messages)
    assert least <= count.input_tokens <= most


@pytest.mark.parametrize(("minutes", "is_reported"), [("7", False), ('"7"', True)])
async def test_only_a_change_that_the_client_can_see_is_reported(
    chat, backend, minutes, is_reported
):
    backend.will(calls(f'{{"minutes": {minutes}}}', finish="stop", reasoning="Hm."))
    got = await chat.ask(("messages", False))
    assert (got.finish, hasattr(got.raw, "toolmend")) == ("tool_calls", is_reported)
    assert got.raw.content[0].signature


@pytest.mark.parametrize(
    ("path", "words"), [("/v1/v1/responses", "Not Found"), ("/v1/responses", "Item 'a' not found")]
)
async def test_one_clients_404_does_not_reroute_the_others(rig, backend, path, words):
    backend.will(fails(404, {"detail": words}))
    await rig.http.post(path, json={"model": "m", "input": "Go."})
    backend.will(GOOD)
    await rig.ask(("responses", False))
    assert routes(backend) == ["/v1/responses"]


def counts(*numbers):
    turns = itertools.cycle(numbers)

    async def handler(_):
        return web.json_response({"input_tokens": next(turns)})

    return handler


@pytest.mark.parametrize(
    ("owner", "counting", "systems", "probes"),
    [
        ("vllm", counts(20, 20), ["AB"], 2),
        ("vllm", counts(24, 20), ["A", "B"], 2),
        ("vllm", fails(404, {}), ["A", "B"], 2),
        ("vllm", fails(401, {}), ["A", "B"], 4),
        ("llamacpp", counts(20, 20), ["A", "B"], 0),
    ],
    ids=["moved", "left", "no such route", "a wrong key teaches nothing", "another server"],
)
async def test_a_late_system_message_goes_where_vllms_own_route_puts_it(
    start, backend, owner, counting, systems, probes
):
    route = "/v1/messages/count_tokens"
    backend.is_a(owner)
    backend.own[route] = counting
    backend.will(GOOD)
    rig = await start("defaults: {protocol: chat}")
    await rig.ask(("messages", False), system="A")
    assert route not in backend.asked
    for _ in range(2):
        history = [USER, {"role": "system", "content": "B"}]
        assert (await rig.ask(("messages", False), history=history, system="A")).calls == SEVEN
        first, user, *late = backend.seen[-1].json["messages"]
        assert (user, [each["content"] for each in (first, *late)]) == (USER, systems)
    assert backend.asked.count(route) == probes


async def test_a_stream_whose_first_chunks_are_held_still_opens_first(chat, backend, protocol):
    tokens = ("```", "python", "\n", "x = 1", "\n", "```")
    chunks = [wire.chunk({"role": "assistant", "content": token}) for token in tokens]
    backend.will(streams(*chunks, wire.chunk({}, "stop"), "data: [DONE]\n\n"))
    assert (await chat.ask((protocol, True))).text == "".join(tokens)


async def test_a_stream_without_tools_that_stops_early_is_recorded(chat, backend, protocol):
    backend.will(streams(wire.chunk({"content": "It is"})))
    with pytest.raises(ERRORS, match=r"stopped before its end. \(request \w+"):
        await chat.ask((protocol, True), tools=[])
    assert 'error="upstream_broken"' in await chat.get("metrics")


@pytest.mark.parametrize("finish", ["abort", "error"])
async def test_a_crash_is_an_error_and_only_a_filter_a_refusal(chat, backend, mode, finish):
    backend.will(says("It is", finish=finish))
    with pytest.raises(ERRORS, match="aborted"):
        await chat.ask(mode)
    backend.will(says("It is", finish="content_filter"))
    raw = (await chat.ask(mode)).raw
    assert getattr(raw, "stop_reason", "") == "refusal" or "content_filter" in str(raw)


async def test_a_translated_response_has_every_field_of_the_sdks_type(chat, backend):
    backend.will(GOOD | {"content": "So.", "reasoning": "Hm."})
    for stream in (False, True):
        raw = (await chat.ask(("responses", stream))).raw
        openai.types.responses.Response.model_validate_json(raw.to_json(), strict=True)
        assert [item.status for item in raw.output] == ["completed"] * 3


async def test_a_translated_response_stream_ends_as_open_responses_demands(chat):
    body = {"model": "m", "input": "Go.", "stream": True}
    async with chat.http.post("/v1/responses", json=body) as response:
        assert (await response.text()).endswith("}\n\ndata: [DONE]\n\n")


async def test_a_404_on_every_route_is_not_remembered(rig, backend):
    backend.will(fails(404, b"404 page not found"))
    with pytest.raises(ERRORS):
        await rig.ask(("responses", False))
    backend.will(GOOD)
    await rig.ask(("responses", False))
    assert routes(backend) == ["/v1/responses"]


@pytest.mark.parametrize(
    ("words", "is_translated"), [('{"detail":"Not Found"}', True), ("Model m not found", False)]
)
async def test_a_gateways_404_leads_to_chat_only_if_it_is_about_the_route(
    rig, backend, words, is_translated
):
    message = f"litellm.NotFoundError: OpenAIException - {words}\n\nLiteLLM: model group 'm' failed"
    backend.will(fails(404, {"error": {"message": message}}), GOOD)
    async with rig.http.post("/v1/responses", json={"model": "m", "input": "Go."}) as response:
        assert response.status == (200 if is_translated else 404)


@pytest.mark.parametrize(("headers", "status"), [({"Retry-After": "1"}, 200), ({}, 429)])
async def test_a_gateways_pause_after_its_404_is_waited_out(rig, backend, headers, status):
    async def cooling_down(_):
        return web.json_response({"error": "No deployments."}, status=429, headers=headers)

    backend.will(fails(404, {"detail": "Not Found"}), cooling_down, GOOD)
    async with rig.http.post("/v1/responses", json={"model": "m", "input": "Go."}) as response:
        assert response.status == status


def late(handler):
    async def after_a_while(request):
        await asyncio.sleep(0.2)
        return await handler(request)

    return after_a_while


async def test_a_route_that_is_missing_after_the_stream_has_opened(start, backend, protocol):
    backend.will(late(only_chat(GOOD)))
    rig = await start(heartbeat=0.03, patience=0.03)
    assert (await rig.ask((protocol, True))).calls == SEVEN


@pytest.mark.parametrize(("status", "requests"), [(429, 2), (503, 2), (500, 1), (400, 1)])
async def test_a_late_error_is_retried_as_the_sdk_would_have(start, backend, status, requests):
    backend.will(late(fails(status, {"error": {"message": "Not now."}})), GOOD)
    rig = await start(heartbeat=0.03, patience=0.03)
    async with rig.post(stream=True) as response:
        is_answered = "set_timer" in await response.text()
    assert (len(backend.seen), is_answered) == (requests, requests == 2)


def text(words):
    return {"type": "text", "text": words}


def after_results(*contents, **fields):
    """A history whose last turn has a tool result for each of these contents."""
    ids = [f"c{number}" for number in range(len(contents))]
    uses = [{"type": "tool_use", "id": each, "name": "t", "input": {}} for each in ids]
    results = [
        {"type": "tool_result", "tool_use_id": each, "content": content, **fields}
        for each, content in zip(ids, contents, strict=True)
    ]
    return [USER, {"role": "assistant", "content": uses}, {"role": "user", "content": results}]


@pytest.fixture
def sent_as_chat(start, backend):
    async def send(owner="someone", route="messages", **fields):
        backend.is_a(owner)
        rig = await start("defaults: {protocol: chat}")
        async with rig.http.post(f"/v1/{route}", json={"model": "m", **fields}) as response:
            assert response.status == 200, await response.text()
        return backend.seen[-1].json

    return send


PDF = {"type": "document", "source": {"type": "base64", "data": "JVBERi0x"}}
REFERENCE = {"type": "tool_reference", "tool_name": "t"}


@pytest.mark.parametrize(
    ("owner", "content", "fields", "expected"),
    [
        ("someone", [PDF], {}, '[Content of the type "document" was here. You cannot see it.]'),
        ("someone", [PDF | {"source": {"type": "text", "data": "Hi"}, "title": "A"}], {}, "A\nHi"),
        ("someone", [REFERENCE], {}, "You can now call the tool t."),
        ("vllm", [REFERENCE], {}, [{"type": "tool_reference", "name": "t"}]),
        ("someone", "No such file", {"is_error": True}, "Error:\nNo such file"),
        ("someone", "Error: no file", {"is_error": True}, "Error: no file"),
        ("someone", "No such file", {"is_error": False}, "No such file"),
    ],
)
async def test_a_results_content_in_chat(sent_as_chat, owner, content, fields, expected):
    sent = await sent_as_chat(owner, messages=after_results(content, **fields))
    assert sent["messages"][-1]["content"] == expected


@pytest.mark.parametrize(
    ("owner", "roles"), [("vllm", ["tool", "user"] * 2), ("someone", ["tool", "tool", "user"])]
)
async def test_it_is_clear_whose_each_image_is(sent_as_chat, owner, roles):
    image = [{"type": "image", "source": {"type": "url", "url": PICTURE}}]
    messages = (await sent_as_chat(owner, messages=after_results(image, image)))["messages"][2:]
    assert [each["role"] for each in messages] == roles
    assert ("the call c1" in json.dumps(messages)) == (owner != "vllm")


async def test_sglang_gets_the_prompt_of_its_own_route(sent_as_chat):
    sent = await sent_as_chat(
        "sglang",
        system=[text("x-anthropic-billing-header: 1\nRetries: 3"), text("5 files")],
        messages=[USER, {"role": "system", "content": "Late."}],
        thinking={"type": "enabled", "budget_tokens": 2000},
    )
    contents = [each["content"] for each in sent["messages"]]
    assert contents == ["Retries: 3\n5 files", USER["content"] + "\n\n<system>Late.</system>"]
    assert sent["chat_template_kwargs"] == {"thinking": True, "enable_thinking": True}


async def test_the_tools_in_force_at_the_end_of_the_history_are_offered(sent_as_chat):
    changes = [
        {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "a"}},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "b"}},
        {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"name": "c"}}},
    ]
    tools = [{"name": "a", "defer_loading": True}, {"name": "b"}]
    sent = await sent_as_chat(messages=[USER, {"role": "system", "content": changes}], tools=tools)
    assert [each["function"] for each in sent["tools"]] == [{"name": "a"}, {"name": "c"}]


@pytest.mark.parametrize("setting", ["native", "chat"])
async def test_additional_tools_are_declared_and_under_the_allowlist(start, backend, setting):
    rig = await start(f"defaults: {{protocol: {setting}, tools: [set_timer]}}")
    backend.will(calls('{"minutes": "7"}'))
    tools = [{"type": "function", **TIMER["function"]}, {"type": "function", "name": "wipe"}]
    history = [{"type": "additional_tools", "role": "developer", "tools": tools}, USER]
    assert (await rig.ask(("responses", False), [], history=history)).calls == SEVEN
    assert b"set_timer" in backend.seen[0].body and b"wipe" not in backend.seen[0].body


@pytest.mark.parametrize(
    ("arguments", "inputs"), [('{"text": "a"}', ["a"]), ('{"input": "a", "where": "b"}', [])]
)
async def test_a_custom_tool_takes_one_string_under_any_key(chat, backend, arguments, inputs):
    backend.will(calls(arguments, name="patch"))
    response = await chat.sdk.openai.responses.create(model="m", input="Go.", tools=[PATCH])
    assert [
        item.input for item in response.output if getattr(item, "name", "") == "patch"
    ] == inputs


@pytest.mark.parametrize(("length", "is_shortened"), [(59, False), (60, True)])
async def test_a_joined_name_over_64_characters_is_shortened(chat, backend, length, is_shortened):
    async def calls_its_tool(request):
        return await answer(request, calls("{}", name=name_in(await request.json())))

    def name_in(body):
        return body["tools"][0]["function"]["name"]

    backend.will(calls_its_tool)
    tools = [CODEX[2] | {"name": "n" * length}]
    (call,) = (await chat.sdk.openai.responses.create(model="m", input="Go.", tools=tools)).output
    assert (call.namespace, call.name) == ("n" * length, "add")
    assert (len(name_in(backend.seen[0].json)) < 64) == is_shortened


async def test_a_response_with_no_limit_gets_a_high_one_unless_that_is_refused(chat, backend):
    backend.will(fails(400, {"error": "max_tokens is too large"}), GOOD)
    for _ in range(2):
        assert (await chat.ask(("responses", False))).calls == SEVEN
    assert [seen.json.get("max_tokens") for seen in backend.seen] == [32768, None, None]


async def test_ollama_is_not_sent_a_previous_response_that_it_would_ignore(start, backend):
    backend.is_a("library")
    with pytest.raises(ERRORS, match=r"whole conversation each time\. \("):
        await (await start()).ask(("responses", False), previous_response_id="resp_1")
    assert backend.seen == []
