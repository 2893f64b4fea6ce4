"""How Kimi, LFM2.5, gpt-oss, Gemma and Qwen write calls, each beside its near miss."""

import json
import re

import pytest

from repair import Rescuer, Toolset, Unrepairable
from tests.support.dialects import DIALECTS
from tests.support.leaked import TOOLS, read_every_way

LIST = ("bash", {"command": "ls"})
KIMI = DIALECTS["kimi-k3"](*LIST) + "<|close|>message<|sep|>"
RESPONSE = "<|open|>response<|sep|>{}<|close|>response<|sep|>".format
ENVELOPE = DIALECTS["bare"](*LIST)
TEXT = {"type": "string"}


def delivered(tools, name, arguments):
    outcome = tools.repair(name, arguments)
    if isinstance(outcome, Unrepairable):
        return None
    (call,) = outcome.calls
    return call.name, json.loads(call.arguments)


@pytest.mark.parametrize(
    ("text", "prose"),
    [
        (RESPONSE("On it.") + KIMI, "On it."),
        (RESPONSE("") + KIMI + "<|end_of_msg|>", ""),
        ("On it.<|close|>response<|sep|>" + KIMI, "On it."),
        ("Hm.<|close|>think<|sep|>" + RESPONSE("On it.") + KIMI, "Hm.<|close|>think<|sep|>On it."),
        (KIMI.replace("tools<|sep|><|open|>", "tools").replace("<|sep|><|close|>m", "m"), ""),
        ('[bash(command="ls")]Listing it now.', "Listing it now."),
        ('[bash(command="ls")] Listing it now.', " Listing it now."),
        ('<|channel|>final to=functions.bash<|message|>{"command": "ls"}<|call|>', ""),
        ('<tool_call>{"name="bash", "arguments": {"command": "ls"}}</tool_call>', ""),
        ('<tool_call>{"name"="bash", "arguments"={"command"="ls"}}</tool_call>', ""),
    ],
)
def test_it_is_a_call(text, prose):
    assert read_every_way(text) == (prose, [LIST], [], ())


@pytest.mark.parametrize(
    "text",
    [
        RESPONSE("Hello.") + "<|close|>message<|sep|>",
        RESPONSE("Shall I list it?") + KIMI,
        RESPONSE(f"Write `{KIMI}` for that."),
        '[bash(command="ls")] lists a folder.',
        'It is written so:\n[bash(command="ls")]Like that.',
        '[bash(command="ls")]Do you want me to run it?',
        '[get_tide(harbour="your_city_here")]Fetching it now.',
        f"<|start|>assistant<|channel|>final <|constrain|>json<|message|>{ENVELOPE}<|return|>",
        f"<|channel|>final<|message|>It is:\n{ENVELOPE}",
    ],
)
def test_it_stays_text(text):
    assert read_every_way(text) == (text, [], [], ())


def test_a_call_in_the_message_after_the_final_one_runs():
    text = "<|channel|>final<|message|>On it.<|end|>" + DIALECTS["harmony"](*LIST)
    assert read_every_way(text).calls == [LIST]


@pytest.mark.parametrize("dropped", [r"<\|\w+\|>", r"<\|sep\|>", r"<\|open\|>", r"<\|close\|>"])
@pytest.mark.parametrize("before", ["", RESPONSE("I will list the files now.")])
def test_kimi_without_some_tokens_earns_a_reask(before, dropped):
    got = read_every_way(re.sub(dropped, "", before + KIMI))
    assert not got.calls
    assert got.refusals or got.unread == ("bash",)


def test_a_long_answer_of_kimis_is_not_held_to_its_end():
    rescuer, words = Rescuer(TOOLS), ["word "] * 200
    released = "".join(map(rescuer.feed, ["<|open|>response<|sep|>", *words]))
    assert released.count("word") > 190


@pytest.mark.parametrize(
    ("declared", "written", "meant"),
    [
        (["shell"], "functionsshell8", "shell"),
        (["read_file"], "functionsreadfile12", "read_file"),
        (["s3"], "functionss312", "s3"),
        (["shell", "shell8"], "functionsshell8", None),
        (["shell"], "shell8", None),
        (["shell"], "functionsshells8", None),
    ],
)
def test_a_squashed_id_names_one_tool_or_none(declared, written, meant):
    tools = Toolset({"name": name} for name in declared)
    assert delivered(tools, written, "{}") == (meant and (meant, {}))


@pytest.mark.parametrize(
    "dialect", ["gemma", "function-gemma", "qwen", "glm", "kimi-k3", "deepseek-v3.2", "minicpm"]
)
def test_a_declared_key_may_have_spaces(dialect):
    call = ("ship", {"to": "Oslo", "street name": "Kirkegata"})
    tools = Toolset([{"name": "ship", "parameters": {"properties": dict.fromkeys(call[1], TEXT)}}])
    assert read_every_way(DIALECTS[dialect](*call), tools=tools).calls == [call]


def test_a_tag_that_ran_into_its_value_is_no_key_with_spaces():
    assert not read_every_way("<function=bash><parameter=command echo a>b</parameter>").calls


def test_an_edit_that_ends_in_its_own_closer_has_two_readings():
    text = DIALECTS["glm"]("write", {"path": "a", "content": "x</arg_value>"})
    assert read_every_way(text).refusals == ["ambiguous"]


@pytest.mark.parametrize(
    ("sent", "want"),
    [
        ("<command>ls</command>", {"command": "ls"}),
        ("<cmd>\nls\n</cmd>\n</function>", {"command": "ls"}),
        ("<command>ls", None),
        ("<command>ls</command> and more", None),
        ("<command>ls</command><html>a</html>", None),
        ('{command:<|"|>ls<|"|>,env:{my key:1}}', {"command": "ls", "env": {"my key": 1}}),
        ('{"command": "echo "a", and so on: "b"}', None),
        ('{"command": "ls", and so on: 1}', None),
        ('{"command": "f(a", description="b"}', None),
        ('{"other="a", "command": "ls"}', None),
    ],
)
def test_arguments_in_other_punctuation(sent, want):
    assert delivered(TOOLS, "bash", sent) == (want and ("bash", want))


@pytest.mark.parametrize(
    ("sent", "want"),
    [
        ('[{"swap": {"at": 1, "to": "b"}]', [{"swap": {"at": 1, "to": "b"}}]),
        ('[{"note": "a", {"note": "b"}]', [{"note": "a"}, {"note": "b"}]),
        ('[{"swap": {"at": 1, "note": "b"}]', None),  # the note may be the item's
        ('[{"swap": {"at": 1]', None),
        ('[{"note": "a", {"note": "b"]', None),
        ('[{"note": "a}"]', None),
        ('[{"note": "a",]', None),
        ('[{"note": "a"}', None),
    ],
)
def test_a_stringified_list_may_lack_one_brace_that_has_one_place(sent, want):
    item = {"type": "object", "properties": {"swap": {"type": "object"}, "note": TEXT}}
    schema = {"properties": {"edits": {"type": "array", "items": item}}}
    got = delivered(
        Toolset([{"name": "e", "parameters": schema}]), "e", json.dumps({"edits": sent})
    )
    assert got == (want and ("e", {"edits": want}))
