"""A task of several steps, and a model that makes a different mistake on each."""

import json

from aiohttp import web

from tests.support.backend import answer, calls, fails, says
from tests.support.suite import tool

STEP = tool(
    "do_step",
    {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]},
)
PROMPT = "Do the steps 0, 1, 2, 3, 4, 5, 6 and 7."
MISTAKES = {
    "syntax": lambda n: calls(f"{{'number': {n},}}", name="do_step"),
    "name": lambda n: calls(f'{{"number": {n}}}', name="functions.DoStep"),
    "key": lambda n: calls(f'{{"NUMBER": "{n}"}}', name="do_step"),
    "missing": lambda _: calls("{}", name="do_step"),
    "cut": lambda _: calls('{"numb', name="do_step"),
    "leaked": lambda n: says(f"<function=do_step><parameter=number>{n}</parameter></function>"),
    "empty": lambda _: says("", tokens=30),
    "parser-500": lambda _: fails(500, {"error": {"message": "failed to parse JSON: bad"}}),
}


def model(mistakes):
    """It gets each step wrong once, and right when it is asked for that step again."""
    made = set()

    async def handler(request) -> web.StreamResponse:
        done = json.dumps((await request.json())["messages"]).count("step done")
        if done == len(mistakes):
            return await answer(request, says("All finished."))
        right = calls(f'{{"number": {done}}}', name="do_step")
        reply = right if done in made else MISTAKES[mistakes[done]](done)
        made.add(done)
        return await (reply(request) if callable(reply) else answer(request, reply))

    return handler
