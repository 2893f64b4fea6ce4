"""The agents that `toolmend run` can start."""

from collections.abc import Callable
from dataclasses import dataclass

from proxy.cli.agents import claude, codex, opencode, pi, qwen
from proxy.cli.agents.launch import Launch, Session


@dataclass(frozen=True)
class Agent:
    """`name` is both the program's name and its row in the client table.

    `least_window` is the smallest context window, in tokens, that the agent can work in. It holds
    the agent's first request and some 4,000 tokens of work in three quarters of the window, since
    the last quarter is kept for the reply. docs/clients.md gives the first requests' sizes.
    """

    name: str
    npm_package: str
    launch: Callable[[Session], Launch]
    least_window: int
    resume: tuple[str, ...] = ("--continue",)  # the arguments that continue its last session


AGENTS = {
    agent.name: agent
    for agent in (
        Agent("opencode", "opencode-ai", opencode.launch, 16_000),
        Agent("claude", "@anthropic-ai/claude-code", claude.launch, 22_000),
        Agent("codex", "@openai/codex", codex.launch, 20_000, ("resume", "--last")),
        Agent("qwen", "@qwen-code/qwen-code", qwen.launch, 30_000),
        Agent("pi", "@mariozechner/pi-coding-agent", pi.launch, 8_000),
    )
}
