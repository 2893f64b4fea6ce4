"""Requests that a server rejects with a known error, before backends that act as those do."""

import json

import jsonschema
import pytest

from proxy.turn.request import schemas
from tests.support.backend import SEVEN, TIMER, calls, fails, says
from tests.support.clients import ERRORS
from tests.support.suite import tool
from tests.support.traffic import LATE, USER, answered, rejects, said

GOOD = calls('{"minutes": 7}')
CALL = '<tool_call>\n{"name": "set_timer", "arguments": {"minutes": 7}}\n</tool_call>'


def turns(body):
    """A request's roles and texts, as a server hands them to a chat template."""
    found = [("system", json.dumps(body[k])) for k in ("system", "instructions") if body.get(k)]
    for entry in body.get("messages") or body["input"]:
        kind, text = entry.get("type", "message"), json.dumps(entry)
        if kind == "function_call" and found[-1][0] in ("assistant", "calls"):
            found[-1] = "calls", found[-1][1] + text
        elif kind == "function_call" or "tool_calls" in entry or '"tool_use"' in text:
            found.append(("calls", text))
        elif kind == "function_call_output" or '"tool_result"' in text:
            found.append(("tool", text))
        else:
            found.append((entry["role"].replace("developer", "system"), text))
    return found


def has_a_late_system(body):
    return "system" in [role for role, _ in turns(body)[1:]]


def does_not_alternate(body):
    roles = [role for role, _ in turns(body) if role in ("user", "assistant")]
    return has_a_late_system(body) or roles != (["user", "assistant"] * 9)[: len(roles)]


def in_order(body, *words):
    text = "".join(text for _, text in turns(body))
    places = [text.find(word) for word in words]
    return -1 not in places and places == sorted(places)


QWEN = rejects(has_a_late_system, "System message must be at the beginning.", 500)


@pytest.mark.parametrize("tools", [[TIMER], []], ids=["tools", "no-tools"])
async def test_a_late_system_message_is_mended_and_then_costs_nothing(rig, backend, mode, tools):
    backend.will(QWEN)
    assert (await rig.ask(mode, tools, history=LATE)).calls == SEVEN
    assert in_order(backend.seen[1].json, "One.", "Two.", "Go.", "Three.")
    mended = turns(backend.seen[1].json)

    backend.will(QWEN)
    await rig.ask(mode, tools, history=[*LATE, *answered(mode[0], "set_timer")])
    (second,) = backend.seen
    assert turns(second.json)[: len(mended)] == mended
    assert 'rule="system-first",tool=""} 2.0' in await rig.get("metrics")


async def test_a_template_that_objects_to_the_history_leaves_the_schemas_alone(rig, backend, mode):
    error = (
        "Unable to generate parser for this template. Automatic parser generation failed: \n"
        "Error: Jinja Exception: System message must be at the beginning."
    )
    strict = {**TIMER["function"]["parameters"], "additionalProperties": False}
    timer = {**TIMER, "function": {**TIMER["function"], "parameters": strict}}
    backend.will(rejects(has_a_late_system, error))
    assert (await rig.ask(mode, [timer], history=LATE)).calls == SEVEN
    rejected, mended = backend.seen
    assert mended.json["tools"] == rejected.json["tools"]


async def test_a_system_prompt_in_its_own_field_stays_there(rig, backend):
    backend.will(QWEN)
    await rig.ask(("messages", True), system="Zero.", history=LATE[2:])
    assert backend.seen[-1].json["system"] == "Zero."
    await rig.ask(("responses", True), instructions="Zero.", history=LATE)
    assert backend.seen[-1].json["instructions"] == "Zero.\n\nOne.\n\nTwo."


async def test_a_lesson_changes_no_request_that_has_no_need_of_it(rig, backend):
    backend.will(QWEN)
    await rig.ask(history=LATE)
    for model, history in (("m", LATE[:1] + LATE[2:3]), ("other", LATE)):
        backend.will(QWEN)
        body = json.dumps({"model": model, "messages": history, "tools": [TIMER]}, indent=1)
        async with rig.http.post("/v1/chat/completions", data=body):
            assert backend.seen[0].body.decode() == body


async def test_roles_are_made_to_alternate(rig, backend, mode):
    backend.will(rejects(does_not_alternate, "Conversation roles must alternate user/assistant"))
    history = [
        said("assistant", "A."),
        said("user", "B."),
        said("system", "C."),
        said("user", "D."),
    ]
    history += [*answered(mode[0], "set_timer"), said("user", "E.")]
    assert (await rig.ask(mode, history=history)).calls == SEVEN
    assert in_order(backend.seen[-1].json, "A.", "B.", "C.", "D.", "No such tool.", "E.")


async def test_a_merge_keeps_images(rig, backend):
    backend.will(rejects(does_not_alternate, "roles must alternate"))
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    await rig.ask(history=[said("user", [image]), USER])
    assert backend.seen[-1].json["messages"] == [
        said("user", [image, {"type": "text", "text": USER["content"]}])
    ]


async def test_null_content(rig, backend, chat_mode):
    def has_null(body):
        return any(message.get("content") is None for message in body["messages"])

    backend.will(rejects(has_null, "invalid message content type: <nil>"))
    assert (await rig.ask(chat_mode, history=[USER, said("assistant", None), USER])).calls == SEVEN


async def test_the_history_that_our_last_resort_leaves_is_mended_for_mistral(rig, backend, mode):
    def has_both(body):
        return any(role == "calls" and "Coaching." in text for role, text in turns(body))

    backend.will(rejects(has_both, "Assistant message must have either content or tool_calls"))
    history = [USER, *answered(mode[0], "toolmend_error", "Coaching.")]
    assert (await rig.ask(mode, history=history)).calls == SEVEN
    assert in_order(backend.seen[-1].json, "toolmend_error", "Coaching.", "No such tool.")


def has_two_calls(body):
    return any(role == "calls" and text.count("set_timer") > 1 for role, text in turns(body))


LLAMA = rejects(has_two_calls, "This model only supports single tool-calls at once!")


async def test_and_for_llama(rig, backend):
    backend.will(LLAMA)
    made = [{"id": i, "function": {"name": "set_timer", "arguments": "{}"}} for i in "ab"]
    results = [{"role": "tool", "tool_call_id": i, "content": i} for i in "ba"]
    await rig.ask(history=[USER, {"role": "assistant", "tool_calls": made}, *results])
    sent = backend.seen[-1].json["messages"][1:]
    assert [m.get("tool_calls") or m for m in sent] == [made[:1], results[1], made[1:], results[0]]


async def test_a_reask_in_a_form_that_the_server_rejects_costs_no_try(start, backend, mode):
    backend.will(calls("{}", "{}"), LLAMA)
    assert (await (await start("defaults: {retries: 1, peek: never}")).ask(mode)).calls == SEVEN
    assert len(backend.seen) == 3


async def test_if_the_mended_request_fails_too_the_client_gets_the_first_error(rig, backend, mode):
    for later in (fails(400, {"error": "too long"}), fails(503, {"error": "busy"})):
        backend.will(QWEN, later)
        with pytest.raises(ERRORS, match="must be at the beginning"):
            await rig.ask(mode, history=LATE)
        assert len(backend.seen) == 2


@pytest.mark.parametrize(
    "setting", ["mend_requests: false", "disable: [system-first]", "observe: on"]
)
async def test_mends_can_be_switched_off(start, backend, setting):
    backend.will(QWEN)
    async with (await start(f"defaults: {{{setting}}}")).post(messages=LATE) as response:
        assert (response.status, len(backend.seen)) == (500, 1)


async def test_a_schema_that_the_server_cannot_compile_is_plainer_but_still_holds(
    rig, backend, mode
):
    label = {"type": "string", "maxLength": 2000, "description": "A few words"}
    timer = tool("set_timer", {"properties": {"minutes": {"type": "integer"}, "label": label}})

    def grammar(reply):
        return rejects(
            lambda body: "2000" in str(body["tools"]), "failed to parse grammar", 400, reply
        )

    backend.will(grammar(GOOD))
    assert (await rig.ask(mode, [timer])).calls == SEVEN
    assert "A few words" in str(backend.seen[-1].json["tools"])
    backend.will(grammar(calls(json.dumps({"label": "x" * 2001}))))
    assert "at most 2000 characters" in (await rig.ask(mode, [timer])).text


async def test_if_the_plainer_one_fails_too_only_the_shape_is_offered(rig, backend):
    backend.will(rejects(lambda body: "minimum" in str(body["tools"]), "failed to parse grammar"))
    assert (await rig.ask()).calls == SEVEN


@pytest.mark.parametrize(
    ("schema", "plain"),
    [
        (True, {}),
        ({"type": "str", "required": True}, {"type": "string"}),
        ({"type": ["string", "text"], "title": "T"}, {"title": "T"}),
        ({"enum": [], "pattern": "a"}, {}),
        ({"$ref": "#/$defs/none", "minimum": 1}, {"minimum": 1}),
        ({"items": [{}], "maxItems": 5000, "minItems": 1}, {"minItems": 1}),
        ({"properties": {"pattern": {"maxLength": 10}}},) * 2,
        ({"anyOf": [True, {"exclusiveMinimum": True}]}, {"anyOf": [{}, {}]}),
    ],
)
def test_what_a_plainer_schema_lacks(schema, plain):
    result = schemas.plainer({"type": ["object"], "properties": {"a": schema}})
    assert result == {"type": "object", "properties": {"a": plain}}
    jsonschema.Draft202012Validator.check_schema(result)


PLACE = {"type": "object", "properties": {"city": {"type": "string"}}}
NESTED = {
    "$defs": {"Place": PLACE},
    "properties": {
        "to": {"$ref": "#/$defs/Place", "description": "Where"},
        "via": {"items": {"allOf": [{"$ref": "#/$defs/Place"}]}},
    },
}


async def test_references_are_inlined_for_ollama_alone(start, backend, mode):
    inlined = {"to": PLACE | {"description": "Where"}, "via": {"items": PLACE}}
    for owner, schema in (("library", {"properties": inlined}), ("llamacpp", NESTED)):
        backend.is_a(owner)
        backend.will(says("Hi"))
        await (await start()).ask(mode, [tool("go", NESTED)])
        (sent,) = backend.seen[0].json["tools"]
        assert schema in (sent.get("input_schema"), sent.get("function", sent).get("parameters"))


def test_inlining_stops_at_recursion_and_at_its_bound():
    tree = {"$defs": {"T": {"items": {"$ref": "#/$defs/T"}}}, "items": {"$ref": "#/$defs/T"}}
    assert schemas.inlined(tree) == tree | {"items": {"items": {"$ref": "#/$defs/T"}}}
    levels = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(14)}
    fan = {"$defs": levels | {"d14": {}}, "items": {"$ref": "#/$defs/d0"}}
    assert len(json.dumps(schemas.inlined(fan))) < 50_000


def toolless(reply):
    return rejects(
        lambda body: body.get("tools"), "granite:latest does not support tools", 400, reply
    )


async def test_a_model_without_tools_gets_them_by_prompt(rig, backend, mode):
    backend.will(toolless(says(f"On it.\n{CALL}")))
    got = await rig.ask(mode)
    assert (got.text.strip(), got.calls) == ("On it.", SEVEN)
    (role, prompt), _ = turns(backend.seen[1].json)
    assert (role, "minimum" in prompt) == ("system", True)

    backend.will(toolless(says("Done.")))
    history = [USER, *answered(mode[0], "set_timer", "On it.")]
    assert (await rig.ask(mode, history=history)).text == "Done."
    (second,) = backend.seen
    assert [role for role, _ in turns(second.json)] == ["system", "user", "assistant", "user"]
    assert in_order(second.json, "On it.", r"<tool_response>\nNo such tool.\n</tool_response>")


async def test_its_reasks_are_text_too(rig, backend, mode):
    backend.will(*[toolless(says(CALL.replace("7", "0")))] * 2, toolless(says(CALL)))
    assert (await rig.ask(mode)).calls == SEVEN
    assert [role for role, _ in turns(backend.seen[2].json)][-2:] == ["assistant", "user"]


QWENS_EFFORTS = "Unexpected reasoning effort. Supported types are xhigh (default), medium, and low."


@pytest.mark.parametrize(
    ("words", "asked", "sent"),
    [
        (QWENS_EFFORTS, "high", ["high", "medium", "medium", "low"]),
        (QWENS_EFFORTS, "max", ["max", "xhigh", "xhigh", "low"]),
        ("Harmony does not support reasoning_effort='none'", "none", ["none", *["low"] * 3]),
        ('"m" does not support thinking', "high", ["high", None, None, None]),
    ],
)
async def test_an_effort_becomes_the_nearest_that_is_taken(rig, backend, words, asked, sent):
    backend.will(fails(500, {"error": words}), GOOD)
    for effort in (asked, asked, "low"):
        await rig.ask(reasoning_effort=effort)
    assert [seen.json.get("reasoning_effort") for seen in backend.seen] == sent


@pytest.mark.parametrize(
    ("route", "key", "field"),
    [("messages", "messages", "output_config"), ("responses", "input", "reasoning")],
)
async def test_and_so_it_does_in_the_other_protocols(rig, backend, route, key, field):
    backend.will(fails(500, {"error": QWENS_EFFORTS}), GOOD)
    await rig.http.post(f"/v1/{route}", json={key: [USER], field: {"effort": "high", "x": 1}})
    assert backend.seen[1].json[field] == {"effort": "medium", "x": 1}


@pytest.mark.parametrize(
    ("words", "history", "mended"),
    [
        (
            "No user query found",
            [said("system", "S")],
            [said("system", "S"), said("user", "Begin.")],
        ),
        ("No user query found", [USER], None),
        ("prefill is incompatible with thinking", [USER, said("assistant", "")], [USER]),
        ("prefill is incompatible with thinking", [USER, said("assistant", "So")], None),
        (
            "Cannot have 2 or more assistant messages at the end",
            [USER, said("assistant", "A"), said("assistant", "B")],
            [USER, said("assistant", "A\n\nB")],
        ),
    ],
)
async def test_the_first_and_last_turns(rig, backend, words, history, mended):
    backend.will(fails(404, {"error": words}), GOOD)
    async with rig.post(messages=history) as response:
        assert response.status == (200 if mended else 404)
    assert backend.seen[-1].json["messages"] == (mended or history)


async def test_ids_are_hashed_and_images_move_behind_the_results(rig, backend):
    image = {"type": "input_image", "image_url": "data:,"}
    call = {"type": "function_call", "call_id": "toolu_1", "name": "a", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "toolu_1", "output": [image]}
    errors = "alphanumeric strings with length 9!", "Output of tool call should be 'Input text'"
    backend.will(*(fails(400, {"error": words}) for words in errors), GOOD)
    await rig.ask(("responses", False), history=[USER, call, result])
    _, call, result, user = backend.seen[2].json["input"]
    assert (len(call["call_id"]), result["call_id"]) == (9, call["call_id"])
    assert (result["output"], user["content"]) == ("(the image follows)", [image])
