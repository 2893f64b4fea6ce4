"""What must hold for every input. HYPOTHESIS_PROFILE=deep runs far more examples."""

import ast
import copy
import itertools
import json
import re

import json5
from hypothesis import example, given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from repair import Clean, Toolset, Unrepairable
from repair.outcome import Refusal
from repair.reading.reader import Reader
from repair.rules.markup import suspected
from repair.values import Sources
from tests.support.suite import canonical, tool

BITS = [
    *"\"'\\{}[](),: \n\t/`<ab1é😀\u2028",
    '", "',
    '": "',
    "\\n",
    "//",
    "/*",
    "null",
    "True",
    '"}',
]
TEXT = st.one_of(st.text(max_size=8), st.lists(st.sampled_from(BITS), max_size=8).map("".join))
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
JSON = st.recursive(
    st.one_of(st.none(), st.booleans(), st.integers(), FLOATS, TEXT),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)
KEYS = st.sampled_from(["path", "content", "max_depth", "items", "userName", "x"])


def _object(members):
    """A (schema, value) pair from such pairs by key."""
    properties = {key: schema for key, (schema, _) in members.items()}
    schema = {"type": "object", "properties": properties, "required": list(members)}
    return schema, {key: value for key, (_, value) in members.items()}


def _typed(name, values):
    return values.map(lambda value: ({"type": name}, value))


TYPED = st.recursive(
    st.one_of(
        _typed("string", TEXT),
        _typed("integer", st.integers()),
        _typed("number", FLOATS),
        _typed("boolean", st.booleans()),
        st.just(({"enum": ["low", "high"]}, "low")),
    ),
    lambda inner: st.one_of(
        inner.map(lambda pair: ({"type": "array", "items": pair[0]}, [pair[1]] * 2)),
        inner.map(lambda pair: ({"anyOf": [pair[0], {"type": "null"}]}, pair[1])),
        st.dictionaries(KEYS, inner, min_size=1, max_size=3).map(_object),
    ),
    max_leaves=5,
)
CALLS = st.dictionaries(KEYS, TYPED, min_size=1, max_size=4).map(_object)


def _everywhere(change):
    def apply(value):
        if isinstance(value, dict):
            return change({key: apply(item) for key, item in value.items()})
        return change([apply(item) for item in value] if isinstance(value, list) else value)

    return apply


VALUE_DAMAGE = [
    lambda value: value,
    _everywhere(lambda v: {k.upper(): i for k, i in v.items()} if isinstance(v, dict) else v),
    _everywhere(lambda v: json.dumps(v) if isinstance(v, int | float) else v),
    lambda value: {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in value.items()},
    lambda value: {"arguments": value},
    lambda value: [value],
]
TEXT_DAMAGE = [
    json.dumps,
    repr,
    # We keep the backslash of \v and \0, which JSON5 reads as control characters.
    lambda value: (json.dumps if re.search("u000[0b]", json.dumps(value)) else json5.dumps)(value),
    lambda value: json.dumps(value)[:-1] + "," + json.dumps(value)[-1],
    lambda value: json.dumps(value)[:-1],
    lambda value: json.dumps(value) + "}<|im_end|>",
    lambda value: json.dumps(value) * 2,
    lambda value: json.dumps(json.dumps(value)),
    lambda value: f"```json\n{json.dumps(value, indent=1)}\n```",
    lambda value: json.dumps(value, separators=("\n", ":")),
]


def delivered(tools, text, **how):
    outcome = tools.repair("t", text, **how)
    return [] if isinstance(outcome, Unrepairable) else [call.arguments for call in outcome.calls]


def delivers_at_least(share):
    """Make a test of a property that refusing everything would satisfy.

    The property takes `tally` first, and tells it for each example whether a call was delivered.
    """

    def make_test(check):
        def test():
            deliveries = []
            check(lambda calls: deliveries.append(bool(calls)))
            assert sum(deliveries) >= share * len(deliveries) > 0

        return test

    return make_test


@given(CALLS, st.booleans(), st.sampled_from([None, 2]))
def test_a_valid_call_keeps_its_bytes(call, ascii_only, indent):
    text = json.dumps(call[1], ensure_ascii=ascii_only, indent=indent)
    outcome = Toolset([tool("t", call[0])]).repair("t", text)
    is_unchanged = isinstance(outcome, Clean) and outcome.calls[0].arguments == text
    assert is_unchanged or suspected(text, call[1])


@delivers_at_least(0.85)
@given(CALLS, st.sampled_from(VALUE_DAMAGE), st.sampled_from(TEXT_DAMAGE))
def test_a_damaged_call_comes_back_as_it_was_or_is_refused(tally, call, damage, write):
    tally(calls := delivered(Toolset([tool("t", call[0])]), write(damage(call[1]))))
    for text in calls:
        assert canonical(json.loads(text)) == canonical(call[1])


@given(CALLS, st.sampled_from(["stop", "unknown", "length"]))
def test_no_prefix_gives_a_changed_or_shortened_value(call, ending):
    def within(part, whole):
        if isinstance(part, dict):
            return all(within(value, whole[key]) for key, value in part.items())
        return canonical(part) == canonical(whole)

    tools, text = Toolset([tool("t", {**call[0], "required": []})]), json.dumps(call[1])
    for end in range(len(text)):
        for arguments in delivered(tools, text[:end], ending=ending):
            assert ending == "stop"
            assert within(json.loads(arguments), call[1])
    # A space shows that a last number is whole, so that only the brace is missing.
    last = list(call[1].values())[-1]
    if ending == "stop" and not isinstance(last, str):
        assert delivered(tools, text[:-1] + " ")


@delivers_at_least(0.25)
@given(CALLS, st.data())
def test_what_is_delivered_is_valid_and_a_second_repair_changes_nothing(tally, call, data):
    schema, tools = call[0], Toolset([tool("t", call[0])])
    value = call[1] | data.draw(st.dictionaries(KEYS, JSON, max_size=1))
    text = data.draw(st.sampled_from(TEXT_DAMAGE))(data.draw(st.sampled_from(VALUE_DAMAGE))(value))
    at = data.draw(st.integers(0, len(text)))
    text = (
        text[:at]
        + data.draw(st.sampled_from(["", *BITS]))
        + text[at + data.draw(st.integers(0, 1)) :]
    )
    tally(calls := delivered(tools, text))
    for arguments in calls:
        assert Draft202012Validator(schema).is_valid(json.loads(arguments))
        assert isinstance(tools.repair("t", arguments), Clean)


@given(JSON)
def test_the_reader_agrees_with_json_json5_and_python(value):
    def read(text, **how):
        reader = Reader(text, Sources(), **how)
        parsed, end = reader.value(0)
        assert end == len(text)
        return canonical(json.loads(reader.sources.dump(parsed)))

    for text in (json.dumps(value), json.dumps(value, ensure_ascii=False, indent=1)):
        assert read(text) == canonical(json.loads(text))
    assert read(repr(value), python=True) == canonical(ast.literal_eval(repr(value)))
    text = json5.dumps(value, indent=1)
    # json5 drops the backslash of \v and \0, which we keep; keys with escapes are only JSON5's.
    if "\\v" not in text and "\\0" not in text and "\\u" not in text:
        try:
            assert read(text) == canonical(json5.loads(text))
        except Refusal:
            assert not text.isascii()


SCHEMA_WORDS = "type properties items required anyOf oneOf allOf not if $ref enum pattern minimum"
SCHEMAS = st.recursive(
    JSON | st.sampled_from(["#", "object", "string", "#/properties/x"]),
    lambda inner: (
        st.dictionaries(st.sampled_from([*SCHEMA_WORDS.split(), "x"]), inner, max_size=3)
        | st.lists(inner, max_size=2)
    ),
    max_leaves=8,
)


@delivers_at_least(0.05)
@given(SCHEMAS, TEXT | st.just("t"), TEXT | JSON | st.dictionaries(KEYS, JSON).map(json.dumps))
@example({}, "t", '{"a":' * 5000)
@example({}, "t", '{"a": "\ud800", "\udfff": 1e999,}')
@example({"properties": {"x": {"type": "integer"}}}, "t", '{"x": "1e999"}')
def test_no_input_raises_or_is_changed(tally, schema, name, arguments):
    before = copy.deepcopy((schema, arguments))
    outcome = Toolset([tool("t", schema)]).repair(name, arguments)
    assert (schema, arguments) == before
    tally(not isinstance(outcome, Unrepairable))
    assert outcome.coaching.encode() if isinstance(outcome, Unrepairable) else outcome.calls


def test_white_space_that_json_forbids_is_never_delivered():
    tools = Toolset([tool("t")])
    text = '{"a":[1,{"b c":null}],"d":"e"}'
    spaces = [chr(code) for code in range(0x3001) if chr(code).isspace()] + ["\ufeff"]
    for space, at in itertools.product(spaces, range(len(text) + 1)):
        for arguments in delivered(tools, text[:at] + space + text[at:]):
            assert len(json.loads(arguments)) == 2
    assert all(delivered(tools, text.replace(":", f"{space}:")) for space in spaces)
