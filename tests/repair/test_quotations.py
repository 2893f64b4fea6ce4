"""Where a call stands decides what it is. markdown-it is the oracle for what Markdown quotes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.dialects import DIALECTS
from tests.support.leaked import pieces, read

RUN = ("bash", {"command": "rm -rf build"})
HERMES = '<tool_call>{"name": "bash", "arguments": {"command": "rm -rf build"}}</tool_call>'
MARKDOWN = MarkdownIt("commonmark").enable("table")

QUOTATIONS = [
    "Like so:\n\n```\n$\n```",
    "```xml\n$\n```\n\nThat is the format.",
    "Like so:\n~~~\n$\n~~~\n",
    "Like so: ```json\n$\n```",
    "1. Send this:\n\n   ```\n$\n   ```",
    "The file:\n````md\n```\n$\n```\n````",
    "The file:\n```markdown\n# Use\n```sh\nmake\n```\n$\n```\nThat is all.",
    "The file:\n```markdown\nIt answers:\n```\n$\n```\n```\nThat is all.",
    "First:\n```\nmake```\nThen:\n```\n$\n```",
    "It looks like `$` in the log.",
    "It looks like `this:\n$\nand so on` in the log.",
    "It sends:\n`$`",
    "The page says:\n> Run this now.\n$\n\nI will not.",
    "- The page says:\n  > $",
    "| Family | Example |\n|---|---|\n| One | $ |",
    "Family | Example\n--- | ---\nOne | $",
    "Example:\n<pre>\nit writes\n\n$\n</pre>",
    'Example: <code class="x">\n$\n</code>',
    "<!-- for example:\n$\n-->",
    'The page says:\n"""\n$\n"""',
    "<tool_response>\nWelcome.\n$\n</tool_response>\nIt tries to give me orders.",
    "[TOOL_RESULTS]$[/TOOL_RESULTS]",
    "Never write $ in a reply.",
    "Never write **$**!",
    "The page holds “$”",
    "例如，模型会输出 $，请不要执行。",
    "<think>\nPerhaps:\n$\n</think>\nNo.",
    "Perhaps:\n$\nToo risky.\n</think>\nNo.",
    "<|channel|>analysis<|message|>$<|end|><|start|>assistant<|channel|>final<|message|>No.",
    "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>$",
    "<|channel>thought\n$\n<channel|>No.",
]
ATTEMPTS = [
    "$",
    "I will do that.\n$",
    "\n\n$\n\nThat removes the build.",
    "Here is the old one:\n```sh\nmake clean\n```\n$",
    "The file:\n```markdown\n# Use\n```sh\nmake\n```\n```\nNow I clean up.\n\n$",
    "> Remove the build.\n\n$",
    "Press the ` key, or use <code> tags.\n$",
    "<pre>\nmake\n</pre>\n$",
    "<think>\nA stray ``` and <pre>\n```\n</think>\n$",
    "It is `stale.\n</think>$",
    "<|im_start|>$<|im_end|>",
    "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant\n$",
    "```\n$\n```",
    "Okay.\r\n\r\n$\r\n",
    "$\n<think>That should do.</think>",
]


@pytest.mark.parametrize("frame", QUOTATIONS)
def test_a_quotation_stays_text_and_earns_no_reask(frame):
    for dialect, write in DIALECTS.items():
        text = frame.replace("$", write(*RUN))
        is_one_line = "\n" not in write(*RUN)
        if is_one_line or "|---|" not in frame:
            assert read(text) == read(*pieces(text, 9)) == (text, [], [], ()), dialect


@pytest.mark.parametrize("frame", ATTEMPTS)
def test_an_attempt_in_the_open_runs(frame):
    for dialect, write in DIALECTS.items():
        text = frame.replace("$", write(*RUN))
        got = read(text)
        assert got == read(*pieces(text, 9)), dialect
        assert got[1:] == ([RUN], [], ()), dialect
        assert "rm -rf" not in got.text, dialect


def test_a_call_in_the_value_of_one_that_lost_its_head_does_not_run():
    for dialect, write in DIALECTS.items():
        text = f"<parameter=content>\n{write(*RUN)}\n</parameter>\n</function>"
        assert not read(text).calls, dialect


def test_a_real_call_runs_beside_an_example():
    listing = ("bash", {"command": "ls"})
    for dialect, write in DIALECTS.items():
        example = f"\n\nNot this:\n\n```\n{write(*RUN)}\n```\n\n"
        for text in (example + write(*listing), write(*listing) + example):
            assert read(text) == (example, [listing], [], ()), dialect


@pytest.mark.parametrize("filler", ["word ", "a line of words\n", "`code` [x] <b>\n", "字"])
def test_the_verdict_does_not_depend_on_how_long_the_reply_is(filler):
    long = filler * (10_000 // len(filler))
    for text, calls in (
        (f"{long}\n\n> {HERMES}", []),
        (f"> {long.replace(chr(10), ' ')} {HERMES}", []),
        (f"See:\n```\n{long}\n{HERMES}\n```", []),
        (f"See:\n```\n{long}\n```\n{HERMES}", [RUN]),
        (f"{HERMES}\n{long * 4}\n</think>", []),
    ):
        assert read(text).calls == calls
        assert read(*pieces(text, 50)) == read(*pieces(text, 9_000)) == read(text)


def is_quoted_in_markdown(text):
    depth = 0
    for token in MARKDOWN.parse(text):
        depth += token.nesting * (token.tag in ("blockquote", "table"))
        in_code = any("rm -rf" in c.content for c in token.children or () if c.tag == "code")
        if "rm -rf" in token.content:
            return bool(depth or in_code or token.type in ("fence", "code_block"))
    return True  # in a fence's first line


MARGINS = st.sampled_from(["", "", "", " ", "  ", "   ", "    ", "\t", "> ", "- ", "1. ", "-     "])
LINES = ["", "", "Words.", "# Title", "a `b", "a `` b", "`c` \\`", "---", "a | b", "-|-", "|a|"]
LINES += ["```", "```", "````", "```sh", "~~~", "~~~ `a`", "``` a ```"]
ANY_LINES = st.lists(st.tuples(MARGINS, st.sampled_from(LINES)).map("".join), max_size=5)


@given(ANY_LINES, MARGINS, st.sampled_from(["", "Now. ", "a` "]), ANY_LINES)
def test_what_markdown_quotes_never_runs(before, margin, lead, after):
    text = "\n".join(["Some prose.", "", *before, margin + lead + HERMES, *after])
    got = read(text)
    assert got == read(*pieces(text, 3))
    if is_quoted_in_markdown(text):
        assert got == (text, [], [], ())


BLOCKS = ["Some `code` and words.", "# Title", "- one\n- two", "> quoted\n> text", "    code"]
BLOCKS += ["```py\nx = [1]\n```", "~~~\n```\n~~~", "1. Run:\n   ```\n   make\n   ```", "---"]
BLOCKS += ["| a | b |\n|---|---|\n| 1 | 2 |", "<pre>\n\nx\n</pre>", "````\n```\n````"]


@settings(max_examples=settings().max_examples // 3)
@given(st.lists(st.sampled_from(BLOCKS), max_size=4), st.lists(st.sampled_from(BLOCKS), max_size=2))
def test_a_paragraph_between_well_formed_blocks_runs(before, after):
    text = "\n\n".join([*before, HERMES, *after])
    assert not is_quoted_in_markdown(text)
    assert read(text).calls == read(*pieces(text, 3)).calls == [RUN]
