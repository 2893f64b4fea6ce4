"""Agents on real frameworks, with one tool that counts its steps."""

import asyncio
import json
from asyncio.subprocess import PIPE
from pathlib import Path

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from tests.optional.sandbox import PROGRAMS
from tests.support.agent_task import PROMPT
from tests.support.backend import calls


def step_tool(steps):
    def do_step(number: int) -> str:
        """Do one step."""
        steps.append(number)
        return "step done"

    return do_step


def pydantic_agent(url, steps):
    provider = OpenAIProvider(base_url=url, api_key="k")
    return Agent(OpenAIChatModel("m", provider=provider), tools=[step_tool(steps)])


async def ai_sdk(url, stream):
    return tuple(await node("ai_sdk_agent.js", url, PROMPT, "streamed" if stream else "plain"))


async def node(script, *arguments):
    process = await asyncio.create_subprocess_exec(
        PROGRAMS / "node", Path(__file__).with_name(script), *arguments, stdout=PIPE
    )
    return json.loads((await process.communicate())[0])


BAD, GOOD = calls("{}", name="do_step"), calls('{"number": 1}', name="do_step")
