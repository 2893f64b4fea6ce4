"""Attempts in no known dialect earn a re-ask, and words about tools do not."""

import pytest

from tests.support.leaked import read, read_every_way

CORK = '<tool_call>{"name": "get_tide", "arguments": {"harbour": "Cork"}}</tool_call>'

UNKNOWN_DIALECTS = [
    "@@use get_tide | harbour=Cork @@",
    'Action: get_tide\nAction Input: {"harbour": "Cork"}',
    'Thought: I need the tides.\nAction: get_tide[harbour="Cork"]',
    "tool: get_tide\nargs:\n    harbour: Cork",
    '**Tool:** get_tide\n**Arguments:** {"harbour": "Cork"}',
    'One moment.\n\n<get_tide harbour="Cork" />\n\nThen I will know.',
    '<call tool="get_tide"><arg name="harbour">Cork</arg></call>',
    '{"action": "get_tide", "action_input": {"harbour": "Cork"}}',
    '{\n    "args": {\n        "harbour": "Cork"\n    },\n    "do": "get_tide"\n}',
    '(get_tide :harbour "Cork")',
    "/get_tide --harbour Cork",
    "$ get_tide --harbour Cork",
    "CALL get_tide WITH harbour = 'Cork'",
    '✿FUNCTION✿: get_tide\n✿ARGS✿: {"harbour": "Cork"}',
    "⟦get_tide⟧ harbour → Cork",
    "<|tool|>get_tide<|key|>harbour<|value|>Cork<|end|>",
    "[TOOL:get_tide]\n[harbour]Cork[/harbour]",
    "好的。\n调用：get_tide(harbour=科克)",
    "[get\\_tide(harbour=Cork)]",
    "['get_tide', {'harbour': 'Cork'}]",
    "[get_tide('Cork', 3)]",
    "get_tide(harbour='Cork')  # for today",
    'Checking.\n{"name": "get_tide", "arguments": {"harbour": "Cork", "days": 1+1}}\nDone.',
    '@@use get_tide | harbour="""Cork @@',
]
WORDS = [
    "I called get_tide with harbour=Cork, and high water is at noon.",
    "I ran get_tide(harbour='Cork')",
    "get_tide(harbour='Cork') is how you call it",
    "Use get_tide(harbour='Cork')",
    "Example: get_tide(harbour='Cork')",
    "Beispiel: get_tide(harbour='Cork')",
    "请使用 get_tide(harbour='Cork') 查询潮汐",
    "Вызовите get_tide(harbour='Cork')",
    "My tools:\n- get_tide(harbour='Cork'): tides\n- bash: command=ls",
    "### get_tide\nharbour: the harbour's name",
    "get_tide\n- harbour: the harbour's name",
    "get_tide(harbour: str, days: int)",
    "get_tide(harbour=...)",
    "get_tide harbour=<name>",
    "Tool: `get_tide`\nInput: `harbour=Cork`",
    "Like so:\n```\n@@use get_tide | harbour=Cork @@\n```",
    "Like so:\n\n    @@use get_tide | harbour=Cork @@",
    "> @@use get_tide | harbour=Cork @@",
    "@@use get_tide | harbour=Cork @@\nNo.</think>Nothing to do.",
    "@@use get_moon | harbour=Cork @@",
    "@@use get_tide | colour=red @@",
    "src/get_tide/main.py harbour=1",
    '{"name": "bash", "description": "Runs a command"}',
    '{"name": "bash", "parameters": {"type": "object", "properties": {"command": {"title": "C"}}}}',
    "[get_tide(docs)](https://example.org)",
]


@pytest.mark.parametrize("text", UNKNOWN_DIALECTS)
def test_an_unreadable_attempt_is_recognised_and_stays_text(text):
    assert read_every_way(text) == (text, [], [], ("get_tide",))


@pytest.mark.parametrize("text", WORDS)
def test_words_are_let_through(text):
    assert read_every_way(text) == (text, [], [], ())


@pytest.mark.parametrize("unsaid", ["**", "****", "`a`", "**`a`"])
@pytest.mark.parametrize(
    "line", ["@@use get_$tide | harbour=Cork", "@@use get_tide | har$bour=Cork"]
)
def test_code_or_emphasis_between_two_words_does_not_make_a_name_of_them(line, unsaid):
    text = line.replace("$", unsaid) + " <tool_call"
    assert read_every_way(text) == (text, [], [], ())


def test_it_is_remembered_after_a_long_text():
    parts = ["@@use get_tide | harbour=Cork @@\n", *["Some more words.\n"] * 2_000]
    assert read(*parts).unread == ("get_tide",)


def test_it_counts_beside_a_call_that_was_read():
    got = read_every_way(f"{CORK}\n@@use get_tide | harbour=Brest @@")
    assert (got.calls, got.unread) == ([("get_tide", {"harbour": "Cork"})], ("get_tide",))


def test_another_spelling_of_a_call_that_was_read_does_not():
    got = read_every_way(f"Action: get_tide harbour=Cork\n{CORK}")
    assert (got.calls, got.unread) == ([("get_tide", {"harbour": "Cork"})], ())


def test_a_call_after_it_may_be_its_argument():
    text = f"@@use write | path=a.md | content=\n{CORK}\n@@"
    assert read_every_way(text) == (text, [], [], ("write", "get_tide"))
