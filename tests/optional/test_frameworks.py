"""Agent frameworks, with the proxy and without it. Run by `make test-agents`."""

import asyncio
import contextlib
import json
from pathlib import Path

import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.agent_task import MISTAKES, PROMPT, model


def step_tool(steps):
    def do_step(number: int) -> str:
        """Do one step."""
        steps.append(number)
        return "step done"

    return do_step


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

    steps, provider = [], OpenAIProvider(base_url=url, api_key="k")
    agent = Agent(OpenAIChatModel("m", provider=provider), tools=[step_tool(steps)])
    with contextlib.suppress(Exception):
        result = await agent.run(PROMPT, event_stream_handler=drain if stream else None)
        return steps, sum(message.kind == "response" for message in result.all_messages())
    return steps, 0


async def ai_sdk(url, stream):
    script, how = Path(__file__).with_name("ai_sdk_agent.js"), "streamed" if stream else "plain"
    node = await asyncio.create_subprocess_exec(
        "node", script, url, PROMPT, how, stdout=asyncio.subprocess.PIPE
    )
    return tuple(json.loads((await node.communicate())[0]))


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("agent", [langchain, pydantic_ai, ai_sdk])
async def test_the_task_takes_one_turn_a_step_only_with_the_proxy(rig, backend, agent, stream):
    perfect = list(range(len(MISTAKES))), len(MISTAKES) + 1
    backend.will(model(list(MISTAKES)))
    assert await agent(f"{rig.url}/v1", stream) == perfect
    backend.will(model(list(MISTAKES)))
    steps, turns = await agent(f"{backend.url}/v1", stream)
    assert steps != perfect[0] or turns > perfect[1]
