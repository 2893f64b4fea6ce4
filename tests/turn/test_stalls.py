"""Runaways, floods, empty replies and silence, and the sound replies that look like them."""

import asyncio
import json
import logging
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.turn.reply.holder import Tail
from proxy.turn.reply.stalls import LEAST_CHARS_AT_THE_LIMIT, loop_at_the_end
from tests.support import wire
from tests.support.backend import PROTOCOLS, SEVEN, TIMER, answer, calls, fails, says, streams
from tests.support.clients import ERRORS
from tests.support.suite import tool
from tests.support.traffic import LAP, LOOP, Endless

GOOD, STREAMED = calls('{"minutes": 7}'), ("chat", True)
GATEWAYS_ERROR = {"error": {"message": "Provider returned error", "code": 502}}
TRANSLATED = "defaults: {protocol: chat}"
# Each protocol on its own route, and the two that can be translated.
ways = pytest.mark.parametrize(
    ("protocol", "profile"),
    [*((each, "") for each in PROTOCOLS), ("messages", TRANSLATED), ("responses", TRANSLATED)],
)


def prose(size, seed=0):
    return "".join(random.Random(seed).choices("abcdefgh \n", k=size))


def leaked(label):
    call = {"name": "set_timer", "arguments": {"minutes": 7, "label": label}}
    return f"<tool_call>\n{json.dumps(call)}\n</tool_call>\n"


async def stalls(rig):
    keys = "seen", "saved", "stopped", "observed"
    return {row["rule"]: tuple(map(row.get, keys)) for row in (await rig.get("stats"))["stalls"]}


@pytest.mark.parametrize(
    ("text", "is_a_loop"),
    [
        ("a" * 2000, True),
        ("b" + "a" * 1999, False),
        (prose(8000) * 8, True),
        (prose(8001) * 9, False),
        (prose(99) + prose(600, 1) * 8 + prose(600, 1)[:77], True),
        ("!" + (prose(600) * 8)[1:], False),
        (("a" * 1900 + "b") * 8 + "a" * 1800, True),
        (LAP * 99 + "Done.", False),
    ],
    ids=range(8),
)
def test_the_thresholds(text, is_a_loop):
    assert bool(loop_at_the_end(text, LEAST_CHARS_AT_THE_LIMIT)) is is_a_loop


@given(
    st.lists(st.tuples(st.text("ab", min_size=1, max_size=3), st.integers(1, 700)), max_size=3),
    st.integers(1, 12),
    st.integers(0, 900),
)
def test_the_detector_agrees_with_trying_every_block(runs, laps, cut):
    text = "".join(unit * times for unit, times in runs) * laps
    text = text[: max(len(text) - cut, 0)][-9000:]
    spans = ((size, max(8 * size, 2000)) for size in range(1, len(text) // 8 + 1))
    loops = any(span <= len(text) and text.endswith(text[-span:-size]) for size, span in spans)
    assert bool(loop_at_the_end(text, LEAST_CHARS_AT_THE_LIMIT)) is loops


def test_a_tail_takes_bounded_memory():
    tail, text = Tail(lambda: pytest.fail("no loop")), prose(9001)
    tracemalloc.start()
    for number in range(500):
        tail.add(f"{number}{text}")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(tail) > 4_500_000, peak < 700_000) == (True, True)


@ways
@pytest.mark.parametrize("where", ["reasoning", "content"])
async def test_a_runaway_is_stopped_and_reasked(start, backend, protocol, profile, where):
    rig, endless = await start(profile), Endless({"finish": "length", where: LOOP})
    backend.will(endless, GOOD)
    got = await rig.ask((protocol, True))
    await endless.hung_up.wait()
    assert (got.calls, got.finish, got.prompt_tokens) == (SEVEN, "tool_calls", 5)
    assert got.tokens == len(LOOP) // 4 + 10
    again = backend.seen[1].body.decode()
    assert ("repeated itself" in again, LAP in again) == (True, False)
    assert await stalls(rig) == {"runaway": (1, 1, 1, 0)}


@ways
@pytest.mark.parametrize("where", ["reasoning", "content"])
async def test_so_is_one_in_the_reask_and_that_ends_it(start, backend, protocol, profile, where):
    rig, script = await start(profile), [Endless({"finish": "stop", where: LOOP}) for _ in "12"]
    backend.will(*script, GOOD)
    got = await rig.ask((protocol, True))
    await script[1].hung_up.wait()
    assert (got.calls, got.finish, got.text) == ([], "length", LOOP * (where == "content"))
    assert got.prompt_tokens > 0
    assert await stalls(rig) == {"runaway": (2, 0, 2, 0)}


async def test_the_reask_for_a_plain_reply_is_watched_too(rig, backend):
    endless = Endless(says(LOOP))
    backend.will(calls("{}"), endless, GOOD)
    assert (await rig.ask()).calls == SEVEN
    await endless.hung_up.wait()


async def test_a_backend_that_cannot_stream_is_reasked_plainly(rig, backend):
    backend.will(calls("{}"), fails(400, {"error": "Cannot use tools with stream"}), GOOD)
    assert (await rig.ask()).calls == SEVEN
    assert [seen.json.get("stream") for seen in backend.seen] == [None, True, False]


async def test_after_a_runaway_words_count(rig, backend, mode):
    backend.will(says("", reasoning=LOOP, finish="length"), says("It is line 3."))
    got = await rig.ask(mode)
    assert (got.text, got.finish) == ("It is line 3.", "stop")


@pytest.mark.parametrize(
    "text",
    [
        "\n" * 64_000,
        "<tool_call>\n" * 300,
        leaked("a") + LOOP,
        (leaked("a") + leaked("b")) * 20,
        f"<think>{LOOP}",
    ],
    ids=["white space", "openers", "after a call", "two calls in turn", "a thought as text"],
)
async def test_other_shapes_of_a_runaway(rig, backend, text):
    backend.will(says(text, finish="length"), GOOD)
    assert (await rig.ask()).calls == SEVEN
    assert await stalls(rig) == {"runaway": (1, 1, 0, 0)}


@pytest.mark.parametrize(
    ("profile", "reply", "fields"),
    [
        (
            "",
            says(
                wire.Split(
                    [
                        '<tool_call>\n{"name": "set_timer", "arguments": {"minutes": 7, "label": "',
                        *LOOP.pieces,
                        '"}}\n</tool_call>',
                    ]
                )
            ),
            {},
        ),
        (
            "rescue: false",
            says(
                wire.Split(
                    [
                        '<tool_call>\n{"name": "set_timer", "arguments": {"label": "',
                        *LOOP.pieces,
                        '"}}',
                    ]
                )
            ),
            {},
        ),
        ("", calls(wire.Split(['{"minutes": 7, "label": "', *LOOP.pieces, '"}'])), {}),
        (
            "",
            says(wire.Split([*LOOP.pieces, "."])),
            {"history": [{"role": "user", "content": f"Say {LAP * 160}"}]},
        ),
        ("", says(LOOP), {"response_format": {"type": "json_object"}}),
        ("", says(LOOP), {"tools": []}),
        ("disable: [runaway]", says(LOOP), {}),
        ("observe: true", says(LOOP), {}),
    ],
    ids=[
        "leaked file",
        "unrescued file",
        "file",
        "quoted",
        "formatted",
        "no tools",
        "off",
        "observed",
    ],
)
async def test_what_may_repeat_is_not_stopped(start, backend, profile, reply, fields):
    rig, endless = await start(f"defaults: {{{profile}}}"), Endless(reply)
    backend.will(endless)
    asyncio.get_running_loop().call_later(0.1, endless.resume.set)
    got = await rig.ask(STREAMED, **fields)
    assert (len(backend.seen), endless.hung_up.is_set()) == (1, False)
    assert got.finish == ("tool_calls" if got.calls else "stop")
    counted = {"repeating-arguments": (1, 0, 0, 0)} if got.calls else {}
    assert await stalls(rig) == ({"runaway": (1, 0, 0, 1)} if "observe" in profile else counted)


GRID = wire.Split(["[1, " + "0, " * 30 + "1],\n"] * 600)


@pytest.mark.parametrize(
    ("where", "text", "finish", "is_a_runaway"),
    [
        ("content", GRID, "stop", False),
        ("content", GRID, "length", False),
        ("content", wire.Split(GRID.pieces * 2), "stop", True),
        ("reasoning", GRID, "stop", True),
        ("content", wire.Split([LAP] * 100), "stop", False),
        ("content", wire.Split([LAP] * 100), "length", True),
    ],
    ids=range(6),
)
async def test_sound_text_may_repeat_for_a_while(
    rig, backend, chat_mode, where, text, finish, is_a_runaway
):
    backend.will({where: text, "finish": finish}, GOOD)
    got = await rig.ask(chat_mode)
    assert (got.calls, len(backend.seen)) == ((SEVEN, 2) if is_a_runaway else ([], 1))
    assert is_a_runaway or (got.text, got.finish) == (text, finish)


async def test_an_empty_reply_of_one_token_is_not_pressed_into_a_call(rig, backend, mode):
    backend.will(says("", tokens=1), GOOD)
    got = await rig.ask(mode)
    assert (got.text, got.all_calls, len(backend.seen)) == ("", [], 1)
    backend.will(says("", tokens=9), GOOD)
    assert (await rig.ask(mode)).calls == SEVEN


async def test_a_stream_without_usage_is_counted_before_it_is_coached(rig, backend):
    backend.will(says("", tokens=1))
    async with rig.post(stream=True) as response:
        assert b"[toolmend]" not in await response.read()
    assert [b"[toolmend]" in seen.body for seen in backend.seen] == [False, False]


@pytest.mark.parametrize("reply", [says("Done.", reasoning=LOOP), GOOD | {"content": LOOP}])
async def test_a_model_that_has_left_its_loop_is_left_alone(rig, backend, chat_mode, reply):
    backend.will(reply)
    got = await rig.ask(chat_mode)
    assert (got.text, len(backend.seen), await stalls(rig)) == (reply["content"], 1, {})


@ways
async def test_a_flood_is_stopped_and_its_siblings_stay(start, backend, protocol, profile):
    one, nine = wire.Split(['{"minutes": 1}']), wire.Split(['{"minutes": 9999}'])
    rig, endless = await start(profile), Endless(calls(one, *[nine] * 30), "9999")
    backend.will(endless, GOOD)
    got = await rig.ask((protocol, True))
    await endless.hung_up.wait()
    assert (got.calls, got.finish) == ([("set_timer", {"minutes": 1}), *SEVEN], "tool_calls")
    assert await stalls(rig) == {"flood": (1, 1, 1, 0)}


@pytest.mark.parametrize("on_failure", ["message", "pass"])
@pytest.mark.parametrize(
    "flood",
    [
        calls(*['{"minutes": 7}'] * 25),
        calls(*['{"minutes": 7}'] * 8, finish="length"),
        calls(*['{"minutes": 7}'] * 25, '{"minutes": 8}'),
        calls(*['{"minutes": 7}'] * 200),
        calls(*['{"minutes": 7}'] * 49, '{"minu', finish="length"),
    ],
    ids=["25", "8 at the limit", "a call after it", "over the limit", "cut"],
)
async def test_no_call_of_a_flood_runs(start, backend, flood, on_failure):
    backend.will(flood)
    got = await (await start(f"defaults: {{on_failure: {on_failure}}}")).ask()
    assert (got.calls, got.text.count("[toolmend]"), len(backend.seen)) == ([], 1, 3)


async def test_a_flood_may_be_text(rig, backend):
    endless = Endless(says(wire.Split([leaked("9999")] * 140)), "9999")
    backend.will(endless, GOOD)
    got = await rig.ask(STREAMED)
    assert (got.calls, got.text, await stalls(rig)) == (SEVEN, "", {"flood": (1, 1, 1, 0)})


@pytest.mark.parametrize(
    ("profile", "minutes"),
    [
        ("", [7] * 24),
        ("", [1, 2] * 10),
        ("", [1] * 20 + [2] + [1] * 20),
        ("disable: [flood]", [7] * 30),
    ],
)
async def test_other_repeats_are_no_flood(start, backend, profile, minutes):
    backend.will(calls(*(f'{{"minutes": {each}}}' for each in minutes)))
    got = await (await start(f"defaults: {{{profile}}}")).ask(STREAMED)
    assert [values["minutes"] for _, values in got.calls] == minutes


@pytest.mark.parametrize("body", [b"", GATEWAYS_ERROR], ids=["no body", "an error"])
async def test_an_empty_200_is_sent_once_more(rig, backend, mode, body):
    frame = json.dumps(body or {}) + "\n" if mode[0] == "ollama" else wire.sse(body or {})
    kind = "application/x-ndjson" if mode[0] == "ollama" else "text/event-stream"
    backend.will(
        streams(body and frame, content_type=kind) if mode[1] else fails(200, body), says("Hi")
    )
    assert (await rig.ask(mode)).text == "Hi"
    assert backend.seen[0].body == backend.seen[1].body
    assert await stalls(rig) == {"empty-200": (1, 1, 0, 0)}


async def test_from_ollama_it_may_be_a_swallowed_call(start, backend):
    backend.is_a("library")
    rig = await start()
    backend.will(streams(), says("", raw=leaked("a"), tokens=len(leaked("a"))))
    assert (await rig.ask(STREAMED)).calls == [("set_timer", {"minutes": 7, "label": "a"})]
    backend.will(streams(), streams(), GOOD)
    assert (await rig.ask(STREAMED)).calls == SEVEN
    assert [b"could not be read" in seen.body for seen in backend.seen] == [False, False, True]


@pytest.mark.parametrize(
    ("profile", "first", "requests"),
    [
        ("", fails(200, GATEWAYS_ERROR), 2),
        ("", fails(502, GATEWAYS_ERROR), 1),
        ("", fails(200, {"error": {"message": "No credit", "code": 402}}), 1),
        ("", streams(wire.chunk({"role": "assistant"}), wire.sse(GATEWAYS_ERROR)), 1),
        ("disable: [empty-200]", fails(200, GATEWAYS_ERROR), 1),
        ("observe: true", fails(200, GATEWAYS_ERROR), 1),
    ],
)
async def test_any_other_error_goes_out(start, backend, profile, first, requests):
    rig = await start(f"defaults: {{{profile}}}")
    backend.will(first)
    async with rig.post(stream=True) as response:
        assert (b'"error"' in await response.read(), len(backend.seen)) == (True, requests)
    assert ("empty-200" in await stalls(rig)) is (requests == 2 or "observe" in profile)


def late(step):
    async def handler(request):
        await asyncio.sleep(0.1)
        return await (step(request) if callable(step) else answer(request, step))

    return handler


@ways
async def test_a_stream_is_opened_for_a_silent_backend(start, backend, protocol, profile):
    rig = await start(profile, heartbeat=0.01, patience=0.02)
    backend.will(late(GOOD | {"content": "On it.", "reasoning": "Hm."}))
    got = await rig.ask((protocol, True))
    assert (got.text, got.calls, got.prompt_tokens) == ("On it.", SEVEN, 5)
    backend.will(late(fails(400, {"error": {"message": "no such adapter"}})))
    with pytest.raises(ERRORS, match="no such adapter"):
        await rig.ask((protocol, True))
    assert await stalls(rig) == {"silence": (2, 1, 0, 0)}


async def test_such_a_stream_has_one_id_on_which_a_client_can_build(start, backend):
    rig = await start(heartbeat=0.01, patience=0.02)
    backend.will(late(GOOD | {"content": "On it, at once."}))
    async with rig.post(stream=True, stream_options={"include_usage": True}) as response:
        lines = [line[6:] async for line in response.content if line.startswith(b"data: {")]
    assert len({json.loads(line)["id"] for line in lines}) == 1
    first = (await rig.ask(("responses", True))).raw
    await rig.ask(("responses", False), previous_response_id=first.id)
    assert (first.id != "resp_1", backend.seen[-1].json["previous_response_id"]) == (True, "resp_1")


async def test_a_late_plain_reply_goes_out_in_the_open_stream(start, backend):
    backend.will(late(fails(200, wire.chat(GOOD | {"content": "On it."}, {}).encode())))
    got = await (await start(heartbeat=0.01, patience=0.02)).ask(STREAMED)
    assert (got.text, got.calls) == ("On it.", SEVEN)


@pytest.mark.parametrize(
    ("profile", "fields"),
    [
        ("", {"stream": False}),
        ("", {"tools": []}),
        ("disable: [silence]", {}),
        ("observe: true", {}),
    ],
)
async def test_elsewhere_a_late_error_keeps_its_status(start, backend, profile, fields):
    rig = await start(f"defaults: {{{profile}}}", heartbeat=0.01, patience=0.02)
    backend.will(late(fails(503, {"error": "Loading model"})))
    async with rig.post(**{"stream": True} | fields) as response:
        assert response.status == 503


async def test_a_pause_does_not_split_a_block_of_text(start, backend):
    frames = wire.messages(says("One block of text."), {"stream": True})
    backend.will(streams(*frames[:3], lambda _: asyncio.sleep(0.1), *frames[3:]))
    got = await (await start(heartbeat=0.01)).ask(("messages", True))
    assert [block.text for block in got.raw.content] == ["One block of text."]


async def test_a_long_hold_is_logged_and_listed(start, backend, caplog):
    caplog.set_level(logging.INFO, "toolmend")
    rig = await start(heartbeat=0.01)
    endless = Endless(calls(wire.Split(['{"minutes": 7, "label": "', LAP, '"}'])))
    backend.will(endless)
    async with rig.post({"X-Request-Id": "mine"}, stream=True) as response:
        while "still being written" not in caplog.text:
            await response.content.readany()
        (row,) = (await rig.get("stats"))["open"]
        assert (row["request_id"], row["model"], row["phase"], row["held"] > 80) == (
            "mine",
            "m",
            "holding",
            True,
        )
        endless.resume.set()
        await response.read()
    assert (await rig.get("stats"))["open"] == []


@pytest.mark.parametrize(
    ("minutes", "results", "is_a_loop"),
    [
        ("777", "aaa", True),
        ("77", "aa", False),
        ("777", "aab", False),
        ("888", "aaa", False),
        ("7787", "aaaa", False),
    ],
)
async def test_a_loop_over_turns_is_only_counted(rig, backend, caplog, minutes, results, is_a_loop):
    history = [{"role": "user", "content": "Go."}]
    for number, (value, result) in enumerate(zip(minutes, results, strict=True)):
        use = {
            "type": "tool_use",
            "id": f"t{number}",
            "name": "set_timer",
            "input": {"minutes": int(value)},
        }
        reply = {"type": "tool_result", "tool_use_id": f"t{number}", "content": result}
        history += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [reply]}]
    backend.will(GOOD)
    assert (await rig.ask(("messages", False), history=history)).calls == SEVEN
    assert ("turn-loop" in await stalls(rig), "turn after turn" in caplog.text) == (is_a_loop,) * 2


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('```python\nset_timer(\n    7,\n    "tea (green)",\n)\n```', "set_timer"),
        ('```\nset_timer(7, """tea)\ncake""")\n```\n', "set_timer"),
        ("now\n", "now"),
        ('```python\nset_timer(\n    7,\n)\nprint("set")\n```', None),
        ("Like this:\n```python\nset_timer(\n    7,\n)\n```", None),
        ("```python\nsleep(\n    7,\n)\n```", None),
        ("set_timer", None),
        ("`now`", None),
        ("Now", None),
        ("now, please", None),
    ],
)
async def test_a_positional_call_or_a_bare_name_earns_a_reask(rig, backend, chat_mode, text, name):
    backend.will(says(text), calls("{}", name="now") if name == "now" else GOOD)
    got = await rig.ask(chat_mode, [TIMER, tool("now", {"type": "object", "properties": {}})])
    assert [each for each, _ in got.calls] == [name] * bool(name)
    assert len(backend.seen) == 1 + bool(name)


@pytest.mark.parametrize("profile", ["", "protocol: chat", "disable: [hold-progress]"])
@pytest.mark.parametrize("client", ["claude", "auto"])
async def test_only_claude_code_is_told_how_much_is_held(start, backend, client, profile):
    rig = await start(f"defaults: {{client: {client}, {profile}}}", heartbeat=0.01)
    arguments = wire.Split(['{"minutes": 7, "label": "', LAP, '"}'])
    backend.will(endless := Endless(calls(arguments, content="On it.")))
    tools = [{"name": "set_timer", "input_schema": TIMER["function"]["parameters"]}]
    body = {"messages": [], "tools": tools, "stream": True}
    async with rig.http.post("/v1/messages", json=body) as response:
        held = b""
        while held.count(b"event: ping") < 3:
            held += await response.content.readany()
        endless.resume.set()
        lines = (held + await response.read()).splitlines()
    events = [json.loads(line[6:]) for line in lines if line.startswith(b"data: ")]
    starts, stops = (
        [e["index"] for e in events if e["type"] == f"content_block_{k}"] for k in ("start", "stop")
    )
    tokens = sum(event.get("delta", {}).get("estimated_tokens", 0) for event in events)
    is_told = client == "claude" and "disable" not in profile
    assert (starts, stops) == (([0, 1, 2], [0, 2]) if is_told else ([0, 1], [0, 1]))
    assert (tokens >= len(LAP) // 4, b"minutes" in held) == (is_told, False)
