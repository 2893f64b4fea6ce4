"""The parts of a turn that decide by themselves, each beside its near misses."""

import pytest

from proxy.model.events import CallDelta, Finish
from proxy.turn.reply import pairing
from proxy.turn.reply.assembler import Assembler
from proxy.turn.reply.readings import after_reasoning


def assembled(*deltas, finish=Finish.CALLS):
    """A delta is an index, an id, a name and pieces of the arguments."""
    assembler = Assembler()
    for index, call_id, name, *pieces in deltas:
        assembler.add(CallDelta(index=index, id=call_id, name=name, pieces=tuple(pieces)))
    made, fixes = assembler.calls(finish)
    return [f"{call.id} {call.name} {call.arguments}" for call in made], [rule.id for rule in fixes]


@pytest.mark.parametrize(
    ("deltas", "made", "is_misnumbered"),
    [
        ([(0, "a", "f", "{"), (1, "b", "g", "{}"), (0, "", "", "}")], ["a f {}", "b g {}"], False),
        ([(0, "a", "f", "{}"), (0, "b", "f", "{}")], ["a f {}", "b f {}"], True),
        ([(0, "a", "f", "{}"), (1, "a", "f", "{}")], ["a f {}", "a f {}"], False),
        ([(0, "a", "f", "{} "), (0, "b", "", "{"), (0, "", "g", "}")], ["a f {} ", "b g {}"], True),
        ([(0, "a", "f", '{"n":{}'), (0, "b", "", "}")], ['a f {"n":{}}'], False),
        ([(0, "a", "f", "{"), (1, "b", ""), (1, "", "g", "{}")], ["a f {", "b g {}"], False),
        ([(0, "a", "f", "{"), (1, "b", "", "}")], ["a f {}"], False),
        ([(0, "a", "f", "{"), (0, "b", "g", "{}"), (0, "a", "", "}")], ["a f {}", "b g {}"], True),
        ([(None, "", "f", "{}"), (None, "", "g", "{}")], [" f {}", " g {}"], True),
        ([(0, "a", "get_"), (0, "", "tide", "{}")], ["a get_tide {}"], False),
        (
            [(0, "", "get"), (0, "a", "get_tide", "{"), (0, "", "get_tide", "}")],
            ["a get_tide {}"],
            False,
        ),
        ([(0, "a", "f", '{"n":"\ud83d', '\ude00"}')], ['a f {"n":"\U0001f600"}'], False),
    ],
)
def test_pieces_go_to_their_own_calls(deltas, made, is_misnumbered):
    assert assembled(*deltas) == (made, ["call-envelope"] * is_misnumbered)


@pytest.mark.parametrize(
    ("pieces", "finish", "last"),
    [
        (['{"a"', '{"a": 1', '{"a": 1}'], Finish.CALLS, '{"a": 1}'),
        (['{"a"', ":1}", '{"a": 1}'], Finish.STOP, '{"a": 1}'),
        (['{"a":1}', '{"a":1,"b":', "2}"], Finish.CALLS, '{"a":1,"b":2}'),
        (['{"a":1}', '{"a":1}'], Finish.LENGTH, None),
        (['{"a":1}', '{"a":12}'], Finish.CALLS, None),
        (['{"a"', '{"a": 1'], Finish.CALLS, None),
        (['{"a":', '{"a":1}', "}"], Finish.CALLS, None),
    ],
)
def test_arguments_that_are_sent_again_count_once(pieces, finish, last):
    made, fixes = assembled((0, "a", "f", *pieces), finish=finish)
    assert (made, bool(fixes)) == ([f"a f {last or ''.join(pieces)}"], bool(last))


@pytest.mark.parametrize(
    ("raw", "reasoning", "rest"),
    [
        ("So. </think>So.", "So.", " </think>So."),
        ("A <x>b  c\n[END] A b c", "Ab c ", "\n[END] A b c"),
        ("<t> A\n\nb</t>Go", "A b", "</t>Go"),
        ("A b", "A c", None),
    ],
)
def test_the_raw_text_begins_after_the_reasoning(raw, reasoning, rest):
    assert after_reasoning(raw, reasoning) == rest


@pytest.mark.parametrize(
    ("written", "parsed", "relation"),
    [
        (7, "7", "same"),
        ("[1, 2]", [1, 2], "same"),
        ([1], {"a": 1}, "other"),
        ({"a": 1}, [1], "other"),
        ([1, 2], [1, 3], "other"),
        ([1, 2], [1], "more"),
        (["a b"], ["a"], "more"),
        ("2.5", 2, "more"),
        ({"a": 1, "b": None}, {"a": 1}, "other"),
        ("git add .", "git add.", "same"),
    ],
)
def test_how_the_text_differs_from_the_servers_value(written, parsed, relation):
    got = pairing.agree(written, parsed), pairing.has_more(written, parsed)
    assert got == (relation == "same", relation == "more")


@pytest.mark.parametrize(
    ("written", "rest"), [("run ls run", "run ls run"), ("@use run ls", "run ls"), ("@use", "@use")]
)
def test_an_unknown_formats_words_begin_at_a_name(written, rest):
    assert pairing.from_the_first(["run", "command"], written) == rest
