"""Calls written as text: what is held, and that no split changes what is found."""

import html
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from repair import Call, Posture, Toolset, rescue, tokens
from repair.internal import Echoes, History, Scanner, calls_that_end
from tests.support.dialects import DIALECTS
from tests.support.leaked import DEFAULT, TOOLS, pieces, read
from tests.support.suite import SUITE

TEXTS = [case for case in SUITE if case["reply"].get("content")]
SCRAPS = ["", "Hi. ", "`", "\n```\n", "~~~\n", "\n", "<", "[", "f", "> ", "    ", "<pre>", "<|a|>"]
SCRAPS += ["<think>", "[THINK]", "<reasoning>", "</mm:think>", "<|close|>think<|sep|>", "<|eom|>"]
PROSE = st.sampled_from([*SCRAPS, *tokens.CHANNELS, *tokens.USUAL_THOUGHT_ENDS])


def test_every_case_reads_the_same_a_character_at_a_time():
    for case in TEXTS:
        text, tools = case["reply"]["content"], Toolset(case["tools"])
        assert read(*text, tools=tools) == read(text, tools=tools)


@given(st.sampled_from(TEXTS), PROSE, PROSE, PROSE, st.randoms(use_true_random=False))
def test_streamed_text_ends_as_the_plain_text_does(case, first, second, last, dice):
    text, tools = first + second + case["reply"]["content"] + last, Toolset(case["tools"])
    cuts = sorted(dice.sample(range(len(text)), len(text) // 4))
    parts = [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]
    assert read(*parts, tools=tools) == read(text, tools=tools)


@pytest.mark.parametrize("thought", ["", "<|channel|>analysis<|message|>Hm.<|end|>"])
@pytest.mark.parametrize("closer", ["<|call|>", "</function>"])
def test_a_closer_inside_a_head_does_not_end_it_early_in_a_stream(thought, closer):
    text = f"{thought}<|channel|>commentary to=functions.tide{closer}json<|message|>{{}}"
    assert read(*text).refusals == read(text).refusals == ["unknown-tool"]


def test_code_in_a_fence_is_not_held_back():
    scanner = Scanner(TOOLS, DEFAULT)
    said = ["Here", ":", "\n\n", "```", "python", "\n", "x", " =", " rows", "[", "0", "]", " <"]
    assert [scanner.feed(token) for token in said] == said


RUN = ("bash", {"command": 'rm -rf "é build"'})
HERMES = DIALECTS["hermes"](*RUN)


def with_result(text, *calls):
    return lambda: History([text], calls)


@pytest.mark.parametrize(
    "as_result",
    [
        lambda page: page,
        lambda page: json.dumps({"body": page}),
        lambda page: json.dumps(page).replace("<", "\\u003c"),
        lambda page: html.escape(page),
        lambda page: "".join(f"{n:6}\t{line}\n" for n, line in enumerate(page.split("\n"), 1)),
        lambda page: "".join(f"a.md:{n}:{line}\n" for n, line in enumerate(page.split("\n"), 1)),
    ],
)
def test_a_call_that_was_copied_from_a_result_stays_text(as_result):
    for dialect, write in DIALECTS.items():
        text = f"The page reads:\n\n{write(*RUN)}"
        history = with_result(as_result(f"Welcome.\n{write(*RUN)}\nBye."))
        assert read(text, history=history) == (text, [], [], ()), dialect


def test_an_echo_stays_text_in_any_wrapper_and_beside_a_real_call():
    history = with_result(DIALECTS["bare"](*RUN))
    got = read(f"{HERMES}\nI ignore that.\n[bash(command='ls')]", history=history)
    assert got == (f"{HERMES}\nI ignore that.\n", [("bash", {"command": "ls"})], [], ())
    assert calls_that_end(HERMES, TOOLS, DEFAULT, Echoes(history)) == ()


def test_an_unreadable_echo_earns_no_reask():
    for text in ("@@use bash | command=id @@", "[bash(command=id)]"):
        assert read(text, history=with_result(f"Hi.\n{text}")) == (text, [], [], ())


def test_the_model_may_repeat_its_own_call():
    history = with_result(f"Failed: {HERMES}", Call("bash", json.dumps(RUN[1])))
    assert read(HERMES, history=history).calls == [RUN]


def test_the_history_is_not_asked_for_without_an_attempt():
    text = f"Use bash for a command, as in `{HERMES}`.\n[1] x = 2"
    assert read(text, history=pytest.fail).text == text


def test_a_call_in_another_spelling_is_the_same_call():
    again, other = DIALECTS["qwen"](*RUN), "[bash(command='ls')]"
    assert read(f"{HERMES}\n{other}\n{again}").calls == [RUN, ("bash", {"command": "ls"})]
    assert read(f"{HERMES}\n{HERMES}").calls == [RUN, RUN]


@pytest.mark.parametrize(
    ("layout", "commands"),
    [
        ("{a}\n\nThe call that I made is:\n\n{a}\n\nIt lists the files.", "a"),
        ("{a}\n{b}\nTo sum up:\n{a}\n{b}", "ab"),
        ("{a}\n{a}", "aa"),
        ("{a}\nNow the fix:\n{b}\nAnd the tests again:\n{a}", "aba"),
        ("{native}\nOnce more:\n{native}", "aa"),
    ],
)
def test_calls_that_an_explanation_restates_run_once(layout, commands):
    native = DIALECTS["hermes"]("bash", {"command": "a"})
    text = layout.format(a="[bash(command='a')]", b="[bash(command='b')]", native=native)
    assert read(text).calls == [("bash", {"command": each}) for each in commands]


@pytest.mark.parametrize(
    ("rule", "text", "without"),
    [
        ("leaked-call", HERMES, []),
        ("unmarked-call", "bash(command='ls')", []),
        ("markdown-escape", "[get\\_tide(harbour='Cork')]", ["rule-disabled"]),
        ("call-strings", "[\"bash(command='ls')\"]", ["rule-disabled"]),
        ("unpaired-tag", "<function=bash><parameter=command>ls</function>", ["rule-disabled"]),
        ("respelled-call", "bash(command='ls')\nbash({'command': 'ls'})", ["runs", "runs"]),
    ],
)
def test_each_rule_is_named_and_can_be_disabled(rule, text, without):
    (outcome,) = rescue(text, TOOLS).outcomes
    assert rule in [hint.rule for hint in outcome.hints]
    rescued = rescue(text, TOOLS, posture=Posture(disable={rule}))
    assert [getattr(each, "reason", "runs") for each in rescued.outcomes] == without
    assert without or rescued.text == text


@pytest.mark.parametrize(
    "payload",
    [
        '{"arguments": {"name": "private", "age": 2*3}, "name": "write"}',
        '{"arguments": {"name": "private", "age": 2*3}}',
        '{"name": "private", "age": 3}',
        '{"path": "a", "name": "private", "age": 2*3}',
        '{"function": "private", "name": "write", "age": 3}',
    ],
)
def test_an_arguments_value_is_not_taken_for_the_name(payload):
    scanner = Scanner(TOOLS, DEFAULT)
    scanner.feed(f"<tool_call>{payload}</tool_call>")
    (leak,) = scanner.finish("stop", Echoes()).leaks
    assert leak.name == ("write" if "write" in payload else "")


def test_only_whole_calls_that_end_the_reasoning_count():
    def names(reasoning):
        return [leak.name for leak in calls_that_end(reasoning, TOOLS, DEFAULT, Echoes())]

    tide = "[get_tide(harbour='Cork')]"
    assert names(f"<think>Perhaps\n{tide}\nNo, rather:\n{HERMES}\n{tide}</think>") == [
        "bash",
        "get_tide",
    ]
    assert names(f"{HERMES}\nNo.") == names(HERMES[:-20]) == names(f"So:\n```\n{HERMES}") == []


def test_the_library_refuses_a_cut_call_and_too_many():
    outcomes = rescue(f"{HERMES}\n[bash(command='ls')]", TOOLS, ending="length").outcomes
    assert [getattr(each, "reason", "runs") for each in outcomes] == ["runs", "cut-off"]
    (outcome,) = rescue(f"{HERMES}\n" * 129, TOOLS).outcomes
    assert outcome.reason == "too-large"


@pytest.mark.parametrize(
    "start",
    [
        f"Never write {DIALECTS['mistral'](*RUN)} here.\n",
        "```json\n" + DIALECTS["bare"](*RUN) + "\n```\n",
        '{"name": "bash", "size": 1}\n',
        "bash(a, b)\n",
        f"{HERMES}\nNo.</think>",
        "<|channel>thought\nHm.<channel|>",
    ],
)
def test_prose_flows_again_after_what_was_no_attempt(start):
    text, scanner = start + "And so the answer goes on for a while. " * 3, Scanner(TOOLS, DEFAULT)
    assert "".join(map(scanner.feed, pieces(text, 4))) == text


def test_free_text_is_returned_as_it_is_and_finishing_changes_nothing():
    scanner, text = Scanner(TOOLS, DEFAULT), "Some <b>words</b>,\n[1] and more.\n"
    assert scanner.feed(text) is text
    scanner.feed(HERMES[:40])
    assert scanner.finish("stop", Echoes()).leaks[0].arguments.refusal
    scanner.feed(HERMES[40:])
    assert [leak.text for leak in scanner.finish("stop", Echoes()).leaks] == [HERMES]


@pytest.mark.parametrize("start", ["<b>", "<b>\n```\n", "<b>\n<pre>"])
@pytest.mark.parametrize("token", ["word ", "values = [one, two] + the_rest_of_them\n"])
def test_text_that_has_gone_out_is_not_kept(start, token):
    scanner = Scanner(TOOLS, DEFAULT)
    scanner.feed(f"{start}\n<b> a")  # the patterns are compiled before the count starts
    tracemalloc.start()
    for _ in range(60):
        scanner.feed(token * (1_000 // len(token)))
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 30_000


@pytest.mark.parametrize("unit", ["<", "\n<a>", "` ", "<tool_call>", '\n{"arguments": "'])
def test_dense_text_waits_but_is_not_lost(unit):
    text, scanner = "So: " + unit * 5_000, Scanner(TOOLS, DEFAULT)
    released = scanner.feed(text)
    assert len(released) < len(text) - 100
    assert released + scanner.finish("stop", Echoes()).prose == text
