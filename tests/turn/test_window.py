"""A full context window reaches each agent in the form that it acts on, and no other client."""

import json

import pytest

from tests.support.backend import SEVEN, TIMER, fails
from tests.support.replay import events
from tests.support.traffic import AGENTS, GOOD, USER, answered, rejects, said

VLLM = "This model's maximum context length is 4096 tokens. However, your prompt contains more."
OLLAMA = "the prompt is longer than the context length currently available to the model"
LLAMA_CPP = "request (5000 tokens) exceeds the available context size (4096 tokens)"
HISTORY = [USER, *answered("chat", "set_timer")]
LOG = "All is well on this line. " * 1000


def refuses(words, status=400):
    return fails(status, {"error": {"message": words}})


async def as_agent(rig, agent, messages):
    async with rig.post({"User-Agent": AGENTS.get(agent, "x")}, messages=messages) as response:
        return response.status, await response.json()


@pytest.mark.parametrize(
    ("agent", "words", "status", "history", "is_reworded"),
    [
        ("opencode", OLLAMA, 400, HISTORY, True),
        ("qwen", LLAMA_CPP, 400, HISTORY, True),
        ("opencode", "no user query found in messages", 500, HISTORY, True),
        ("opencode", LLAMA_CPP, 400, HISTORY, False),  # it knows these words
        ("opencode", OLLAMA, 400, [USER], False),  # nothing is left to compact
        ("opencode", "Context size has been exceeded.", 500, HISTORY, False),
        ("opencode", "x" * 300 + VLLM, 422, [*HISTORY, said("user", VLLM)], False),
        ("unknown", OLLAMA, 400, HISTORY, False),
    ],
)
async def test_an_overflow_is_reworded_only_for_an_agent_that_would_miss_it(
    start, backend, agent, words, status, history, is_reworded
):
    backend.is_a("library")
    backend.will(refuses(words, status))
    got, body = await as_agent(await start(), agent, history)
    if is_reworded:
        assert (got, body["error"]["code"]) == (400, "context_length_exceeded")
        assert f"prompt is too long. The server says: {words}" in body["error"]["message"]
    else:
        assert (got, body) == (status, {"error": {"message": words}})


@pytest.mark.parametrize(("owner", "status"), [("a gateway", 400), ("vllm", 500)])
async def test_only_ollama_can_have_dropped_the_users_turn(start, backend, owner, status):
    backend.is_a(owner)
    backend.will(refuses("no user query found in messages", 500))
    assert (await as_agent(await start(), "opencode", HISTORY))[0] == status


@pytest.mark.parametrize("setting", ["observe: true", "disable: [full-window]"])
async def test_or_not_at_all(start, backend, setting):
    backend.will(refuses(OLLAMA))
    got = await as_agent(await start(f"defaults: {{{setting}}}"), "opencode", HISTORY)
    assert got == (400, {"error": {"message": OLLAMA}})


@pytest.mark.parametrize("protocol", ["native", "chat"])
@pytest.mark.parametrize(
    ("tools", "turns", "compacts"), [(1, 1, True), (0, 1, False), (1, 0, False)]
)
async def test_codex_compacts_in_an_ordinary_turn_and_else_gets_its_code(
    start, backend, protocol, tools, turns, compacts
):
    backend.will(refuses(VLLM))
    rig = await start(f"defaults: {{protocol: {protocol}}}")
    history = [USER, *answered("responses", "set_timer") * turns]
    declared = [{"type": "function", **TIMER["function"]}] * tools
    body = {"model": "m", "input": history, "tools": declared, "stream": True}
    headers = {"User-Agent": AGENTS["codex"]}
    async with rig.http.post("/v1/responses", json=body, headers=headers) as response:
        last = events(await response.read())[-1]["response"]
    if compacts:
        assert (last["status"], last["output"], last["end_turn"]) == ("completed", [], False)
        assert last["usage"]["total_tokens"] > 10**7
    else:
        assert (last["status"], last["error"]["code"]) == ("failed", "context_length_exceeded")
        assert VLLM in last["error"]["message"]


@pytest.fixture
def ollama(backend):
    async def with_a_window_of(tokens):
        backend.is_a("library")
        loaded = {"models": [{"name": "m:latest", "context_length": tokens}]}
        backend.own["/api/ps"] = fails(200, loaded)
        backend.will(GOOD)

    return with_a_window_of


async def test_a_cut_prompt_is_an_overflow_until_the_window_grows(start, backend, ollama):
    await ollama(4096)
    rig, long = await start(), [*HISTORY, said("user", LOG)]
    for _ in range(2):
        status, body = await as_agent(rig, "opencode", long)
        assert (status, body["error"]["code"]) == (400, "context_length_exceeded")
        assert "tokens > 4096 maximum" in body["error"]["message"]
    assert len(backend.seen) == 1  # the second was refused before it cost a generation
    assert (await as_agent(rig, "unknown", long))[0] == 200
    await ollama(32768)
    assert (await as_agent(rig, "opencode", long))[0] == 200


async def test_a_first_request_that_is_cut_names_the_fix_and_is_no_overflow(start, ollama):
    await ollama(4096)
    status, body = await as_agent(await start(), "opencode", [said("user", LOG)])
    assert (status, body["error"]["code"]) == (400, "window_too_small")
    assert "OLLAMA_CONTEXT_LENGTH" in body["error"]["message"]
    assert "too long" not in body["error"]["message"]


@pytest.mark.parametrize(
    "content",
    [" " * 60_000, [{"type": "image_url", "image_url": {"url": "data:," + "aW1h/" * 20_000}}]],
    ids=["white space", "an image"],
)
async def test_a_large_request_with_few_tokens_is_not_cut(start, ollama, content):
    await ollama(4096)
    assert (await as_agent(await start(), "opencode", [*HISTORY, said("user", content)]))[0] == 200


@pytest.mark.parametrize(("prompt", "limits"), [(2000, [4000, 2096]), (3500, [4000])])
async def test_a_limit_that_does_not_fit_is_lowered_for_that_request_alone(
    rig, backend, prompt, limits
):
    words = (
        f"This model's maximum context length is 4096 tokens. However, you requested "
        f"{prompt + 4000} tokens ({prompt} in the messages, 4000 in the completion)."
    )
    for _ in range(2):
        backend.will(rejects(lambda body: prompt + body["max_tokens"] > 4096, words))
        async with rig.post(max_tokens=4000) as response:
            assert response.status == (200 if len(limits) == 2 else 400)
        assert [seen.json["max_tokens"] for seen in backend.seen] == limits


@pytest.mark.parametrize(("owner", "role"), [("library", "system"), ("vllm", "developer")])
async def test_only_ollama_gets_developer_messages_as_system_messages(start, backend, owner, role):
    backend.is_a(owner)
    backend.will(GOOD)
    rig = await start()
    for protocol in ("chat", "responses"):
        got = await rig.ask((protocol, False), history=[said("developer", "Be brief."), USER])
        sent = backend.seen[-1].json
        assert (got.calls, (sent.get("messages") or sent["input"])[0]["role"]) == (SEVEN, role)
        assert "Be brief." in json.dumps(sent)
