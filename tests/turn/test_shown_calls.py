"""Calls that are only proposed or shown stay text, and their near misses run."""

import json

import pytest

from repair import Posture, Rescuer, rescue
from tests.support.backend import SEVEN, calls, says
from tests.support.leaked import TOOLS, pieces, read_every_way

TIDE = [("get_tide", {"harbour": "Cork"})]
ENVELOPE = '{"name": "get_tide", "arguments": {"harbour": "Cork"}}'
HERMES = f"<tool_call>\n{ENVELOPE}\n</tool_call>"
TAGGED = "<function=get_tide>\n<parameter=harbour>\nCork\n</parameter>\n</function>"
SPELLINGS = (HERMES, ENVELOPE, 'get_tide(harbour="Cork")', TAGGED)
UNREADABLE = (
    "@@use get_tide | harbour=Cork @@",
    '<tool_call>{"name": "get_tide", "arguments": {"harb',
)
TIMER_CALL = '<tool_call>{"name": "set_timer", "arguments": {"minutes": 7}}</tool_call>'

WAITING = [
    "I can look it up. Do you want me to go on?",
    "Is that right? (yes/no)",
    "**Go on?** \N{SLIGHTLY SMILING FACE}",
    'If all of that is right, reply with "yes".',
    "Which harbour is it?\n- Cork\n- Cobh",
    "Please provide:\n\n1. The harbour\n\n2. The day\n\nThen I will look it up.",
    "Could you name the harbour? It will help me to find the tide.",
    "I'll need your confirmation first.",
    "Once you confirm, I will do it.",
    "Let me know if you would like me to go on.",
    "¿Busco la marea?",
    "要查询吗\uff1f",
    "هل أتابع؟",
    "Bitte bestätigen Sie den Hafen.",
    "请确认港口。",
]
EXAMPLES = [
    "For example:",
    "Here is an example:",
    "**Example:**",
    "To get the tide, you would use:",
    "The call would look like this:",
    "示例如下\uff1a",
    "Zum Beispiel:",
]
OTHER_WORDS = [
    "Is it high? It is, so I look it up.",
    "Thank you for confirming.",
    "You will get a confirmation.",
    "Let me confirm the tide first.",
    "Please wait while I verify the tide.",
    "Once I have the details, I will go on.",
    "Let me know if you need anything else.",
    "It is at https://tides.test/?at=Cork",
    'I search for "when is high water?"',
    'The mail will say "Please confirm the date".',
    "The pattern is `tides?`",
    "It is in example.csv. So:",
    "Let me read the example file:",
    "For example, Cobh has one too. Now for Cork.",
    "Here is the call:",
    "## What is next?",
]


@pytest.mark.parametrize("words", WAITING + EXAMPLES)
def test_a_call_after_such_words_stays_text(words):
    for call in (*SPELLINGS, *UNREADABLE, f"{HERMES}\n{TAGGED}"):
        text = f"{words}\n\n{call}"
        assert read_every_way(text) == (text, [], [], ())


@pytest.mark.parametrize("words", WAITING)
def test_so_does_a_call_before_words_that_wait(words):
    for call in (*SPELLINGS, UNREADABLE[0], f"{HERMES}\n{TAGGED}"):
        text = f"This would do it.\n\n{call}\n\n{words}"
        assert read_every_way(text) == (text, [], [], ())


@pytest.mark.parametrize("words", OTHER_WORDS)
def test_a_call_beside_other_words_runs(words):
    for call in SPELLINGS:
        assert read_every_way(f"{words}\n\n{call}").calls == TIDE
        assert read_every_way(f"{call}\n\n{words}").calls == TIDE


@pytest.mark.parametrize(
    "text",
    [
        f"<think>Should I ask first?</think>\n{HERMES}",
        f"Should I ask first?\n{TAGGED}\n</think>\n{HERMES}",
        f"{HERMES}\n<tool_response>5 m</tool_response>\nAnything else?",
        f'For example:\nbash(command="ls")\n\nNow for the real one.\n{HERMES}',
        f'{HERMES}\nNext I could clean up.\n\nFor example:\nbash(command="ls")',
        f"Is it high?\n\nIt is, so I look it up.\n{HERMES}",
        f"Did you mean Cork?\n\nThe last result says so.\n\nI go on with that.\n\n{HERMES}",
        f"The file has this line.\n```\nReally?\n```\n{HERMES}",
    ],
)
def test_only_the_words_beside_a_call_count(text):
    assert read_every_way(text).calls == TIDE


def test_the_question_is_remembered_after_a_long_text_has_gone_out():
    text = "The tide comes in.\n" * 2000 + f"Shall I go on?\n{HERMES}"
    assert read_every_way(text) == (text, [], [], ())


@pytest.mark.parametrize("call", SPELLINGS)
def test_the_text_after_a_shown_call_is_live(call):
    rescuer, text = Rescuer(TOOLS), f"For example:\n{call}\n" + "It gives the height.\n" * 9
    assert len("".join(map(rescuer.feed, pieces(text, 3)))) > len(text) - 40


@pytest.mark.parametrize(
    ("message", "runs"),
    [
        ("What would your tool call for Cork look like?", False),
        ("Write the request for Cork, but do not run it.", False),
        ("Give me the JSON of a call that gets the tide.", False),
        ("Show me the function call, without executing it.", False),
        ("Don’t make the call yet.", False),
        ("给我看查询的调用\uff0c不要执行。", False),
        ("Get the tide and show me the result.", True),
        ("Get the tide. Do not call me about it.", True),
        ("Get the tide, and do not run the tests.", True),
        ("Show me the call logs for Cork.", True),
        ("Use the harbour in example.csv.", True),
        ("<system-reminder>Never run it.</system-reminder>Get the tide.", True),
        (None, True),
    ],
)
def test_the_user_may_ask_only_to_see_a_call(message, runs):
    for text in (*SPELLINGS, f"```json\n{ENVELOPE}\n```"):
        rescued = rescue(text, TOOLS, user_message=message)
        assert (len(rescued.outcomes), rescued.text) == ((1, "") if runs else (0, text))


def test_the_rule_can_be_switched_off():
    text, posture = f"Shall I?\n{HERMES}", Posture(disable={"shown-call"})
    assert read_every_way(text, posture=posture).calls == TIDE


async def test_a_proposal_reaches_the_user_with_no_reask(rig, backend, mode):
    backend.will(says(text := f"Shall I start it?\n\n{TIMER_CALL}"), calls('{"minutes": 7}'))
    got = await rig.ask(mode)
    assert (got.text, got.all_calls, len(backend.seen)) == (text, [], 1)


async def test_the_users_message_counts_only_directly_before(rig, backend, chat_mode):
    asked = [{"role": "user", "content": "Show me the tool call for 7 minutes."}]
    later = [
        *asked,
        {"role": "assistant", "content": "Here."},
        {"role": "user", "content": "Do it."},
    ]
    backend.will(says(TIMER_CALL))
    assert (await rig.ask(chat_mode, history=asked)).calls == []
    assert (await rig.ask(chat_mode, history=later)).calls == SEVEN


async def test_a_call_that_was_parsed_or_demanded_runs(rig, backend, chat_mode):
    backend.will(calls('{"minutes": 7}', content="Shall I?"))
    assert (await rig.ask(chat_mode)).calls == SEVEN
    backend.will(says(f"Shall I?\n{TIMER_CALL}"))
    assert (await rig.ask(chat_mode, tool_choice="required")).calls == SEVEN


@pytest.mark.parametrize(("parsed", "made"), [((), []), (('{"minutes": 7}',), SEVEN)])
async def test_raw_text_neither_restores_a_proposal_nor_takes_a_parsed_call(
    start, backend, parsed, made
):
    raw, finish = f"Shall I?\n{TIMER_CALL}", "tool_calls" if parsed else "stop"
    backend.will(calls(*parsed, content="Shall I?", raw=raw, tokens=len(raw), finish=finish))
    rig = await start("defaults: {server: sglang}")
    assert ((await rig.ask()).all_calls, len(backend.seen)) == (made, 1)


async def test_an_example_that_the_server_swallowed_is_not_made_into_a_call(rig, backend):
    asked = [{"role": "user", "content": "Show me the tool call for 7 minutes."}]
    backend.will(says("", tokens=30), calls('{"minutes": 7}'), says(f"`{TIMER_CALL}`"))
    got = await rig.ask(history=asked)
    assert (got.all_calls, got.text) == ([], f"`{TIMER_CALL}`")
    assert "do not make it" in json.dumps(backend.seen[1].json)
