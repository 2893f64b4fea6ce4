"""What each known server needs, and what servers' errors mean. See docs/servers.md."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Literal

from proxy.model.errors import BackendError
from proxy.model.request import ChatStyle, PeekWay

# How to make a model give arguments that fit a schema.
Forcing = Literal["format", "any tool", "named tool", "no way"]
_USUAL_STYLE = ChatStyle()


@dataclass(frozen=True, eq=False)
class Server:
    """One row of the server table.

    A server is recognised by `owner`, its `owned_by` in /v1/models, or by `fingerprint`, a pattern
    for a reply's `system_fingerprint`.

    `parser` says what it does with a damaged call: it makes a valid-looking call of it (misreads),
    drops it (swallows), or gives an error (fails). `peeks` are its ways to show the model's raw
    text, best first, and `peek_on` says when we ask for that. `forcing` is how a re-ask can demand
    arguments that fit a schema, and `forcing_in` has the protocols in which that differs.
    """

    name: str
    owner: str = ""
    fingerprint: str = ""
    peeks: tuple[PeekWay, ...] = ()
    parser: Literal["misreads", "swallows", "fails"] = "fails"
    peek_on: Literal["every request", "a re-ask"] = "a re-ask"
    forcing: Forcing = "format"
    forcing_in: Mapping[str, Forcing] = field(default_factory=dict)
    references: Literal["kept", "dropped"] = "kept"
    long_prompts: Literal["refused", "cut"] = "refused"
    limit_keys: Literal["any", "max_tokens"] = "any"
    rejects: Literal["by status", "in the stream"] = "by status"
    lost_tools: frozenset[str] = frozenset()  # the forms that its Responses route does not offer
    developer_role: Literal["read", "dropped"] = "read"
    stored_responses: Literal["may be kept", "refused", "ignored"] = "may be kept"
    # What it says, when it is asked for a stored response, if it was started without a store.
    without_a_store: str = ""
    default_limit: Literal["the window", "may be low"] = "the window"  # on a reply's tokens
    chat_style: ChatStyle = _USUAL_STYLE  # for a translation of Messages or Responses


_CODEX_TOOLS = frozenset({"namespace", "custom"})
# It may be mlx-lm, which does not name itself, or a service with OpenAI's limit on names.
UNKNOWN = Server("unknown", default_limit="may be low", chat_style=ChatStyle(longest_name=64))
VLLM = Server(
    "vLLM",
    "vllm",
    r"^vllm-",
    ("token ids", "logprobs", "messages"),
    "misreads",
    "every request",
    chat_style=ChatStyle(
        between_system_blocks="",
        late_system="ask the server",
        images_follow="their result",
        failed_results="as they are",
        tool_references="as parts",
        thinking="by a budget",
    ),
)
OLLAMA = Server(
    "Ollama",
    "library",
    r"^fp_ollama$",
    ("logprobs",),
    "swallows",
    forcing_in={"messages": "no way"},
    references="dropped",
    long_prompts="cut",
    limit_keys="max_tokens",
    lost_tools=_CODEX_TOOLS,
    developer_role="dropped",
    stored_responses="ignored",
)
LLAMA_CPP = Server(
    "llama.cpp",
    "llamacpp",
    r"^b\d+-[0-9a-f]+$",
    forcing="any tool",
    lost_tools=_CODEX_TOOLS,
    stored_responses="refused",
)
SGLANG = Server(
    "SGLang",
    "sglang",
    "",
    ("logprobs",),
    "misreads",
    "every request",
    "named tool",
    without_a_store="Response store is disabled",
    chat_style=ChatStyle(
        late_system="in the last message", tool_references="as parts", thinking="by a switch"
    ),
)
LM_STUDIO = Server(
    "LM Studio", "organization_owner", rejects="in the stream", lost_tools=_CODEX_TOOLS
)
MLX = Server("mlx", limit_keys="max_tokens", stored_responses="refused", default_limit="may be low")
SERVERS = (VLLM, OLLAMA, LLAMA_CPP, SGLANG, LM_STUDIO, MLX)
BY_NAME = {server.name.lower().replace(" ", "-"): server for server in SERVERS}

# What servers say of a prompt that does not fit. llama.cpp's "Context size has been exceeded" is
# not here: it means that parallel requests have filled its cache, and a retry may succeed.
OVERFLOW = re.compile(
    r"maximum context length"  # vLLM, SGLang, OpenAI, and Ollama's MLX runner
    r"|exceeds the available context size"  # llama.cpp, whose error Ollama may quote
    r"|prompt is longer than the context length"  # Ollama, without context shift
    r"|greater than the context length"  # LM Studio
    r"|ContextWindowExceededError"  # LiteLLM
)
# What some of Ollama's templates say once it has dropped the user's turn, to make the rest fit.
DROPPED_THE_USER = "no user query found"
# What servers say when their parser fails on a call. A gateway may put its own words around these.
# A bare EOF is the parser's, since Ollama says more than that when its runner dies.
_PARSER_GAVE_UP = re.compile(
    r"error parsing tool call|failed to parse (?:JSON|XML): |XML syntax error|\bxml: "  # Ollama
    r"|invalid character '|unexpected end of JSON input|returned invalid tool call arguments"
    r"|expected element type <|^(?:unexpected )?EOF$|json: cannot unmarshal "
    r"|\btool '[^']*' not found|empty function name|mismatched arg_key|incomplete GLM tool call"
    r"|Glimmer (?:call to|recipient|function)|Laguna (?:JSON )?tool call"
    r"|does not match the expected .{0,40}format|Invalid diff: "  # llama.cpp
    r"|Failed to parse input at pos \d|Incomplete Qwen4 tool call"  # and SGLang
    r"|Failed to parse tool call arguments for tool "  # LiteLLM's Messages route
)
_PARSER_ERROR_KINDS = frozenset(("malformed_tool_call", "incomplete_tool_call"))  # SGLang
# vLLM's Messages route parses the model's arguments itself, and blames the request.
_PYTHONS_JSON_ERROR = re.compile(
    r"^[A-Z][^:]{0,60}(?:':' delimiter)?: line \d+ column \d+ \(char"
    r"|^1 validation error for AnthropicContentBlock\s+input\s"
)
_QUOTED_ARGUMENTS = re.compile(r"error parsing tool call: raw='(.*)', err=", re.DOTALL)
_QUOTED_CALL = re.compile(r"arguments for tool '([\w.\-]+)'.{0,400}?\. Arguments: (.*)", re.DOTALL)
_QUOTED_TEXT = re.compile(
    r"Failed to parse input at pos \d+: (.*?)(?: type:server_error\])?$", re.DOTALL
)
_LM_STUDIOS_ENGINE = "predict stream returned an error"  # its parser's errors come with a 400


def by_owner(owner: str) -> Server:
    return next((server for server in SERVERS if owner and server.owner == owner), UNKNOWN)


@cache
def storing_nothing(server: Server) -> Server:
    """The row for a server that has said that it has no store for responses."""
    return replace(server, stored_responses="refused")


def named_or(name: str, found: Server) -> Server:
    """The server that a profile names. If that is the one found, we keep what it has told us."""
    named = BY_NAME.get(name, found)
    return found if named.name == found.name else named


def usual_among(listed: Iterable[Server]) -> Server:
    """The server behind a list of models, if all those that are recognised agree.

    The others are ignored, because Ollama gives a user's name as the owner of that user's models.
    """
    known = set(listed) - {UNKNOWN}
    return known.pop() if len(known) == 1 else UNKNOWN


@lru_cache(maxsize=16)
def by_fingerprint(fingerprint: str) -> Server:
    fits = (s for s in SERVERS if s.fingerprint and re.search(s.fingerprint, fingerprint))
    return next(fits, UNKNOWN)


def is_parser_error(error: BackendError | None) -> bool:
    """Whether an error says that the model's call could not be parsed."""
    if error is None:
        return False
    if error.status not in (200, 500) and _LM_STUDIOS_ENGINE not in error.message:
        return error.status == 400 and bool(_PYTHONS_JSON_ERROR.search(error.message))
    said_so = _PARSER_ERROR_KINDS.intersection(error.kinds) or _PARSER_GAVE_UP.search(error.message)
    return bool(said_so)


def quoted_arguments(error: BackendError) -> str | None:
    found = _QUOTED_ARGUMENTS.search(error.message)
    return found[1] if found else None


def quoted_text(error: BackendError) -> str | None:
    """The model's text, or its one call in a form that we can read, if the error repeats it."""
    if call := _QUOTED_CALL.search(error.message):
        return f"<function={call[1]}>{call[2]}"
    found = _QUOTED_TEXT.search(error.message)
    return found[1] if found else None
