"""Agent frameworks, with the proxy and without it. Run by `make test-agents`."""

import contextlib

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai import UnexpectedModelBehavior

from tests.optional.frameworks import BAD, GOOD, ai_sdk, node, pydantic_agent, step_tool
from tests.support.agent_task import MISTAKES, PROMPT, model
from tests.support.backend import calls, says


async def langchain(url, stream):
    steps, turns = [], 0
    chat = ChatOpenAI(
        model="m", base_url=url, api_key="k", max_retries=0, streaming=stream, stream_usage=True
    )
    with contextlib.suppress(Exception):
        async for update in create_agent(chat, [step_tool(steps)]).astream({"messages": PROMPT}):
            turns += "model" in update
    return steps, turns


async def pydantic_ai(url, stream):
    async def drain(_, events):
        async for _ in events:
            pass

    steps = []
    agent = pydantic_agent(url, steps)
    with contextlib.suppress(Exception):
        result = await agent.run(PROMPT, event_stream_handler=drain if stream else None)
        return steps, sum(message.kind == "response" for message in result.all_messages())
    return steps, 0


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("agent", [langchain, pydantic_ai, ai_sdk])
async def test_the_task_takes_one_turn_a_step_only_with_the_proxy(rig, backend, agent, stream):
    perfect = list(range(len(MISTAKES))), len(MISTAKES) + 1
    backend.will(model(list(MISTAKES)))
    assert await agent(f"{rig.url}/v1", stream) == perfect
    backend.will(model(list(MISTAKES)))
    steps, turns = await agent(f"{backend.url}/v1", stream)
    assert steps != perfect[0] or turns > perfect[1]


# The last resort. Each row of the client table rests on the tests below.

DONE = says("All finished.")


@pytest.fixture
def proxy_with(start):
    """The URL of a proxy with this setting, and no re-asks."""

    async def proxy_with(setting):
        return f"{(await start(f'defaults: {{retries: 0, {setting}}}')).url}/v1"

    return proxy_with


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("client", ["auto", "langchain", "ai-sdk"])
@pytest.mark.parametrize("agent", [langchain, ai_sdk])
async def test_a_loop_outlasts_three_failures(proxy_with, backend, client, agent, stream):
    backend.will(BAD, BAD, BAD, GOOD, DONE)
    assert await agent(await proxy_with(f"client: {client}"), stream) == ([1], 5)
    backend.will(BAD, BAD, BAD, GOOD, DONE)
    assert await agent(await proxy_with("on_failure: message"), stream) == ([], 1)


async def test_a_hand_written_langchain_loop_would_raise_at_the_error_call(proxy_with, backend):
    async def turn(url):
        tools = {"do_step": step_tool([])}
        chat = ChatOpenAI(model="m", base_url=url, api_key="k").bind_tools(list(tools.values()))
        reply = await chat.ainvoke(PROMPT)
        return [tools[call["name"]](**call["args"]) for call in reply.tool_calls]

    backend.will(BAD)
    assert await turn(await proxy_with("on_failure: message")) == []
    assert backend.seen[0].headers["User-Agent"].startswith("AsyncOpenAI/")
    with pytest.raises(KeyError, match="toolmend_error"):
        await turn(await proxy_with("client: auto"))


@pytest.mark.parametrize(
    ("major", "outcome"), [("4", "AI_NoSuchToolError"), ("7", ["toolmend_error"])]
)
async def test_one_step_of_the_ai_sdk_would_raise_or_return_the_error_call(
    proxy_with, backend, major, outcome
):
    backend.will(BAD)
    assert await node("ai_sdk_step.js", await proxy_with("on_failure: message"), major) == []
    assert await node("ai_sdk_step.js", await proxy_with("client: auto"), major) == outcome


async def test_pydantic_ai_raises_at_the_second_failure_as_it_does_alone(proxy_with, backend):
    async def output(url, *script):
        backend.will(*script, GOOD, DONE)
        return (await pydantic_agent(url, []).run(PROMPT)).output

    for url in (await proxy_with("client: auto"), f"{backend.url}/v1"):
        assert await output(url, BAD) == "All finished."
        with pytest.raises(UnexpectedModelBehavior):
            await output(url, BAD, BAD)


@pytest.mark.parametrize(
    ("mode", "client", "failures", "survives"),
    [
        ("--act", "auto", 2, True),
        ("--act", "cline-yolo", 1, False),
        ("--yolo", "cline", 3, False),
        ("--yolo", "auto", 3, True),
    ],
)
async def test_cline_does_better_with_the_error_call_in_act_mode_and_worse_in_yolo_mode(
    proxy_with, backend, sandbox, mode, client, failures, survives
):
    backend.will(
        *[calls("{}", name="run_commands")] * failures,
        calls('{"commands": ["touch result.txt"]}', name="run_commands"),
        DONE,
        calls('{"summary": "The file is written.", "verified": true}', name="submit_and_exit"),
    )
    url = await proxy_with(f"client: {client}")
    await sandbox.run("cline", "auth", "openai-compatible", "-b", url, "-k", "unused", "-m", "m")
    await sandbox.run("cline", mode, "--auto-approve", "true", PROMPT)
    assert len(backend.seen) >= failures
    assert (sandbox.work / "result.txt").exists() == survives
