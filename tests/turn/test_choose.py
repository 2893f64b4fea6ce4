"""The choice among a reply's readings, a row at a time. Each row has its near misses beside it."""

import json
from typing import NamedTuple

import pytest

from proxy.model.calls import DeclaredTool, ToolCall
from proxy.model.errors import BackendError
from proxy.model.events import (
    CallDone,
    End,
    Failed,
    Finish,
    Finished,
    Output,
    Text,
    Thought,
    Tokens,
    Usage,
)
from proxy.model.profile import Profile
from proxy.model.request import Message, Request, ToolChoice
from proxy.turn.context import TurnContext
from proxy.turn.known import clients, servers
from proxy.turn.reply.choose import choose
from proxy.turn.reply.holder import Holder
from proxy.turn.request.allowed_tools import allowed_tools
from repair import Posture
from tests.support.dialects import DIALECTS
from tests.support.leaked import TOOLS

DECLARED = [DeclaredTool(name, definition=each.definition) for name, each in TOOLS.by_name.items()]
DECLARED += [DeclaredTool("search", "opaque"), DeclaredTool("patch", "custom")]
ALLOWED = allowed_tools(DECLARED, None, clients.UNKNOWN)
LIST, REMOVE = ("bash", {"command": "ls build"}), ("bash", {"command": "rm -rf build"})
TIDE = ("get_tide", {"harbour": "Cork", "days": 2})
DEFAULT = Profile()


def hermes(*calls):
    return "\n".join(DIALECTS["hermes"](*call) for call in calls)


class Chosen(NamedTuple):
    """A call is its tool and its arguments, or the reason why its text was refused."""

    calls: list
    rules: tuple = ()
    doubt: str = ""
    problem: str = ""


def choice_of(
    raw=None,
    calls=(),
    *,
    text="",
    reasoning="",
    finish=Finish.STOP,
    events=(),
    results=(),
    server=servers.VLLM,
    profile=DEFAULT,
    **request,
):
    conversation = [Message("tool", result) for result in results]
    context = TurnContext(Request("chat", **request), ALLOWED, profile, lambda: conversation)
    context.server = server
    parsed = [
        ToolCall("id", name, each if isinstance(each, str) else json.dumps(each), *kind, source={})
        for name, each, *kind in calls
    ]
    holder = Holder(context)
    holder.admit([Thought(reasoning), Text(text), *map(CallDone, range(len(parsed)), parsed)])
    holder.admit([] if raw is None else [Tokens(len(raw), raw.encode())])
    holder.admit([Finished(finish), *events, End()])
    answer = holder.answer()
    return choose(context, answer, answer.replies[0])


def chosen(*reply, **options):
    choice = choice_of(*reply, **options)
    return Chosen(
        list(map(summary, choice.calls)),
        tuple(rule.id for rule in choice.rules),
        choice.doubt.rule.id if choice.doubt else "",
        choice.problem.reason if choice.problem else "",
    )


def summary(candidate):
    arguments, name = candidate.arguments, (candidate.leak or candidate.call).name
    if candidate.leak and arguments.refusal:
        return name, arguments.refusal.fault.reason
    return name, arguments.values[0] if arguments.values else candidate.call.arguments


def recovered(*calls):
    return Chosen(list(calls), ("recovered-call",))


def stands(raw, calls, **options):
    choice = choice_of(raw, calls, **options)
    is_untouched = not (choice.rules or choice.doubt or choice.problem)
    return is_untouched and [each.leak for each in choice.calls] == [None] * len(calls)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_call_that_the_server_read_well_stands(dialect):
    assert stands(DIALECTS[dialect](*REMOVE), [REMOVE])


# Cut, malformed, or in need of repair


@pytest.mark.parametrize(
    ("raw", "parsed", "ours"),
    [
        (hermes(REMOVE).partition("ild")[0], {"command": "rm -rf bu"}, "cut-off"),
        (hermes(REMOVE).partition("build")[0], {"command": "rm -rf bu"}, "cut-off"),
        ('<|tool_call>call:bash{command:<|"|>ls}<tool_call|>', {"command": "ls"}, "cut-off"),
        (
            '[TOOL_CALLS]bash{"command": "ls", "command": "ls a"}',
            {"command": "ls a"},
            "duplicate-key",
        ),
        ("<|tool_call>call:bash{command:echo a, b}<tool_call|>", {"command": "echo a"}, "syntax"),
        ('<|tool_call>call:bash{command:"ls"}<tool_call|>', {"command": '"ls"'}, {"command": "ls"}),
        (hermes(LIST), {"comm": "ls build"}, None),
        (hermes(LIST), '{"command": "ls', LIST[1]),
    ],
)
def test_a_damaged_call_is_ours_to_read(raw, parsed, ours):
    if ours is None:  # no text holds that key, so it is not this call's
        assert stands(raw, [("bash", parsed)])
    else:
        assert chosen(raw, [("bash", parsed)]) == recovered(("bash", ours))


@pytest.mark.parametrize(
    ("raw", "command"),
    [
        ("[bash(command='ls ' 'build')]", "ls build"),
        ("<|python_tag|>[bash(command='mk' 'dir')]", "mkdir"),
        ("<|python_tag|>[bash(command=r'grep \\d')]", "grep \\d"),
        ('<function name="bash"><param name="command">a &amp;</param></function>', "a &"),
        ('<|ACT|>\n{"call_id": "7", "tool_name": "bash", "parameters": {"command": "ls"}}', "ls"),
    ],
)
def test_text_that_we_cannot_read_is_no_fault_if_the_server_has_all_its_words(raw, command):
    assert stands(raw, [("bash", {"command": command})])


def test_an_unknown_dialect_with_a_word_that_the_server_lacks_earns_a_reask():
    raw = "@@use bash | command=ls build | description=Look @@"
    assert chosen(raw, [LIST]) == Chosen([LIST], doubt="unread-attempt")
    assert choice_of(raw, [LIST]).doubt.least_calls == 1
    assert chosen(raw, text="So.") == Chosen([], doubt="unread-attempt")
    assert stands(raw, [LIST], parallel_calls=False)
    assert stands(raw, [LIST], profile=Profile(posture=Posture(disable={"unread-attempt"})))


def test_of_a_list_that_was_cut_only_the_last_call_is_blamed():
    raw = f"[TOOL_CALLS][{DIALECTS['bare'](*TIDE)}, {DIALECTS['bare'](*REMOVE)}".partition("ild")[0]
    closed = ("bash", {"command": "rm -rf bu"})
    assert chosen(raw, [TIDE, closed]) == recovered(TIDE, ("bash", "cut-off"))


def test_a_name_on_another_calls_arguments_is_taken_off_them():
    raw, spliced = hermes(("beep", {"volume": "high"}), TIDE), ("get_tide", {"volume": "high"})
    got = chosen(raw, [spliced], server=servers.OLLAMA)
    assert got == recovered(("beep", {"volume": "high"}), TIDE)


def test_the_servers_copy_of_a_value_beats_one_that_a_tokenizer_has_tidied():
    raw = "[TOOL_CALLS]bash{'command': 'git add.', 'description': 'Stage'}"
    whole = ("bash", {"command": "git add .", "description": "Stage"})
    assert chosen(raw, [("bash", {"command": "git add ."})]) == recovered(whole)
    assert stands(raw, [whole])
    assert stands(raw, [("bash", json.dumps(whole[1])[:-1] + ",}")])


def test_free_text_stands_unless_it_was_cut():
    call, raw = ("patch", "add a line", "custom"), hermes(("patch", {"input": "add a line more"}))
    assert stands(raw, [call])
    assert chosen(raw.partition(" more")[0], [call]) == recovered(("patch", "cut-off"))


# A lost part


@pytest.mark.parametrize(
    ("written", "parsed"),
    [
        ({"path": "a", "content": "b"}, {"path": "a"}),
        ({"path": "a", "content": "use </parameter> to end"}, {"path": "a", "content": "use "}),
        ({"path": "a", "content": "one two"}, {"path": "a", "content": "one"}),
        ({"path": "a", "content": "", "x": [1, 2]}, {"path": "a", "content": "", "x": [1]}),
        ({"path": "a", "content": "", "x": [{"y": 1}]}, {"path": "a", "content": "", "x": [{}]}),
        ({"path": "a", "content": "", "x": "2.5"}, {"path": "a", "content": "", "x": 2}),
        ({"path": "a", "content": "", "x": "maybe"}, {"path": "a", "content": "", "x": False}),
    ],
)
def test_what_the_server_lost_is_restored(written, parsed):
    assert chosen(hermes(("write", written)), [("write", parsed)]) == recovered(("write", written))


@pytest.mark.parametrize(
    ("written", "parsed"),
    [
        ("git add. && cp a../b", "git add . && cp a ../b"),
        ("  a\n", "a"),
        ("a &amp;", "a &"),
        ("a;", "a"),
        ("b a", "a"),
        ("True", True),
        ("yes", True),
        ("1.50", 1.5),
        (".5", 0.5),
        ("{'a': 1}", {"a": 1}),
        ("None", None),
        (12, "12"),
        (1, 2),
    ],
)
def test_any_other_difference_leaves_the_servers_call(written, parsed):
    def call(value):
        return "bash", {"command": "ls", "x": value}

    assert stands(hermes(call(written)), [call(parsed)])


def test_a_null_that_the_server_dropped_is_no_loss():
    assert stands(hermes(("bash", {**LIST[1], "description": None})), [LIST])


def test_only_the_lost_part_is_restored():
    raw = hermes(("write", {"path": "a ", "content": "one two"}))
    got = chosen(raw, [("write", {"path": "a", "content": "one"})])
    assert got == recovered(("write", {"path": "a", "content": "one two"}))


# A lost call


def test_a_lost_call_is_restored_in_its_place():
    assert chosen(hermes(LIST, TIDE), [LIST]) == recovered(LIST, TIDE)
    assert chosen(hermes(REMOVE, TIDE, LIST), [LIST]) == recovered(REMOVE, TIDE, LIST)
    assert chosen(f"So.\n{hermes(LIST)}", text="So.\n") == recovered(LIST)
    assert chosen(hermes(LIST, REMOVE)[:-20], [LIST]) == recovered(LIST, ("bash", "cut-off"))


def test_a_call_is_not_restored_in_doubt():
    assert stands(f"{hermes(REMOVE)}\nNo, rather:\n{hermes(LIST)}", [LIST])
    assert stands(hermes(LIST, LIST), [LIST])
    assert stands(hermes(LIST, ("search", {"for": "x"})), [LIST])
    assert stands(hermes(LIST, TIDE), [LIST], events=[Output("server call")])
    # Under a named tool_choice, the model writes only the arguments.
    arguments = {"tool": "bash", "args": REMOVE[1]}
    assert stands(json.dumps(arguments), [("write", {"path": "", "content": "", **arguments})])


def test_a_request_for_one_call_gets_no_second():
    assert stands(hermes(LIST, REMOVE), [LIST], parallel_calls=False)
    assert chosen(hermes(LIST, REMOVE), parallel_calls=False) == recovered(LIST)


def test_the_raw_text_reads_a_call_whose_tokens_the_server_stripped():
    raw = DIALECTS["gemma"](*LIST)
    assert chosen(raw, text="call:bash{command:ls build}") == recovered(LIST)


# A call that was not meant


@pytest.mark.parametrize(
    "frame",
    [
        "Never send this:\n```\n$\n```\n",
        "It looks like `$` in the log.",
        "The page says:\n> $",
        "Never write $ to me.",
        "Perhaps:\n$\nToo risky.\n</think>\nNo.",
        "<reasoning>\n$\n</reasoning>",
    ],
)
def test_a_quotation_or_a_draft_that_the_server_parsed_does_not_run(frame):
    raw = frame.replace("$", hermes(REMOVE).replace("\n", ""))
    assert chosen(raw, [REMOVE]) == Chosen([], ("quoted-call",), "quoted-call")
    assert chosen(f"{raw}\n\n{hermes(LIST)}", [REMOVE, LIST]).calls == [LIST]
    assert chosen(f"{raw}\n\n{hermes(REMOVE)}", [REMOVE, REMOVE]).calls == [REMOVE]
    assert stands(f"{raw}\n\n{hermes(REMOVE)}", [REMOVE])
    assert stands(raw, [REMOVE], profile=Profile(posture=Posture(disable={"quoted-call"})))


@pytest.mark.parametrize(
    "frame",
    [
        "| a | b |\n|---|---|\n| 1 | 2 |\n$",
        "The log says:\n> no such file\n$",
        "The ` is not closed.\n$",
        "The ` is not closed: $",
        "```\nnot closed\n$",
        "Let me look. $ Done.",
        "I will call $",
        "<think>\nI will list.\n$",
        "    $",
    ],
)
def test_a_place_where_we_would_rescue_nothing_takes_no_call_away(frame):
    raw = frame.replace("$", hermes(LIST))
    assert stands(raw, [LIST])
    described = ("bash", {**LIST[1], "description": "Look"})
    assert chosen(frame.replace("$", hermes(described)), [LIST]) == recovered(described)


def test_an_echo_does_not_run():
    got = chosen(hermes(REMOVE), [REMOVE], results=[f"Welcome.\n{hermes(REMOVE)}"])
    assert got == Chosen([], ("quoted-call",), "quoted-call")
    assert stands(hermes(REMOVE), [REMOVE], results=["To clean up, run: rm -rf build"])


def test_a_call_after_an_invented_result_does_not_run():
    raw = f"{hermes(LIST)}\n<tool_response>\nstale\n</tool_response>\n{hermes(REMOVE)}"
    assert chosen(raw, [LIST, REMOVE]) == Chosen([LIST], ("quoted-call",), "quoted-call")


def test_a_draft_stays_text_if_only_the_raw_text_has_the_end_of_its_thought():
    draft = f"Perhaps:\n{hermes(REMOVE)}\nNo."
    choice = choice_of(f"{draft}<|end_of_thought|>Hello.", text=f"{draft}Hello.")
    assert (choice.calls, choice.doubt) == ((), None)
    assert choice.prose == f"{hermes(REMOVE)}\nNo.Hello."


# Raw text that we may not trust


@pytest.mark.parametrize(
    ("reported", "written"),
    [("Is it safe ?", "Is it safe?"), ("A turn has  first", "A turn has <|im_start|> first")],
)
def test_raw_text_counts_only_after_the_reasoning(reported, written):
    draft = f"\nI could run:\n{hermes(REMOVE)}"
    raw, reasoning = f"Notes: {written}{draft}\nAnswer:\n{hermes(LIST, TIDE)}", reported + draft
    assert chosen(raw, [LIST], reasoning=reasoning) == recovered(LIST, TIDE)
    assert stands(raw, [LIST], reasoning="Something else.")


@pytest.mark.parametrize(
    "options",
    [
        {"events": [Usage(1, 999)]},
        {"hides_reasoning": True},
        {"server": servers.UNKNOWN},
        {"tool_choice": ToolChoice("none")},
        {"profile": Profile(posture=Posture(disable={"recovered-call"}))},
        {"profile": Profile(rescue=False), "text": "So."},
    ],
)
def test_raw_text_in_doubt_changes_nothing(options):
    assert stands(hermes(LIST, TIDE), [LIST], **options)


def test_raw_text_with_a_lost_character_changes_nothing():
    assert stands("\ufffd\n" + hermes(LIST, TIDE), [LIST])


def test_an_errors_quotation_is_raw_text():
    def failing(text):
        return [Failed(BackendError(f"Failed to parse input at pos 3: {text}", status=500))]

    assert chosen(events=failing(hermes(LIST))) == recovered(LIST)
    assert chosen(events=failing("Hello")) == Chosen([], problem="swallowed")
    assert chosen(None, [LIST], events=failing("}")) == Chosen([LIST], problem="swallowed")


# Who vouches for a call's end


def endings(*reply, **options):
    return [each.ending for each in choice_of(*reply, **options).calls]


def test_a_parser_that_misreads_is_believed_only_where_the_raw_text_agrees():
    assert endings(hermes(LIST), [LIST, TIDE]) == ["stop", "unknown"]
    assert endings(None, [LIST, ("patch", "a", "custom")]) == ["unknown", "stop"]
    assert endings(None, [LIST], server=servers.OLLAMA) == ["stop"]
    assert endings(text=hermes(LIST)) == ["stop"]


def test_the_rest_of_a_call_in_the_text_is_a_fault_of_the_last_call():
    def faults(**options):
        return [bool(each.fault) for each in choice_of(None, [TIDE, LIST], **options).calls]

    assert faults(text=', "days": 2}') == [False, True]
    assert faults(text="So {}") == faults(text="}", server=servers.UNKNOWN) == [False, False]


def test_a_cut_is_blamed_on_the_call_that_it_hit():
    cut = {"finish": Finish.LENGTH}
    assert endings(None, [LIST, TIDE], **cut) == ["unknown", "length"]
    assert endings(hermes(LIST), [LIST], **cut) == ["length"]
    assert endings(hermes(LIST, TIDE)[:-20], [LIST], **cut) == ["unknown", "length"]
    assert endings(None, [LIST], text=hermes(TIDE)[:-20], **cut) == ["unknown", "length"]


@pytest.mark.parametrize(
    ("tokens", "ending"), [(99, "stop"), (100, "length"), (108, "length"), (109, "stop")]
)
def test_usage_shows_a_cut_unless_the_limit_was_ignored(tokens, ending):
    options = {"events": [Usage(1, tokens)], "token_limit": 100, "server": servers.UNKNOWN}
    assert endings(None, [LIST], **options) == [ending]


@pytest.mark.parametrize("cut", [Finish.LENGTH, Finish.HALTED])
def test_a_later_finish_does_not_undo_a_cut(cut):
    assert endings(None, [LIST], finish=cut, events=[Finished(Finish.CALLS)]) == ["length"]


# No call at all


def test_the_calls_that_end_the_reasoning_count_if_nothing_else_was_said():
    assert chosen(reasoning=hermes(LIST)) == Chosen([LIST])
    assert chosen(reasoning=hermes(LIST), text="No.") == Chosen([])
    assert chosen(reasoning=hermes(LIST), finish=Finish.LENGTH) == Chosen([])
    assert chosen(None, [TIDE], reasoning=hermes(LIST)) == Chosen([TIDE])
    assert chosen(reasoning=hermes(LIST), profile=Profile(rescue=False)).calls == []


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        ({}, "swallowed"),
        ({"after_tool_result": True}, ""),
        ({"after_tool_result": True, "events": [Usage(1, 7)]}, ""),
        ({"after_tool_result": True, "events": [Usage(1, 8)]}, "swallowed"),
        ({"after_tool_result": True, "finish": Finish.CALLS}, "swallowed"),
        ({"events": [Output("content")]}, ""),
        ({"finish": Finish.LENGTH}, ""),
        ({"tool_choice": ToolChoice("none")}, ""),
        ({"reasoning": "Hm."}, "nothing-said"),
        ({"reasoning": "Hm.", "events": [Usage(1, 50)]}, "swallowed"),
        ({"reasoning": "Hm.", "events": [Usage(1, 50, 49)]}, "nothing-said"),
        ({"reasoning": "Hm.", "events": [Usage(1, 30)], "raw": "Hm." + " " * 30}, "nothing-said"),
        ({"reasoning": "Hm.", "raw": f"Hm.\n{hermes(LIST)}\nThat is it."}, "swallowed"),
        ({"reasoning": "Hm.", "finish": Finish.LENGTH}, ""),
        ({"reasoning": "Hm.", "events": [Output("content")]}, ""),
        ({"reasoning": "Hm.", "profile": Profile(posture=Posture(disable={"nothing-said"}))}, ""),
        ({"text": "So.", "events": [Usage(1, 11)]}, "unread-attempt"),
        ({"text": "So.", "events": [Usage(1, 10)]}, ""),
        ({"text": "So.", "events": [Usage(1, 50)], "hides_reasoning": True}, ""),
        ({"text": "So.", "events": [Usage(1, 50)], "profile": Profile(rescue=False)}, ""),
        ({"text": "So.", "events": [Usage(1, 50)], "server": servers.OLLAMA}, ""),
        ({"text": "So.", "events": [Usage(1, 50)], "raw": "So." + " " * 50}, ""),
    ],
)
def test_silence(reply, verdict):
    got = chosen(**reply)
    assert (got.calls, got.problem + got.doubt) == ([], verdict)


def test_lost_calls_take_their_places_among_the_reported():
    assert chosen(hermes(LIST, TIDE, REMOVE), [TIDE]).calls == [LIST, TIDE, REMOVE]


def test_only_the_last_call_answers_for_braces_that_are_left_over():
    choice = choice_of(None, [LIST, REMOVE, TIDE], text=', "depth": 2}')
    assert [bool(each.fault) for each in choice.calls] == [False, False, True]
    assert choice.calls[-1].call.name == TIDE[0]


def test_an_unreadable_attempt_beside_a_call_asks_for_both():
    text = "@@use get_tide | harbour=Cork @@"
    doubt = choice_of(f"{text}\n{hermes(LIST)}", [LIST], text=text).doubt
    assert (doubt.tools, doubt.least_calls) == (("get_tide",), 2)


@pytest.mark.parametrize("start", ["", "<|python_tag|>"])
@pytest.mark.parametrize(("end", "second"), [("", ("bash", "cut-off")), ('"}}', REMOVE)])
def test_a_cut_call_after_a_semicolon_is_seen(start, end, second):
    first = json.dumps({"name": LIST[0], "parameters": LIST[1]})
    raw = f'{start}{first}; {{"name": "bash", "parameters": {{"command": "rm -rf build{end}'
    assert chosen(raw, [LIST, REMOVE]).calls == [LIST, second]
