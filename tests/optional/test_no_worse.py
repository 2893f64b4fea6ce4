"""No framework does worse with the proxy when a call cannot be saved. Run by `make test-agents`."""

import asyncio
import json
from asyncio.subprocess import PIPE
from pathlib import Path

import agents
import instructor
import openai
import pydantic
import pytest
import smolagents
import strands
from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai_like import OpenAILike
from strands.models.openai import OpenAIModel

from proxy.model.calls import new_id
from tests.optional.frameworks import BAD, GOOD, ai_sdk, node, pydantic_agent, step_tool
from tests.support.agent_task import PROMPT
from tests.support.backend import calls, says

ANSWER = "All finished."
CREWAI = Path(__file__).parents[2] / ".venv-crewai/bin/python"
FAULTS = {
    "a cut call": [calls('{"number": ', name="do_step", finish="length")],
    "a cut call that the server closed": [calls("{}", name="do_step", finish="length")],
    "three bad": [BAD] * 3,
}


@pytest.fixture(autouse=True)
def _no_tracing(monkeypatch):
    agents.set_tracing_disabled(True)
    monkeypatch.setenv("LANGSMITH_TRACING", "false")


async def agents_sdk(url, steps, kind=agents.OpenAIChatCompletionsModel):
    model = kind("m", openai.AsyncOpenAI(base_url=url, api_key="k"))
    agent = agents.Agent("a", model=model, tools=[agents.function_tool(step_tool(steps))])
    return (await agents.Runner.run(agent, PROMPT)).final_output


async def agents_sdk_with_responses(url, steps):
    return await agents_sdk(url, steps, agents.OpenAIResponsesModel)


async def llamaindex(url, steps):
    kind = {"is_chat_model": True, "is_function_calling_model": True}
    llm = OpenAILike(model="m", api_base=url, api_key="k", **kind)
    return str(await FunctionAgent(tools=[step_tool(steps)], llm=llm).run(PROMPT))


async def langchain(url, steps):
    agent = create_agent(ChatOpenAI(model="m", base_url=url, api_key="k"), [step_tool(steps)])
    return (await agent.ainvoke({"messages": PROMPT}))["messages"][-1].content


async def pydantic_ai(url, steps):
    return (await pydantic_agent(url, steps).run(PROMPT)).output


async def smol(url, steps):
    class Step(smolagents.Tool):
        name, description, output_type = "do_step", "Do one step.", "string"

        def __init__(self):
            self.inputs = {"number": {"type": "integer", "description": "Which one."}}
            super().__init__()

        def forward(self, number):
            return step_tool(steps)(number)

    model = smolagents.OpenAIModel("m", api_base=url, api_key="k")
    agent = smolagents.ToolCallingAgent([Step()], model, verbosity_level=-1)
    return await asyncio.to_thread(agent.run, PROMPT)


async def autogen(url, steps):
    able = {"function_calling": True, "family": "unknown"}
    able |= dict.fromkeys(("vision", "json_output", "structured_output"), False)
    client = OpenAIChatCompletionClient(model="m", base_url=url, api_key="k", model_info=able)
    agent = AssistantAgent("a", client, tools=[step_tool(steps)], max_tool_iterations=9)
    return (await agent.run(task=PROMPT)).messages[-1].content


async def strands_agent(url, steps):
    model = OpenAIModel(client_args={"base_url": url, "api_key": "k"}, model_id="m")
    agent = strands.Agent(model, tools=[strands.tool(step_tool(steps))], callback_handler=None)
    return str(await agent.invoke_async(PROMPT)).strip()


async def crewai(url, steps):
    script = Path(__file__).with_name("crewai_agent.py")
    process = await asyncio.create_subprocess_exec(CREWAI, "-I", script, url, PROMPT, stdout=PIPE)
    ran, answer = json.loads((await process.communicate())[0].splitlines()[-1])
    steps += ran
    return answer


async def ai_sdk_loop(url, steps):
    ran, _ = await ai_sdk(url, stream=False)
    steps += ran
    return ANSWER


async def instruct(url, steps):
    client = instructor.from_openai(openai.AsyncOpenAI(base_url=url, api_key="k"))
    step = await client.create(
        model="m",
        messages=[{"role": "user", "content": PROMPT}],
        response_model=pydantic.create_model("do_step", number=int),
    )
    steps.append(step.number)
    return ANSWER


async def run_tools(url, steps, how="plain"):
    ran, answer = await node("run_tools.js", url, PROMPT, how)
    steps += ran
    return answer


async def run_tools_streamed(url, steps):
    return await run_tools(url, steps, "streamed")


# These show only their SDK's headers, so they are unknown clients.
UNKNOWN = [langchain, llamaindex, ai_sdk_loop, autogen, crewai, strands_agent]
FRAMEWORKS = [
    *UNKNOWN,
    agents_sdk,
    agents_sdk_with_responses,
    pydantic_ai,
    smol,
    instruct,
    run_tools,
    run_tools_streamed,
]


def with_an_id(reply):
    """The Agents SDK raises at one that it has seen."""
    return reply | {"calls": [call | {"id": new_id()} for call in reply["calls"]]}


async def finishes(framework, url, backend, fault):
    last = calls(f'{{"answer": "{ANSWER}"}}', name="final_answer") if framework is smol else None
    backend.will(*map(with_an_id, [*FAULTS[fault], GOOD]), last or says(ANSWER))
    steps = []
    try:
        answer = await framework(f"{url}/v1", steps)
    except Exception as error:
        answer = type(error).__name__
    assert backend.seen
    return (steps, answer) == ([1], ANSWER)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_a_run_that_finishes_alone_finishes_with_the_proxy(rig, backend, framework, fault):
    alone = await finishes(framework, backend.url, backend, fault)
    proxied = await finishes(framework, rig.url, backend, fault)
    print(f"{framework.__name__}, {fault}: {alone=} {proxied=}")
    assert proxied or not alone


@pytest.mark.parametrize("framework", UNKNOWN)
async def test_it_goes_on_after_three_bad_calls_with_no_profile(rig, backend, framework):
    """`finishes` also shows that the tool ran only once, and so not on our error call."""
    assert await finishes(framework, rig.url, backend, "three bad")
    assert "toolmend_error" in backend.seen[3].body.decode()


@pytest.mark.parametrize("framework", [*UNKNOWN, agents_sdk, pydantic_ai, smol])
async def test_on_failure_call_takes_the_coaching_to_the_model(start, backend, framework):
    rig = await start("defaults: {on_failure: call}")
    assert await finishes(framework, rig.url, backend, "three bad")
    assert "[toolmend]" in backend.seen[3].body.decode()
