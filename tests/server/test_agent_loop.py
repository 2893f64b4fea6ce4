"""A real agent loop on the openai SDK, with the proxy and without it."""

import json

import openai
import pytest

from tests.support.agent_task import MISTAKES, PROMPT, STEP, model
from tests.support.clients import Clients


async def agent(client, stream):
    """The steps that ran, and the number of turns that it took."""
    messages, steps = [{"role": "user", "content": PROMPT}], []
    turn = 0
    while (turn := turn + 1) < 30:
        request = {"model": "m", "messages": messages, "tools": [STEP]}
        try:
            if stream:
                # Usage is the evidence that an empty reply to a tool result swallowed a call.
                request["stream_options"] = {"include_usage": True}
                async with client.chat.completions.stream(**request) as events:
                    reply = await events.get_final_completion()
            else:
                reply = await client.chat.completions.create(**request)
        except openai.APIError:
            break
        calls = reply.choices[0].message.tool_calls
        if not calls:
            break
        made = [
            {"id": c.id, "function": c.function.model_dump(include={"name", "arguments"})}
            for c in calls
        ]
        messages.append({"role": "assistant", "tool_calls": made})
        for call in calls:
            try:
                {"do_step": steps.append}[call.function.name](
                    json.loads(call.function.arguments)["number"]
                )
                result = "step done"
            except (KeyError, ValueError) as error:
                result = f"error: {error}"
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return steps, turn


async def test_through_the_proxy_no_mistake_costs_a_turn(rig, backend, chat_mode):
    backend.will(model(list(MISTAKES)))
    steps, turns = await agent(rig.sdk.openai, chat_mode[1])
    assert (steps, turns) == (list(range(len(MISTAKES))), len(MISTAKES) + 1)


@pytest.mark.parametrize("mistake", MISTAKES)
async def test_without_it_each_one_ends_the_task_or_costs_a_turn(backend, cleanup, mistake):
    direct = Clients(backend.url)
    cleanup.push_async_callback(direct.close)
    backend.will(model([mistake]))
    assert await agent(direct.openai, stream=False) in (([], 1), ([], 2), ([0], 3))
