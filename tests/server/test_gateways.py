"""A server behind a gateway, and errors in other words or places than its own."""

import json
import re

import pytest

from proxy.server import backend_state
from tests.support import wire
from tests.support.backend import SEVEN, calls, fails, says, streams
from tests.support.clients import ERRORS
from tests.support.traffic import BAD, GOOD, LATE, USER

VLLM = {"extra": {"system_fingerprint": "vllm-1"}}
MISREAD = calls('{"minutes": 1}', raw='<tool_call>{"name": "set_timer", "arguments": {"minutes": 1')


@pytest.mark.parametrize(("owner", "setting"), [("sglang", "auto"), ("openai", "vllm")])
async def test_a_server_that_misreads_is_checked_in_every_protocol(
    start, backend, mode, owner, setting
):
    if mode[0] == "ollama" or (mode[0], setting) == ("responses", "vllm"):
        mode = "chat", mode[1]
    backend.is_a(owner)
    backend.will(MISREAD, GOOD)
    rig = await start(f"defaults: {{server: {setting}}}")
    unstored = {"store": False} if mode[0] == "responses" else {}
    assert (await rig.ask(mode, **unstored)).calls == SEVEN


async def test_a_server_that_a_reply_has_shown_is_not_forgotten(start, backend, monkeypatch):
    monkeypatch.setattr(backend_state, "_FRESH_SECONDS", 0)
    backend.is_a("openai")
    rig = await start()
    backend.will(GOOD | VLLM, GOOD)
    for _ in range(4):
        await rig.ask()
    assert [seen.json.get("logprobs") for seen in backend.seen] == [None, True, True, True]


async def test_the_first_reask_behind_a_gateway_has_raw_text(start, backend):
    backend.is_a("openai")
    backend.will(BAD | VLLM, MISREAD | VLLM, GOOD | VLLM)
    assert (await (await start()).ask()).calls == SEVEN


@pytest.mark.parametrize(
    ("status", "words", "is_reasked"),
    [
        (500, "EOF", True),
        (500, "an error was encountered while running the model: unexpected EOF", False),
        (500, "litellm.InternalServerError: OpenAIException - invalid character '}'", True),
        (400, "invalid character '}' looking for beginning of value", False),
        (400, "Engine protocol predict stream returned an error: Invalid diff: x", True),
        (500, "empty Laguna tool call name", True),
    ],
)
async def test_a_parsers_error_is_known_behind_other_words(rig, backend, status, words, is_reasked):
    backend.will(fails(status, {"error": {"message": words}}), GOOD)
    async with rig.post() as response:
        assert response.status == (200 if is_reasked else status)


@pytest.mark.parametrize(("finish", "made"), [("tool_calls", SEVEN), ("stop", [])])
async def test_a_finish_for_calls_shows_that_one_was_dropped(rig, backend, finish, made):
    backend.will(says("I will set it.", finish=finish), GOOD)
    assert (await rig.ask()).calls == made


async def test_a_gateways_bare_error_in_a_stream_is_not_blamed_on_the_model(rig, backend):
    loading = wire.chunk({"reasoning_content": "loading"})
    backend.will(streams(loading, json.dumps({"error": {"message": "Too long."}}, indent=1)))
    with pytest.raises(ERRORS, match="Too long"):
        await rig.ask(("chat", True))
    assert len(backend.seen) == 1


@pytest.mark.parametrize("words", ["System message must be at the beginning.", "Out of memory."])
async def test_lm_studios_rejection_in_a_stream_is_mended_or_relayed(start, backend, words):
    backend.is_a("organization_owner")
    backend.will(streams("event: error\n" + wire.sse({"error": {"message": words}})), GOOD)
    async with (await start()).post(stream=True, messages=LATE) as response:
        assert ("set_timer" if "System" in words else words) in await response.text()


@pytest.mark.parametrize(
    ("old", "new"), [("call_0", "[0-9a-f]{9}"), ("functions.t:0", "functions.t:1"), ("x", "y")]
)
async def test_an_id_that_the_history_holds_is_replaced(rig, backend, old, new):
    made = {"id": old, "function": {"name": "set_timer", "arguments": '{"label": "y"}'}}
    backend.will(GOOD | {"calls": [GOOD["calls"][0] | {"id": "y" if old == "x" else old}]})
    got = await rig.ask(history=[USER, {"role": "assistant", "tool_calls": [made]}])
    assert re.fullmatch(new, got.raw.choices[0].message.tool_calls[0].id)


async def test_a_profiles_own_names_are_listed(start, backend):
    rig = await start("profiles: {fast: {model: m}, 'claude-*': {model: m}}")
    backend.will(fails(200, {"data": [{"id": "m", "max_model_len": 9}]}))
    async with rig.http.get("/v1/models") as response:
        listed = (await response.json())["data"]
    assert [(each["id"], each["max_model_len"]) for each in listed] == [("m", 9), ("fast", 9)]


@pytest.mark.parametrize(
    ("arguments", "generations"), [("{'minutes': 7,}", 1), ('{"minutes": 1', 2)]
)
async def test_a_call_that_litellms_error_quotes_is_repaired_unless_it_is_cut(
    rig, backend, arguments, generations
):
    words = "Failed to parse tool call arguments for tool 'set_timer' (Anthropic pass-through "
    words += f"adapter). Error: Expecting value. Arguments: {arguments}"
    backend.will(fails(500, {"error": {"message": words}}), GOOD)
    assert ((await rig.ask(("messages", False))).calls, len(backend.seen)) == (SEVEN, generations)
