"""The agents that `toolmend run` starts. Each name is a program, and a row of the client table."""

from collections.abc import Callable
from dataclasses import dataclass

from proxy.cli.agents import claude, codex, opencode, pi, qwen
from proxy.cli.agents.launch import Launch, Session


@dataclass(frozen=True)
class Agent:
    name: str
    npm_package: str
    launch: Callable[[Session], Launch]
    resume: tuple[str, ...] = ("--continue",)  # its arguments to go on with the last session


AGENTS = {
    agent.name: agent
    for agent in (
        Agent("opencode", "opencode-ai", opencode.launch),
        Agent("claude", "@anthropic-ai/claude-code", claude.launch),
        Agent("codex", "@openai/codex", codex.launch, ("resume", "--last")),
        Agent("qwen", "@qwen-code/qwen-code", qwen.launch),
        Agent("pi", "@mariozechner/pi-coding-agent", pi.launch),
    )
}
