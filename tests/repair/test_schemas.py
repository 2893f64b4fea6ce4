"""Sound schemas refuse no valid call, and no schema causes unbounded work."""

import json

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from jsonschema import Draft7Validator, Draft202012Validator

from repair import Clean, Repaired, Toolset, Unrepairable
from repair.schema import limits, validators
from tests.support.suite import tool

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
EMAIL = {"format": "email"}


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def judge(schema, arguments):
    return Toolset([tool("t", schema)]).repair("t", json.dumps(arguments))


def delivered(schema, arguments):
    (call,) = judge(schema, arguments).calls
    return json.loads(call.arguments)


def chain(length, link, last):
    """`value` is judged by a chain of definitions. `link` makes each from the next."""
    defs = {f"d{n}": link(ref(f"d{n + 1}")) for n in range(length)}
    return {**record("value", value=ref("d0")), "$defs": {**defs, f"d{length}": last}}


TREE = {"$id": "urn:example:tree", **record(kids={"type": "array", "items": {"$ref": "#"}})}
SOUND = {
    "draft 7 ignores what stands beside a reference": (
        {**DRAFT_7, **record(a={"$ref": "#/definitions/a", **WHOLE}), "definitions": {"a": TEXT}},
        {"a": "x"},
        {"a": True},
    ),
    "draft 7 has no later keywords": (
        {**DRAFT_7, **record(a=TEXT), "dependentRequired": {"a": ["b"]}},
        {"a": "x"},
        {"a": True},
    ),
    "a reference starts at the nearest id": (
        record("tree", tree=TREE),
        {"tree": {"kids": [{"kids": []}]}},
        {"tree": {"kids": [{"kids": True}]}},
    ),
    "a relative reference names a sibling": (
        {"$id": "https://a.invalid/x/r", **record(a={"$ref": "s"}, b={"$id": "/x/s", **WHOLE})},
        {"a": 1},
        {"a": "x"},
    ),
    "a skipped condition leaves no key unevaluated": (
        record(to=TEXT)
        | {"if": record(to=EMAIL), "then": record(cc=TEXT), "unevaluatedProperties": False},
        {"to": "a@b.c", "cc": "x"},
        {"to": True},
    ),
    "additionalProperties true evaluates every key": (
        {"allOf": [record(a=TEXT) | {"additionalProperties": True}]}
        | {"unevaluatedProperties": False},
        {"b": 1},
        {"a": True},
    ),
    "an unchecked format does not count as a match": (
        record(a={"type": "array", "contains": EMAIL, "maxContains": 1}),
        {"a": ["a@b.c", "x"]},
        {"a": []},
    ),
    "escaped angle brackets are characters": (
        record(a={"pattern": r"^\<\w+\>\\<$"}),
        {"a": "<b>\\<"},
        {"a": "b\\<"},
    ),
    "leading lookaheads are checked": (
        record(a={"pattern": r"^(?!\.)(?=.*(x|y))[\w.]+$"}),
        {"a": "a.x"},
        {"a": ".x"},
    ),
    "a pattern that may backtrack is skipped": (
        record(a={**TEXT, "pattern": r"^(a|a)*\1c|b"}),
        {"a": "a" * 40 + "b"},
        {"a": True},
    ),
    "additionalProperties true makes keys data": (
        record(HTTP_PROXY=TEXT) | {"additionalProperties": True},
        {"http_proxy": "a", "Http-Proxy": "b"},
        {"HTTP_PROXY": True},
    ),
}


@pytest.mark.parametrize(("schema", "valid", "invalid"), SOUND.values(), ids=SOUND)
def test_a_sound_schema_is_evaluated_as_it_is_meant(schema, valid, invalid):
    assert isinstance(judge(schema, valid), Clean)
    assert isinstance(judge(schema, invalid), Unrepairable)


KEYS = st.sampled_from("abc")
VALUES = st.recursive(
    st.sampled_from([1, 2.5, "x", "1", None, True]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=3,
)
ONE = "not if then else items contains additionalProperties unevaluatedProperties unevaluatedItems"
LEAVES = [True, False, TEXT, WHOLE, EMAIL, ref("d"), {"required": ["a"]}, {"maxContains": 1}]


def _keywords(inner):
    several = st.sampled_from(["allOf", "anyOf", "oneOf", "prefixItems"])
    pairs = st.one_of(
        st.tuples(st.sampled_from(ONE.split()), inner),
        st.tuples(several, st.lists(inner, min_size=1, max_size=2)),
        st.tuples(st.just("properties"), st.dictionaries(KEYS, inner, max_size=2)),
        st.sampled_from([pair for leaf in LEAVES[2:] for pair in leaf.items()]),
    )
    return st.lists(pairs, max_size=3).map(dict)


@given(
    _keywords(st.recursive(st.sampled_from(LEAVES), _keywords, max_leaves=5)),
    st.dictionaries(KEYS, VALUES, max_size=3),
    st.sampled_from([(Draft202012Validator, {}), (Draft7Validator, DRAFT_7)]),
)
def test_what_an_independent_validator_accepts_is_clean(schema, arguments, draft):
    validator, signature = draft
    schema = {**schema, **signature, "$defs": {"d": record(a=EMAIL, b=TEXT)}}
    assume(validator(schema).is_valid(arguments))
    assert isinstance(judge(schema, arguments), Clean)


def test_a_fan_out_within_the_limits_is_explained_without_listing_every_way():
    schema = chain(20, lambda rest: {"allOf": [rest, rest]}, {"type": "array", "minItems": 2})
    assert "has less than 2 items" in judge(schema, {"value": [1]}).coaching


def test_a_recursive_union_is_explained_without_listing_every_way():
    node = {"anyOf": [record(child=ref("n")), record(child=ref("n"), other=TEXT)]}
    schema = {**record(child=ref("n")), "minProperties": 2, "$defs": {"n": node}}
    value = {}
    for _ in range(40):
        value = {"child": value}
    assert "has less than 2 properties" in judge(schema, value).coaching


def test_coaching_says_what_a_condition_asks():
    schema = record(kind=TEXT) | {"if": record(kind={"const": "a"}), "then": record("size")}
    assert '"size" is a required property' in judge(schema, {"kind": "a"}).coaching


def _nested_unevaluated(depth):
    schema = {}
    for _ in range(depth):
        schema = {"anyOf": [schema], "unevaluatedProperties": False}
    return schema


OVER_A_LIMIT = {
    "checks": chain(40, lambda rest: {"allOf": [rest, rest]}, WHOLE),
    "branch trials": chain(16, lambda rest: {"anyOf": [rest, rest]}, WHOLE),
    "multiplied unions": record(value={"allOf": [{"anyOf": [WHOLE, WHOLE]}] * 30}),
    "unions in a row": chain(limits.MAX_CHAIN, lambda rest: {"anyOf": [rest]}, WHOLE),
    "definitions": chain(limits.MAX_DEFINITIONS, lambda rest: {**WHOLE, "items": rest}, WHOLE),
    "subschemas": record(value=WHOLE) | {"allOf": [True] * limits.MAX_SUBSCHEMAS},
    "unevaluated keywords": _nested_unevaluated(25),
    "a loop": chain(1, lambda rest: {"allOf": [rest]}, {"anyOf": [ref("d0"), ref("d0")]}),
}


@pytest.mark.parametrize("schema", OVER_A_LIMIT.values(), ids=OVER_A_LIMIT)
def test_past_a_limit_a_schema_refuses_nothing_and_syntax_is_still_repaired(schema):
    outcome = Toolset([tool("t", schema)]).repair("t", '{"value": "x",}')
    assert isinstance(outcome, Repaired)
    assert outcome.calls[0].arguments == '{"value":"x"}'


def test_many_unions_on_one_value_are_described_without_splitting_them_all():
    schema = record("value", value={"allOf": [{"anyOf": [WHOLE, TEXT]} for _ in range(1200)]})
    assert "it must be an integer" in judge(schema, {}).coaching


def test_the_limit_on_checks_counts_the_values_of_the_call():
    schema = record(picks={"items": {"enum": [n + 0.5 for n in range(1000)]}})
    assert isinstance(judge(schema, {"picks": [0]}), Unrepairable)
    assert isinstance(judge(schema, {"picks": [0] * 1000}), Clean)


def test_many_definitions_are_compiled_a_fixed_number_of_times(monkeypatch):
    compiled = []
    compile_one = validators.Draft202012Validator
    monkeypatch.setattr(
        validators,
        "Draft202012Validator",
        lambda node, **how: compiled.append(node) or compile_one(node, **how),
    )
    keys = [f"key{n}" for n in range(100)]
    schema = record(**{key: ref(key) for key in keys})
    schema["$defs"] = {key: record(count=WHOLE) for key in keys}
    sent = {key: {"count": "1"} for key in keys}
    assert delivered(schema, sent) == {key: {"count": 1} for key in keys}
    assert len(compiled) == 2


def test_each_member_of_a_big_enum_is_restored():
    members = [f"member{n}" for n in range(3000)]
    schema = record(picks={"type": "array", "items": {"enum": members}})
    assert delivered(schema, {"picks": [each.upper() for each in members]}) == {"picks": members}
