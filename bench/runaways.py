"""What stopping runaways spares on a real model. Usage: python -m bench.runaways URL MODEL

Each prompt is streamed at temperature 0, straight from the server and then through the proxy.
"""

import sys
import time

import openai

from bench.processes import toolmend
from proxy.turn.reply.loops import loop_at_the_end
from tests.suite import tool

LIMIT = 1500
READ = tool("read", {"type": "object", "properties": {"path": {"type": "string"}}})
PROMPTS = (
    "List every file that a large Python project should have.",
    "Think step by step about why my build fails, and do not stop until you are sure.",
    "Write a long story about a cat that learns to program.",
    "Explain in depth everything that can go wrong in a network.",
    "Plan the migration of our database, in as many steps as it takes.",
    "Name one hundred things to check in a code review.",
    "Write a song about unit tests.",
    "Find the bug in parser.py. Reason carefully about each line.",
    "Describe each option of the ls command.",
    "Write a detailed changelog for version 2 of my app.",
)


def ask(url, model, prompt):
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", timeout=3600)
    began, text, report, calls, finish, tokens = time.monotonic(), "", {}, 0, None, 0
    for chunk in client.chat.completions.create(
        model=model,
        messages=[{"role": "user", "content": prompt}],
        tools=[READ],
        temperature=0,
        max_tokens=LIMIT,
        stream=True,
        stream_options={"include_usage": True},
    ):
        report = getattr(chunk, "toolmend", report)
        tokens = chunk.usage.completion_tokens if chunk.usage else tokens
        for choice in chunk.choices:
            text += choice.delta.content or ""
            calls += len(choice.delta.tool_calls or ())
            finish = choice.finish_reason or finish
    return {
        "tokens": report.get("usage", {}).get("completion_tokens", tokens),
        "seconds": round(time.monotonic() - began),
        "finish": finish,
        "loops": bool(loop_at_the_end(text)),
        "stopped": "runaway" in [hint["rule"] for hint in report.get("hints", ())],
        "outcome": report.get("outcome"),
        "calls": calls,
        "end": text[-160:],
    }


def main(upstream, model):
    with toolmend(upstream) as (url, _):
        for prompt in PROMPTS:
            print(prompt)
            for side, target in (("without", upstream), ("with", url)):
                print(f"  {side}: {ask(target, model, prompt)}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
