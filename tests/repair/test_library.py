"""The public API, and rules that the case suite cannot express."""

import asyncio
import json
import subprocess
import sys
from types import SimpleNamespace

import ollama
import openai
import pytest
from jsonschema import Draft202012Validator

import repair
from repair import Call, Clean, Posture, Repaired, ToolRepair, Toolset, Unrepairable
from tests.support.backend import fails
from tests.support.suite import tool

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def run(properties, arguments, posture=None, *, name="t", strict=False, ending="stop", **schema):
    tools = Toolset(
        [tool(name, {"type": "object", "properties": properties, **schema}, strict=strict)]
    )
    return tools.repair(name, arguments, posture=posture or Posture(), ending=ending)


def text_of(outcome):
    (call,) = outcome.calls
    return call.arguments


def test_the_public_names_stay():
    assert sorted(repair.__all__) == [
        *("Call", "Clean", "Ending", "Hint", "Outcome", "Posture", "Repaired", "Rescued"),
        *("Rescuer", "ToolRepair", "Toolset", "Unrepairable", "rescue"),
    ]


def test_the_library_loads_nothing_of_the_proxy():
    code = "import repair, sys; print({'proxy', 'aiohttp', 'asyncio'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_bad_use_names_its_cause():
    with pytest.raises(ValueError, match=r"tools\[1\] has no function name"):
        Toolset([tool("a"), {"type": "function", "function": {}}])
    with pytest.raises(ValueError, match="disable: 'comma'"):
        Posture(disable={"comma"})
    with pytest.raises(ValueError, match="ending: 'cut'"):
        Toolset([]).repair("a", "{}", ending="cut")


def test_numbers_keys_and_characters_are_kept():
    outcome = run(
        {}, '{"z": 1.10, "a": 1234567890123456789012, "e": 1E-7, "n": -0, "s": "é\\ud800",}'
    )
    assert (
        text_of(outcome) == '{"z":1.10,"a":1234567890123456789012,"e":1E-7,"n":-0,"s":"é\\ud800"}'
    )


def test_a_number_for_a_string_keeps_its_sign():
    assert text_of(run({"tel": TEXT}, '{"tel": +4712345678}')) == '{"tel":"+4712345678"}'


def test_over_one_mib_a_valid_call_passes_and_a_broken_one_is_refused():
    valid = json.dumps({"a": "x" * (1 << 20), "other": 1})
    assert run({"a": TEXT}, valid) == Clean((Call("t", valid),))
    assert run({"a": TEXT}, valid[:-1] + ",}").reason == "too-large"
    assert isinstance(run({"a": TEXT}, valid[:1000000] + '",}'), Repaired)


def test_glued_objects_are_at_most_128_calls():
    glued = [json.dumps({"a": number}) for number in range(129)]
    assert len(run({"a": WHOLE}, "".join(glued[:128])).calls) == 128
    assert run({"a": WHOLE}, "".join(glued)).reason == "too-large"


def test_deep_nesting_passes_if_valid_and_is_otherwise_refused():
    assert isinstance(run({}, '{"a":' + "[" * 200 + "]" * 200 + "}"), Clean)
    assert run({}, '{"a":' + "[" * 200_000).reason == "too-large"


def test_a_schema_nested_without_end_refuses_nothing():
    schema = TEXT
    for _ in range(5000):
        schema = {"allOf": [schema]}
    assert isinstance(run({"a": schema}, '{"a": 1}'), Clean)


def test_nested_unions_do_not_explode():
    def branch(kind):
        properties = {"child": {"$ref": "#/$defs/n"}, "kind": {"const": kind}, "n": WHOLE}
        return {"type": "object", "properties": properties, "required": ["kind"]}

    sent, meant = {"kind": "a", "n": "1"}, {"kind": "a", "n": 1}
    for _ in range(50):
        sent, meant = {"child": sent, "kind": "b"}, {"child": meant, "kind": "b"}
    defs = {"$defs": {"n": {"anyOf": [branch("a"), branch("b")]}}}
    outcome = run({"x": {"$ref": "#/$defs/n"}}, json.dumps({"x": sent}), **defs)
    assert json.loads(text_of(outcome)) == {"x": meant}


@pytest.mark.filterwarnings("ignore:Automatically retrieving remote references")
async def test_no_reference_is_fetched(backend, tmp_path):
    backend.will(fails(200, TEXT | {"$schema": Draft202012Validator.META_SCHEMA["$id"]}))
    (tmp_path / "s.json").write_text('{"type": "string"}')
    refs = {"a": {"$ref": f"{backend.url}/s.json"}, "b": {"$ref": (tmp_path / "s.json").as_uri()}}
    root = {"$schema": f"{backend.url}/meta", "$id": backend.url}
    # In a thread, so that the backend is free to answer, and note, any request that is made.
    outcome = await asyncio.to_thread(run, refs, '{"a": 1, "b": 1,}', **root)
    assert text_of(outcome) == '{"a":1,"b":1}'
    assert backend.seen == []

    await asyncio.to_thread(Draft202012Validator(refs["a"]).is_valid, 1)  # this one does fetch
    assert [seen.target for seen in backend.seen] == ["/s.json"]


@pytest.mark.parametrize(
    ("mode", "closed", "expected"),
    [
        ("auto", False, '{"a": 1, "b": 2}'),
        ("auto", True, None),
        ("reject", False, None),
        ("allow", True, '{"a": 1, "b": 2}'),
        ("drop", True, '{"a":1}'),
        ("drop", False, '{"a":1}'),
    ],
)
def test_unknown_keys(mode, closed, expected):
    outcome = run({"a": WHOLE}, '{"a": 1, "b": 2}', Posture(mode), additionalProperties=not closed)
    assert (None if isinstance(outcome, Unrepairable) else text_of(outcome)) == expected


def test_strict_fills_in_null_but_never_a_default():
    nullable = {"type": ["integer", "null"]}
    properties = {"a": nullable, "b": {**nullable, "default": 3}}
    assert text_of(run(properties, "{}", strict=True, required=["a", "b"])) == '{"a":null}'
    assert run(properties, "{}", required=["a", "b"]).reason == "missing-required"


def test_a_posture_adds_aliases_and_tool_repairs():
    posture = Posture(
        aliases={"loc": "place"}, tool_repairs={"t": ToolRepair(("steps[].brief",), "unescape")}
    )
    steps = {"type": "array", "items": {"properties": {"brief": TEXT}}}
    sent = {"loc": "x", "steps": [{"brief": "a\\nb\\nc"}]}
    outcome = run({"place": TEXT, "steps": steps}, json.dumps(sent), posture)
    assert json.loads(text_of(outcome)) == {"place": "x", "steps": [{"brief": "a\nb\nc"}]}


@pytest.mark.parametrize(
    "value",
    [
        "split on \\n or \\t here",
        "a\\nb\\nc" + "x" * (1 << 20),
        r"Delete src\test\new",
        r"See lib\new\notes.md",
        r"Read src\new\notes first",
        r"app\node_modules\next is too big",
    ],
    ids=len,
)
def test_task_leaves_mentioned_escapes_and_long_text(value):
    assert isinstance(run({"task": TEXT}, json.dumps({"task": value}), name="task"), Clean)


@pytest.mark.parametrize(
    "value",
    [r"one\ntwo\nthree", r"line one\nline two\nline three", r"Do this:\nbuild\ntest"],
)
def test_task_decodes_lines_that_only_resemble_a_path(value):
    outcome = run({"task": TEXT}, json.dumps({"task": value}), name="task")
    assert json.loads(text_of(outcome)) == {"task": value.replace("\\n", "\n")}


@pytest.mark.parametrize(
    ("sent", "seen", "kept"),
    [
        ('{"topic": "(.*?)</parameter>"}', ["a", "<parameter>1</parameter>"], True),
        ('{"topic": "(.*?)</parameter>"}', ["a parameter", "</arg_value>"], False),
        ('{"topic": "(.*?)</parameter>", "most": "1"}', ["</parameter>"], False),
        ('{"topic": "a</parameter><parameter=most>1"}', ["</parameter>"], True),
        ('{"topic": "a]<]minimax[>["}', ["It writes ]<]minimax[>[ first."], True),
    ],
)
def test_in_a_valid_call_a_tag_that_the_conversation_holds_is_data(sent, seen, kept):
    properties = {"topic": TEXT, "most": {"type": "integer"}}
    tools = Toolset([{"name": "grep", "parameters": {"properties": properties}}])
    assert isinstance(tools.repair("grep", sent, seen=seen), Clean) == kept
    assert isinstance(tools.repair("grep", sent), Repaired)


def test_yield_leaves_a_result_that_is_declared_a_string():
    assert isinstance(run({"result": TEXT}, '{"result": "{\\"a\\": 1}"}', name="yield"), Clean)


@pytest.mark.parametrize("text", ['{"a": "x"', "", '{"a": "x"}{"a'])
def test_without_a_finish_reason_only_a_whole_object_counts(text):
    assert isinstance(run({"a": TEXT}, text), Repaired)
    assert run({"a": TEXT}, text, ending="unknown").reason == "cut-off"


def test_coaching_spells_out_each_fault():
    properties = {
        "unit": {"enum": ["c", "f"]},
        "days": {**WHOLE, "minimum": 1, "maximum": 7},
        "stops": {"type": "array", "items": {"properties": {"city": TEXT}, "required": ["city"]}},
    }
    outcome = run(
        properties, '{"unit": null, "days": 9, "stops": [{"town": "x"}]}', required=["unit"]
    )
    assert outcome.coaching.split("\n") == [
        '[toolmend] The call to "t" did not run.',
        '- "unit" must be one of "c", "f", but was null',
        '- "days" must be an integer, at least 1, at most 7, but was 9',
        '- "stops[0].city" is missing: it must be a string (you sent "town" instead)',
        "Call t again with corrected arguments.",
    ]


def test_coaching_and_hints_stay_short():
    numbers = {"a": {"type": "array", "items": WHOLE}}
    assert len(run(numbers, json.dumps({"a": ["x" * 500] * 500})).coaching) < 1500
    assert len(run(numbers, json.dumps({"a": ["1"] * 500})).hints) == 32


NEEDS_N = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.mark.parametrize(
    "definition",
    [
        {"name": "t", "input_schema": NEEDS_N},
        {"type": "custom", "name": "t", "input_schema": NEEDS_N},
        {"name": "t", "inputSchema": NEEDS_N},
        ollama.Tool(function={"name": "t", "parameters": NEEDS_N}),
        openai.types.responses.FunctionTool(type="function", name="t", parameters=NEEDS_N),
        SimpleNamespace(name="t", params_json_schema=NEEDS_N),
    ],
)
def test_every_form_of_a_definition_is_read(definition):
    tools = Toolset([definition])
    assert tools.repair("t", "{}").reason == "missing-required"
    assert tools.repair("t", '{"n": "1"}').calls[0].arguments == '{"n":1}'


def test_an_object_whose_schema_is_hidden_is_no_tool():
    with pytest.raises(ValueError, match=r"tools\[0\] is not"):
        Toolset([SimpleNamespace(name="t")])


@pytest.mark.parametrize(
    ("ending", "runs"),
    [
        ("tool_calls", True),
        ("end_turn", True),
        (None, True),
        ("max_tokens", False),
        ("abort", False),
    ],
)
def test_a_finish_reason_is_an_ending(ending, runs):
    outcome = Toolset([tool("t", NEEDS_N)]).repair("t", '{"n": 1}', ending=ending)
    assert hasattr(outcome, "calls") == runs


def test_rescue_takes_one_result_as_a_string_and_no_text():
    tools, text = (
        Toolset([tool("t", NEEDS_N)]),
        '<tool_call>{"name": "t", "arguments": {"n": 1}}</tool_call>',
    )
    assert repair.rescue(text, tools).outcomes
    assert not repair.rescue(text, tools, results=f"It says: {text}").outcomes
    assert repair.rescue(None, tools) == repair.Rescued("", (), ())


def test_a_rescuer_shows_prose_at_once_and_holds_the_call():
    rescuer = repair.Rescuer(Toolset([tool("t", NEEDS_N)]))
    shown = [
        rescuer.feed(piece) for piece in ("Now.", None, "\n<function=t>", '{"n": 1}</function>')
    ]
    assert "".join(shown).strip() == shown[0] == "Now."
    assert [each.calls for each in rescuer.finish("stop").outcomes] == [
        (repair.Call("t", '{"n":1}'),)
    ]
