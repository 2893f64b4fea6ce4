"""The last resort for each client, and what a client takes beyond its schemas."""

import json

import jsonschema
import pytest

from tests.support.backend import SEVEN, TIMER, calls, says
from tests.support.suite import tool
from tests.support.traffic import AGENTS, BAD, GOOD, USER, answered, message, names

PI = "You are an assistant operating inside pi, a coding agent harness."
WRONG = {"toolmend_error": True}
CLOSED = {
    "type": "object",
    "properties": {"cmd": {"type": "string"}},
    "additionalProperties": False,
}


@pytest.mark.parametrize("finish", ["tool_calls", "length"])
async def test_the_error_goes_into_the_text_and_into_a_call(start, backend, mode, finish):
    backend.will(calls('{"minutes": 7}', '{"minutes": ', finish=finish))
    got = await (await start("defaults: {on_failure: tool, retries: 0}")).ask(mode)
    assert (got.all_calls, got.finish) == (
        [*SEVEN, ("toolmend_error", {"error": got.text})],
        "tool_calls",
    )
    assert got.text.startswith('[toolmend] The call to "set_timer" did not run.')


@pytest.mark.parametrize("agent", AGENTS)
async def test_a_known_agent_gets_the_call_unless_the_profile_says_message(start, backend, agent):
    backend.will(BAD)
    assert names(await message(await start(), agent)) == ["toolmend_error"]
    assert names(await message(await start("defaults: {on_failure: message}"), agent)) == []


@pytest.mark.parametrize(
    ("role", "prompt", "profile", "finish"),
    [
        ("system", "Be brief.", "", "length"),
        ("user", PI, "", "length"),
        ("system", PI, "", "tool_calls"),
        ("system", "Be brief.", "client: langchain", "tool_calls"),
        ("system", "Be brief.", "on_failure: tool", "tool_calls"),
    ],
)
async def test_only_an_unknown_client_is_told_of_a_cut(
    start, backend, role, prompt, profile, finish
):
    backend.will(calls('{"minutes": ', finish="length"))
    rig = await start(f"defaults: {{{profile}}}")
    got = await rig.ask(history=[{"role": role, "content": prompt}, USER])
    assert ([name for name, _ in got.all_calls], got.finish) == (["toolmend_error"], finish)
    assert len(backend.seen) == (2 if finish == "length" else 1)


@pytest.mark.parametrize(
    ("prompt", "last_tool", "made"),
    [
        ("You are Cline, an agent.", "submit_and_exit", []),
        ("You are Cline, an agent.", "ask_question", ["toolmend_error"]),
        ("You are an agent.", "submit_and_exit", ["toolmend_error"]),
    ],
)
async def test_cline_gets_text_only_in_yolo_mode(rig, backend, prompt, last_tool, made):
    backend.will(BAD)
    history = [{"role": "system", "content": prompt}, USER]
    assert names(await message(rig, messages=history, tools=[TIMER, tool(last_tool)])) == made


@pytest.mark.parametrize(
    ("choice", "made"),
    [
        ("auto", "toolmend_error"),
        ("required", "toolmend_error"),
        ({"type": "function", "function": {"name": "set_timer"}}, "set_timer"),
    ],
)
async def test_an_unknown_client_gets_a_name_that_it_has_demanded(rig, backend, choice, made):
    backend.will(BAD)
    assert names(await message(rig, tool_choice=choice)) == [made]


async def test_after_three_in_a_row_a_hopeless_model_is_stopped(start, backend, mode):
    rig = await start("defaults: {on_failure: tool, retries: 0}")
    error, good = answered(mode[0], "toolmend_error"), answered(mode[0], "set_timer")
    renamed = answered(mode[0], "invalid", "[toolmend] The call did not run.")
    backend.will(BAD)
    for history, goes_on in (
        (error * 2, True),
        (error * 3, False),
        (renamed * 3, False),
        (error * 3 + good + error * 2, True),
    ):
        assert bool((await rig.ask(mode, history=[USER, *history])).all_calls) == goes_on


async def test_an_error_never_travels_under_a_declared_name_or_under_none(start, backend):
    rig = await start("defaults: {on_failure: tool, retries: 0}")
    backend.will(BAD)
    assert (await rig.ask(tools=[TIMER, tool("toolmend_error")])).all_calls == []
    assert (await rig.ask(tool_choice="none")).all_calls == []


async def test_usage_is_that_of_one_context_and_the_whole_cost_stands_apart(rig, backend, mode):
    backend.will(BAD | {"tokens": 11}, BAD | {"tokens": 100}, GOOD | {"tokens": 13})
    got = await rig.ask(mode)
    assert (got.prompt_tokens, got.tokens) == (5, 24)
    backend.will(BAD)
    async with rig.post() as response:
        reply = await response.json()
    assert reply["usage"] == {"prompt_tokens": 5, "completion_tokens": 10, "total_tokens": 15}
    assert reply["toolmend"]["usage"] == {key: 3 * count for key, count in reply["usage"].items()}


@pytest.mark.parametrize(
    ("agent", "prompt", "name", "passes"),
    [
        ("claude", "Deferred tools:\nWebFetch\nmcp__notes__add", "WebFetch", True),
        ("claude", "You may load mcp__notes__add, too.", "mcp__notes__add", True),
        ("qwen", '- "mcp__notes__add": "Add a note"', "mcp__notes__add", True),
        ("claude", "You may load mcp__notes__add_all.", "mcp__notes__add", False),
        ("claude", "Commands run in a shell of their own.", "shell", False),
        ("opencode", "mcp__notes__add", "mcp__notes__add", False),
    ],
)
async def test_a_tool_that_only_the_prompt_names(start, backend, agent, prompt, name, passes):
    rig = await start("defaults: {retries: 0, on_failure: message}")
    history = [{"role": "system", "content": prompt}, USER]
    backend.will(calls('{"title": "x"}', name=name))
    assert names(await message(rig, agent, messages=history)) == [name] * passes


async def test_but_not_if_it_is_cut_or_not_allowed_or_named_by_a_result(start, backend):
    rig = await start("defaults: {retries: 0, on_failure: message}\nprofiles: {few: {tools: [a]}}")
    name = "mcp__notes__add"
    listed = [{"role": "system", "content": name}, USER]
    backend.will(calls('{"title": "x', name=name))
    assert names(await message(rig, "claude", messages=listed)) == []
    backend.will(calls("{}", name=name))
    assert names(await message(rig, "claude", messages=listed, model="few")) == []
    assert names(await message(rig, "claude", messages=[{"role": "tool", "content": name}])) == []


@pytest.mark.parametrize(
    ("agent", "schema", "key", "passes"),
    [
        ("codex", CLOSED, "description", True),
        ("codex", CLOSED, "dry_run", False),
        (None, CLOSED, "description", False),
        (None, {"$schema": "https://json-schema.org/draft/2020-12/schema"} | CLOSED, "note", True),
        (
            "claude",
            {"$schema": "https://json-schema.org/draft/2020-12/schema"} | CLOSED,
            "x",
            False,
        ),
    ],
)
async def test_an_undeclared_key_passes_where_the_client_ignores_it(
    start, backend, agent, schema, key, passes
):
    rig = await start("defaults: {retries: 0, on_failure: message}")
    sent = json.dumps({"cmd": "ls", key: "List the files"})
    backend.will(calls(sent, name="run"))
    got = await message(rig, agent, tools=[tool("run", schema)])
    assert [call["function"]["arguments"] for call in got.get("tool_calls", ())] == [sent] * passes


async def test_words_are_not_made_into_an_error_call(rig, backend):
    backend.will(says("Done."))
    assert await message(rig, "opencode") == {"role": "assistant", "content": "Done."}


async def test_the_error_takes_the_place_of_the_arguments(start, backend, mode):
    backend.will(calls('{"minutes": 0}', '{"minutes": 7}'))
    got = await (await start("defaults: {on_failure: call, retries: 0}")).ask(mode)
    assert got.calls == [("set_timer", {"toolmend_error": got.text, "minutes": WRONG}), *SEVEN]


@pytest.mark.parametrize(
    ("properties", "wrong"),
    [
        ({"n": {"type": "integer"}}, {"n": WRONG}),
        ({"n": {"type": "integer", "default": 0}}, {"n": WRONG}),
        ({"n": {"anyOf": [{"type": "string"}, {"type": "null"}]}}, {"n": WRONG}),
        ({"n": {"enum": ["a", "b"]}}, {"n": WRONG}),
        ({"n": {"type": "array"}}, {"n": WRONG}),
        ({"n": {"type": "object"}}, {"n": ["toolmend_error"]}),
        ({"any": {}, "rows": {"type": "array"}, "n": {"type": "boolean"}}, {"n": WRONG}),
        ({"n": {}}, None),
        ({}, None),
    ],
)
async def test_they_hold_a_value_that_no_validator_takes(start, backend, properties, wrong):
    schema = {"type": "object", "properties": properties}
    backend.will(calls('{"n": ', name="purge"))
    rig = await start("defaults: {on_failure: call, retries: 0}")
    got = await rig.ask(tools=[tool("purge", schema)])
    assert got.calls == ([("purge", {"toolmend_error": got.text} | wrong)] if wrong else [])
    assert not any(jsonschema.Draft7Validator(schema).is_valid(values) for _, values in got.calls)


async def test_and_never_for_a_tool_that_is_ruled_out(start, backend):
    other = tool("other", {})
    named = {"type": "function", "function": {"name": "other"}}
    backend.will(GOOD)
    rig = await start("defaults: {retries: 0}")
    assert names(await message(rig, tools=[TIMER, other], tool_choice=named)) == []


@pytest.mark.parametrize(
    ("earlier", "carries"),
    [
        ([{"toolmend_error": "No."}] * 2, True),
        ([{"toolmend_error": "No."}] * 3, False),
        ([{"label": "toolmend_error"}] * 3, True),
    ],
)
async def test_it_too_stops_after_three_in_a_row(start, backend, earlier, carries):
    history = [USER]
    for arguments in earlier:
        made = {"id": "a", "function": {"name": "set_timer", "arguments": json.dumps(arguments)}}
        history += [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "content": "No."}]
    backend.will(BAD)
    rig = await start("defaults: {on_failure: call, retries: 0}")
    assert names(await message(rig, messages=history)) == ["set_timer"] * carries


@pytest.mark.parametrize(
    ("headers", "made"),
    [
        ({"User-Agent": "Agents/Python 0.28.0"}, ["set_timer"]),
        ({"User-Agent": "pydantic-ai/2.82.0"}, ["toolmend_error"]),
        ({"X-Stainless-Helper-Method": "runTools"}, ["toolmend_error"]),
        ({"X-Stainless-Helper-Method": "stream"}, ["toolmend_error"]),
    ],
)
async def test_a_framework_is_known_by_its_headers(rig, backend, headers, made):
    backend.will(BAD)
    async with rig.post(headers) as response:
        assert names((await response.json())["choices"][0]["message"]) == made


@pytest.mark.parametrize(
    ("about", "value"), [("The final answer to the problem", 42), ("It", "42")]
)
async def test_only_smolagents_final_answer_takes_any_value(rig, backend, about, value):
    answer = {"type": "string", "description": about}
    backend.will(calls('{"answer": 42}', name="final_answer"))
    got = await rig.ask(tools=[tool("final_answer", {"properties": {"answer": answer}})])
    assert got.calls == [("final_answer", {"answer": value})]
