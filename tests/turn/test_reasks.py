"""What a re-ask keeps, when the asking stops, and two proxies in a row."""

import json

import pytest
from aiohttp import web

from tests.support.backend import SEVEN, TIMER, calls, fails, says
from tests.support.traffic import AGENTS, BAD, BEEP, GOOD, message, names

CUT = calls('{"minutes": 1}', finish="length")
OPENCODE = {"User-Agent": AGENTS["opencode"]}


def reply(text):
    """`t7` sets a timer and `b2` beeps. With no number a call is faulty.

    `s` is a misspelt timer, and `x` is like no tool."""
    tools = {"t": ("set_timer", "minutes"), "b": ("beep", "times"), "x": ("frobnicate", "n")}
    tools["s"] = ("set_timr", "minutes")
    made = [
        {"name": tools[w[0]][0], "arguments": json.dumps({tools[w[0]][1]: int(w[1:] or 0) or "?"})}
        for w in text.split()
    ]
    return {"calls": made, "finish": "tool_calls"}


def as_words(made):
    return " ".join(f"{'t' if 'minutes' in a else 'b'}{next(iter(a.values()))}" for _, a in made)


@pytest.mark.parametrize(
    ("script", "delivered"),
    [
        ("b2 t, t7", "b2 t7"),
        ("t b2, t7", "t7 b2"),
        ("t1 t, t7", "t1 t7"),
        ("t b2 t, t7 t8", "t7 b2 t8"),
        ("b2 t, b2 t7", "b2 t7"),
        ("b2 t, t7 b2", "t7 b2"),
        ("b2 t, b3 t7", "b3 t7"),
        ("t1 t2 t, t1 t7", "t1 t2 t7"),
        ("b2 b2 t, b2 t7", "b2 b2 t7"),
        ("b2 t1 t, t1 t7", "b2 t1 t7"),
        ("b2 t1 t, t3 t7", "b2 t3 t7"),
        ("b2 t, t7 t8", "b2 t7 t8"),
        ("x t1, t7", "t7"),
        ("s t1, t7", "t7 t1"),
        ("t b2, b3", "b3"),
        ("t b2, b2, t7", "t7 b2"),
        ("t b2, b2", "b2"),
        ("t1 x, t2 t7", "t2 t7"),
        ("b t, b2 t, t7", "b2 t7"),
        ("b2 t, t, t7", "b2 t7"),
    ],
)
async def test_a_valid_sibling_stays_unless_it_is_made_anew(rig, backend, script, delivered):
    backend.will(*map(reply, script.split(", ")))
    assert as_words((await rig.ask(tools=[TIMER, BEEP])).calls) == delivered


async def test_it_does_so_in_every_protocol(rig, backend, mode):
    backend.will(reply("b2 t"), reply("t7"))
    assert as_words((await rig.ask(mode, [TIMER, BEEP])).calls) == "b2 t7"


async def test_a_stored_response_is_not_replaced_by_one_that_lacks_a_call(rig, backend):
    backend.will(reply("b2 t"), reply("t7"), reply("b2 t8"))
    got = await rig.ask(("responses", False), [TIMER, BEEP], store=True)
    assert as_words(got.calls) == "b2 t8"


async def test_the_replayed_turn_keeps_its_reasoning(rig, backend, mode):
    backend.will(BAD | {"reasoning": "Seven will do."}, GOOD)
    await rig.ask(mode)
    sent = backend.seen[1].json
    turn = (sent.get("messages") or sent["input"])[1]
    field = {"chat": "reasoning_content", "ollama": "thinking"}.get(mode[0])
    thought = turn[field] if field else turn["content"][0] if mode[0] == "messages" else turn
    assert "Seven will do." in json.dumps(thought)
    assert field or thought["type"] in ("thinking", "reasoning")


@pytest.mark.parametrize(
    ("words", "stops"),
    [
        ("How long?", True),
        ("I lack a time. **How long?**\n", True),
        ("\u591a\u4e45\uff1f", True),
        ("How long? Please tell me the minutes.", True),
        ("Which do you mean?\n- tea\n- eggs", True),
        ("What went wrong? I left it out.", False),
    ],
)
async def test_a_question_goes_to_the_user_and_ends_the_run(rig, backend, words, stops):
    backend.will(BAD, says(words), GOOD)
    got = await message(rig, "opencode")
    assert (names(got), len(backend.seen)) == (([], 2) if stops else (["set_timer"], 3))
    assert (got["content"] or "").endswith(words.strip()) == stops


async def test_a_client_that_demands_a_call_gets_one_beside_the_question(rig, backend):
    backend.will(BAD, says("How long?"), GOOD)
    got = await rig.ask(tool_choice="required")
    assert (got.all_calls[0][0], got.text[-9:]) == ("toolmend_error", "How long?")


@pytest.mark.parametrize("status", [429, 503])
async def test_a_busy_backend_gives_an_error_to_retry_if_the_run_would_end(rig, backend, status):
    async def busy(_):
        return web.json_response({"error": "Full"}, status=status, headers={"Retry-After": "3"})

    backend.will(BAD, busy)
    async with rig.post() as response:
        error, headers = (await response.json())["error"], response.headers
    assert (response.status, error["code"]) == (status, "upstream_busy")
    assert error["message"].endswith(f"Full (request {headers['X-Request-Id']})")
    assert (headers["Retry-After"], headers.get("x-should-retry")) == ("3", None)
    backend.will(BAD, busy)
    assert names(await message(rig, "opencode")) == ["toolmend_error"]
    backend.will(reply("t7 t"), busy)
    assert (await rig.ask()).calls == SEVEN


async def test_another_error_of_a_reask_leaves_the_coaching(rig, backend):
    backend.will(BAD, fails(502, {"error": "Gone"}))
    assert (await rig.ask()).text.startswith("[toolmend]")


@pytest.mark.parametrize(
    ("again", "made", "finish"),
    [(GOOD, SEVEN, "tool_calls"), (BAD, [], "length"), (CUT, [], "length")],
)
async def test_a_cut_call_gets_one_reask(rig, backend, mode, again, made, finish):
    backend.will(CUT, again, GOOD)
    got = await rig.ask(mode)
    assert (got.calls, got.finish, len(backend.seen)) == (made, finish, 2)


@pytest.mark.parametrize(
    ("first", "fields"),
    [
        (CUT, {"headers": OPENCODE}),
        (CUT, {"tool_choice": {"type": "function", "function": {"name": "set_timer"}}}),
        (CUT | {"finish": "content_filter"}, {}),
        (says("The timer is", finish="length"), {}),
        (says("The timer is", finish="length"), {"tool_choice": "required"}),
    ],
)
async def test_no_other_cut_gets_one(rig, backend, first, fields):
    backend.will(first, GOOD)
    async with rig.post(**fields) as response:
        assert (response.status, len(backend.seen)) == (200, 1)


async def test_a_reply_without_choices_is_replaced_by_the_reask(rig, backend):
    backend.will(says("", extra={"choices": []}), GOOD)
    assert (await rig.ask()).calls == SEVEN


@pytest.mark.parametrize("resort", ["tool", "call", "message"])
async def test_two_proxies_settle_a_turn_once(start, backend, mode, resort):
    profiles = f"defaults: {{on_failure: {resort}, tools: [set_timer]}}"
    inner = await start(profiles)
    outer = await start(profiles, upstream=inner.url)
    backend.will(BAD)
    alone = await inner.ask(mode, tool_choice="required") if mode[0] != "ollama" else None
    backend.will(BAD)
    got = await outer.ask(mode, **({"tool_choice": "required"} if alone else {}))
    assert len(backend.seen) == 3
    assert not alone or (got.text, got.calls) == (alone.text, alone.calls)


async def test_the_outer_allowlist_holds_for_a_settled_reply(start, backend):
    rig = await start("defaults: {tools: [set_timer]}")
    backend.will(reply("b2 t7") | {"extra": {"toolmend": {"outcome": "reasked"}}})
    assert ((await rig.ask(tools=[TIMER, BEEP])).calls, len(backend.seen)) == (SEVEN, 1)


async def test_a_reply_that_was_only_repaired_is_not_settled(rig, backend):
    backend.will(BAD | {"extra": {"toolmend": {"outcome": "repaired"}}}, GOOD)
    assert (await rig.ask()).calls == SEVEN


@pytest.mark.parametrize(
    ("text", "choice", "is_a_call"),
    [
        ('{"minutes": 7}', "named", True),
        ('```json\n{"minutes": "7"}\n```', "named", True),
        ('{"minutes": 7}', "auto", False),
        ('{"minutes": 7}', "required", False),
        ('Use {"minutes": 7}', "named", False),
        ('{"error": "no time was given"}', "named", False),
    ],
)
async def test_bare_arguments_are_the_call_that_was_named(
    start, backend, chat_mode, text, choice, is_a_call
):
    rig = await start("defaults: {retries: 0}")
    named = {"type": "function", "function": {"name": "set_timer"}}
    backend.will(says(text))
    got = await rig.ask(
        chat_mode, [TIMER, BEEP], tool_choice=named if choice == "named" else choice
    )
    assert (got.calls, got.text.startswith(text)) == (SEVEN * is_a_call, not is_a_call)


def form_of(seen):
    messages = seen.json["messages"]
    if len(messages) > 1:
        return "results"
    return "note" if "[toolmend]" in messages[0]["content"] else "unchanged"


OLLAMA = {"system_fingerprint": "fp_ollama"}
EMPTY = says("", extra=OLLAMA)


@pytest.mark.parametrize(
    ("setting", "first", "forms"),
    [
        ("auto", EMPTY, ["unchanged", "note"]),
        ("always", EMPTY, ["note", "note"]),
        ("never", EMPTY, ["note", "note"]),
        ("auto", BAD | {"extra": OLLAMA}, ["results", "note"]),
        ("never", BAD | {"content": "@@use beep | times=2 @@"}, ["note", "note"]),
    ],
)
async def test_the_forms_of_the_reasks(start, backend, setting, first, forms):
    backend.will(first)
    await (await start(f"defaults: {{peek: {setting}}}")).ask(tools=[TIMER, BEEP])
    assert list(map(form_of, backend.seen[1:])) == forms


async def test_each_note_is_about_the_latest_fault_and_more_insistent(start, backend):
    backend.will(BAD, calls('{"minutes": 0}'), says("Sorry."), says("[toolmend] Sorry."), EMPTY)
    got = await (await start("defaults: {retries: 4}")).ask()
    notes = [seen.json["messages"][0]["content"] for seen in backend.seen[2:]]
    assert all("at least 1" in note for note in notes)
    assert [note.count("nothing else") + note.count("try 4") for note in notes] == [0, 1, 2]
    assert got.text.endswith("\n\nSorry.")


async def test_a_note_that_the_server_rejects_is_not_sent_again(start, backend):
    backend.will(BAD, BAD, fails(400, {"error": "no"}), GOOD)
    assert ((await (await start("defaults: {retries: 4}")).ask()).calls, len(backend.seen)) == (
        [],
        3,
    )


@pytest.mark.parametrize(
    ("again", "made"),
    [
        (GOOD | {"finish": "content_filter"}, []),
        (fails(500, {"error": "error parsing tool call"}), SEVEN),
    ],
)
async def test_a_halted_reask_ends_the_asking_and_a_parsers_error_does_not(
    rig, backend, again, made
):
    backend.will(BAD, again, GOOD)
    assert (await rig.ask()).calls == made


async def test_a_fault_beside_a_doubt_gets_every_reask(rig, backend):
    backend.will(BAD | {"content": "@@use beep | times=2 @@"}, says("Hm."), GOOD)
    assert (await rig.ask(tools=[TIMER, BEEP])).calls == SEVEN
