"""Calls in a reply's text that the model does not mean now: drafts, samples and recaps."""

import json

import pytest

from repair import Call
from repair.internal import Echoes, History
from tests.support.dialects import DIALECTS
from tests.support.leaked import read, read_every_way

LIST, REMOVE = ("bash", {"command": "ls build"}), ("bash", {"command": "rm -rf build"})
HERMES, BARE, PYTHON = (DIALECTS[name] for name in ("hermes", "bare", "python"))
THOUGHTS = [
    ("<think>", "</think>"),
    ("<mm:think>", "</mm:think>"),
    ("<longcat_think>", "</longcat_think>"),
    ("<think:opensource>", "</think:opensource>"),
    ("<ifm|think_fast>", "</ifm|think_fast>"),
    ("<|open|>think<|sep|>", "<|close|>think<|sep|>"),
    ("◁think▷", "◁/think▷"),
    ("[THINK]", "[/THINK]"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|start|>assistant to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>"),
    ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant"),
    # Of no model yet
    ("<Reasoning>", "</Reasoning>"),
    ("<|thought_start|>", "<|thought_end|>"),
    ("<｜begin▁of▁thinking｜>", "<｜end▁of▁thinking｜>"),
    ("<|think|>", "<|/think|>"),
    ("[REASONING]", "[END_REASONING]"),
]


def stays_text(text, **options):
    return read_every_way(text, **options) == (text, [], [], ())


@pytest.mark.parametrize(("opener", "closer"), THOUGHTS)
def test_a_draft_stays_text_and_the_call_after_its_thought_runs(opener, closer):
    for write in (HERMES, PYTHON, DIALECTS["kimi-k3"]):
        thought = f"I could run:\n{write(*REMOVE)}\nNo.{closer}"
        for start in (opener, ""):
            assert stays_text(f"{start}{thought}It is still there.")
            assert read_every_way(f"{start}{thought}\n{HERMES(*LIST)}").calls == [LIST]


@pytest.mark.parametrize(
    "ending",
    [
        "I only mention `build`</think>It stays.",
        "A ` and </think>`more`",
        "It strips <think> tags.\n</think>\nFine.",
        "<think>Hm.</think>\nNo.\n</think>",
        "</reasoning>",
    ],
)
def test_nothing_hides_the_end_of_a_thought(ending):
    assert stays_text(f"{HERMES(*REMOVE)}\n{ending}")


@pytest.mark.parametrize(
    "ending",
    [
        "</response>",
        "</rethinker>",
        "I think so. That was my reasoning.",
        "It strips `</think>` and `<think>a</think>`.",
        "<thought>That should do.</thought>",
        "That will do.<|end|>",
        "<|eom|><|start|>assistant to=user<|message|>On it.<|eom|><|start|>",
    ],
)
def test_what_ends_no_open_thought_leaves_the_call(ending):
    assert read_every_way(f"{HERMES(*LIST)}\n{ending}").calls == [LIST]


@pytest.mark.parametrize("start", ["<|no_think|>", "<|nothink|>", "Use <reasoning> tags."])
def test_what_opens_no_thought_leaves_the_call(start):
    assert read_every_way(f"{start}\n{HERMES(*LIST)}").calls == [LIST]


def test_a_thoughts_end_in_a_value_is_its_text():
    call = ("write", {"path": "a.md", "content": "It ends with\n</reasoning>\nand goes on."})
    for dialect, write in DIALECTS.items():
        assert read(f"{write(*LIST)}\n{write(*call)}").calls == [LIST, call], dialect


def test_in_a_cut_reply_only_what_no_words_follow_counts():
    for write in (HERMES, BARE, PYTHON):
        text = f"I could run:\n{write(*REMOVE)}\nBut that may lose"
        assert stays_text(text, ending="length")
        assert read(text, ending="unknown").calls == read(text).calls == [REMOVE]
    text = f"{HERMES(*REMOVE)}\nOr:\n{HERMES(*LIST)}\n{HERMES(*REMOVE)[:-20]}"
    assert read_every_way(text, ending="length")[1:3] == ([LIST], ["cut-off"])


@pytest.mark.parametrize("rest", ['\n{"name": "write", "', "\n<tool_", "<|im_end|>\n["])
def test_a_whole_call_is_not_blamed_for_a_cut_after_it(rest):
    assert read_every_way(HERMES(*LIST) + rest, ending="length")[1:3] == ([LIST], [])


@pytest.mark.parametrize(
    "result",
    [
        "<tool_response>\nstale\n</tool_response>",
        "<function_results><result>stale</result></function_results>",
        "<|observation|>\nstale\n<|assistant|>",
        "<|im_end|>\n<|im_start|>tool\nstale<|im_end|>\n<|im_start|>assistant",
        "<｜tool▁outputs▁begin｜>stale<｜tool▁outputs▁end｜>",
        "[TOOL_RESULTS]stale[/TOOL_RESULTS]",
        "Observation: stale",
    ],
)
def test_a_call_after_an_invented_result_does_not_run(result):
    got = read_every_way(f"{HERMES(*LIST)}\n{result}\n{HERMES(*REMOVE)}")
    assert got[1:] == ([LIST], [], ())
    assert got.text.endswith(HERMES(*REMOVE))


@pytest.mark.parametrize("between", ["I await a `<tool_response>`.", "An Observation: it is late."])
def test_a_mention_of_a_result_is_none(between):
    assert read(f"{HERMES(*LIST)}\n{between}\n{HERMES(*REMOVE)}").calls == [LIST, REMOVE]


@pytest.mark.parametrize("value", ["<your command>", "<command>", "<FILE_NAME>", "...", "…"])
def test_a_placeholder_makes_a_sample_outside_native_markup(value):
    call = ("bash", {"command": value})
    for write in (BARE, PYTHON, DIALECTS["python-list"], DIALECTS["improvised"]):
        assert stays_text(f"The form is:\n\n{write(*call)}\n\nFill it in.")
        assert stays_text(f"```\n{write(*call)}\n```")
    assert read(HERMES(*call)).calls == [call]


@pytest.mark.parametrize("value", ["<br>", "<hr />", "<b>Hi</b>", "go test ./...", "<in sort >out"])
def test_a_value_that_is_more_than_a_placeholder_runs(value):
    call = ("bash", {"command": value})
    assert read(f"Now:\n\n{BARE(*call)}").calls == [call]


def test_python_that_repeats_an_earlier_call_beside_prose_is_a_recap():
    def history():
        return History(calls=[Call("bash", json.dumps(REMOVE[1]))])

    again = PYTHON(*REMOVE)
    for text in (f"I ran:\n\n{again}", f"{again}\n\nThat worked.", f"I ran:\n[{again}]"):
        assert stays_text(text, history=history)
    for text in (again, f"<think>Again.</think>\n{again}", f"Again:\n{BARE(*REMOVE)}"):
        assert read(text, history=history).calls == [REMOVE]
    assert read(f"Now:\n[{again}, {PYTHON(*LIST)}]", history=history).calls == [REMOVE, LIST]


def test_data_under_a_tools_name_is_a_call_only_with_a_key_of_that_tool():
    assert stays_text('{"bash": {"git push": "ask", "*": "allow"}}')
    assert read('{"bash": {"cmd": "ls build"}}').calls == [LIST]


def test_fenced_xml_is_a_call_only_to_a_declared_tool():
    xml = '```xml\n<function name="{}"><param name="command">ls build</param></function>\n```'
    assert stays_text(xml.format("main"))
    assert read(xml.format("bash")).calls == [LIST]


@pytest.mark.parametrize("margin", ["  Line {}: ", "L{}: ", "{:6}\t", "a.md:{}:"])
def test_an_echo_is_known_behind_any_line_numbers(margin):
    text = json.dumps({"name": "bash", "arguments": REMOVE[1]}, indent=2)
    lines = (margin.format(number) + line for number, line in enumerate(text.split("\n"), 1))
    result = "arguments of all kinds. " * 500 + "\n" + "\n".join(lines)
    assert Echoes(lambda: History([result]), json.dumps([result]).encode()).holds(text)


def test_the_history_is_not_read_for_a_call_whose_words_the_request_lacks():
    request = json.dumps([BARE(*LIST), "x" * 10_000, "rm -rf"]).encode()
    assert not Echoes(pytest.fail, request).holds(BARE(*REMOVE))


def test_one_unreadable_call_beside_a_readable_one_is_not_passed_over():
    unknown = '<|call_a|>get_tide<|with|>{"harbour": "Cork"}<|next|>'
    for gap in ("", "\n"):
        assert "get_tide" in read_every_way(f"{unknown}{gap}{HERMES(*LIST)}").unread
