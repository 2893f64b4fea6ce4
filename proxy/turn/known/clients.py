"""What each known client needs. A row rests on runs of the real client: see docs/clients.md."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from proxy.model.calls import DeclaredTool
from proxy.model.profile import LastResort
from proxy.model.request import Message


@dataclass(frozen=True, eq=False)
class Client:
    """One row of the client table.

    A client is recognised by any one of these:

    - `user_agent`, a pattern for that header;
    - `helper`, the name that an SDK sends in X-Stainless-Helper-Method;
    - `own_tool`, a tool that it always declares, as its name, its one parameter and that one's
      description. Such a tool takes any value, whatever its schema says;
    - `prompt`, a pattern for its system prompt. If the row has `prompt_with_tool`, the request must
      declare that tool too.

    `last_resort` is what `on_failure: auto` means for it. `remarks` are undeclared keys that it
    ignores, by tool or for `*`. `closed_schemas` says whose `additionalProperties: false` it
    enforces: only that of schemas without a `$schema`, or that of its own tools too. `tool_source`
    is `prompt` if it also runs tools that only its prompt names.
    """

    name: str
    user_agent: str = ""
    prompt: str = ""
    prompt_with_tool: str = ""
    helper: str = ""
    own_tool: tuple[str, str, str] | None = None
    last_resort: LastResort = "tool"
    remarks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    closed_schemas: Literal["unsigned", "its own too"] = "unsigned"
    tool_source: Literal["request", "prompt"] = "request"
    former_names: Mapping[str, str] = field(default_factory=dict)
    shows_progress: bool = False  # its token counter moves at a thought with no text
    # What makes it compact its history: an error with the `overflow_words`, or with a code.
    overflow: Literal["as it came", "the words", "the code"] = "as it came"
    overflow_words: str = r"maximum context length|exceeds the available context size"


UNKNOWN = Client("unknown")
_REMARKS = ("description", "explanation", "reason", "comment")
# The first row that fits applies, so an agent stands before the SDK that it is built on.
CLIENTS = (
    Client("opencode", user_agent=r"^opencode/", overflow="the words"),
    Client(
        "claude",
        user_agent=r"^claude-cli/",
        remarks={"Write": ("description",)},
        closed_schemas="its own too",
        tool_source="prompt",
        shows_progress=True,
        overflow="the words",
    ),
    Client(
        "codex",
        user_agent=r"^codex[_-]\w+/|^Codex \w+/",
        remarks={"*": _REMARKS},
        overflow="the code",
    ),
    Client(
        "qwen",
        user_agent=r"^QwenCode/",
        tool_source="prompt",
        former_names={"search_file_content": "grep_search", "replace": "edit", "task": "agent"},
        overflow="the words",
        overflow_words=r"maximum context length",
    ),
    Client("pi", prompt=r"operating inside pi, a coding agent harness", overflow="the words"),
    Client("pydantic-ai", user_agent=r"^pydantic-ai/"),
    Client("openai-agents", user_agent=r"^Agents/", last_resort="call"),  # it raises at `tool`
    Client("run-tools", helper="runTools"),  # it would run a `call`
    Client(
        "smolagents",
        own_tool=("final_answer", "answer", "The final answer to the problem"),
        last_resort="call",
    ),
    # In this mode Cline goes on after text, and aborts at the third failed call.
    Client(
        "cline-yolo",
        prompt=r"You are Cline",
        prompt_with_tool="submit_and_exit",
        last_resort="message",
    ),
    # Only a profile can name these. That tells us that the run goes on after `tool`, so a cut call
    # needs no re-ask.
    Client("cline"),
    Client("ai-sdk"),
    Client("langchain"),
    Client("llamaindex"),
)
BY_NAME = {client.name: client for client in (*CLIENTS, UNKNOWN)}


def by_headers(headers: Mapping[str, str]) -> Client | None:
    return _by(headers.get("User-Agent", ""), headers.get("X-Stainless-Helper-Method", ""))


@lru_cache(maxsize=64)
def _by(user_agent: str, helper: str) -> Client | None:
    named = (c for c in CLIENTS if c.user_agent and re.search(c.user_agent, user_agent))
    return next(named, None) or next((c for c in CLIENTS if helper and c.helper == helper), None)


def by_tools(tools: Sequence[DeclaredTool]) -> Client:
    own = {_as_own_tool(tool) for tool in tools}
    return next((c for c in CLIENTS if c.own_tool and c.own_tool in own), UNKNOWN)


def _as_own_tool(tool: DeclaredTool) -> tuple[str, str, str] | None:
    match tool.definition:
        case {"parameters": {"properties": dict(properties)}} if len(properties) == 1:
            ((key, schema),) = properties.items()
            return (
                (tool.name, key, str(schema.get("description"))) if type(schema) is dict else None
            )
    return None


def by_prompt(conversation: Sequence[Message], tools: Collection[str]) -> Client:
    prompt = "\n".join(message.text for message in conversation if message.role == "system")
    possible = (c for c in CLIENTS if not c.prompt_with_tool or c.prompt_with_tool in tools)
    return next((c for c in possible if c.prompt and re.search(c.prompt, prompt)), UNKNOWN)


def is_named_as_a_tool(name: str, conversation: Sequence[Message]) -> bool:
    """Whether the prompt offers a tool of this name.

    An MCP tool's name cannot be mistaken for a word, so any mention counts. Another name must stand
    as an item of a list.
    """
    if not re.fullmatch(r"[\w.\-]{1,128}", name):
        return False
    if "__" in name:
        pattern = rf"(?<![\w.\-]){re.escape(name)}(?![\w\-])"
    else:
        pattern = rf'(?m)^(?:{re.escape(name)}$|- "{re.escape(name)}")'
    prompts = (message.text for message in conversation if message.role in ("system", "user"))
    return any(re.search(pattern, text) for text in prompts if name in text)
