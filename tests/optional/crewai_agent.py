"""Usage: python crewai_agent.py BASE_URL PROMPT. Prints the steps that ran, and the answer."""

import json
import os
import sys

os.environ |= {"CREWAI_DISABLE_TELEMETRY": "true", "OTEL_SDK_DISABLED": "true"}
os.environ |= {"CREWAI_TRACING_ENABLED": "false", "XDG_DATA_HOME": os.getcwd()}

import crewai
from crewai.tools import tool

url, prompt = sys.argv[1:]
steps = []


@tool("do_step")
def do_step(number: int = 0) -> str:
    """Do one step."""
    # CrewAI declares `number` required and hides its default, so a call without it would run.
    steps.append(number)
    return "step done"


model = crewai.LLM(model="m", provider="openai", base_url=url, api_key="k")
agent = crewai.Agent(role="Worker", goal="Do the steps", backstory="", llm=model, tools=[do_step])
task = crewai.Task(description=prompt, expected_output="A word when all is done.", agent=agent)
try:
    answer = crewai.Crew(agents=[agent], tasks=[task]).kickoff().raw
except Exception as error:
    answer = type(error).__name__
print("\n" + json.dumps([steps, answer]))
