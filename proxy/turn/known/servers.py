"""What each known server needs, and what servers' errors mean. See docs/servers.md."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from proxy.model.errors import BackendError
from proxy.model.request import PeekWay

# How to make a model give arguments that fit a schema.
Forcing = Literal["format", "any tool", "named tool", "no way"]


@dataclass(frozen=True, eq=False)
class Server:
    """`owner` is its `owned_by` in /v1/models, and `fingerprint` a pattern for its replies'.

    Given a damaged call, its `parser` makes a valid-looking one of it, drops it, or gives an error.
    `peeks` are its ways to show raw text, best first, and `peek_on` says when that is worth asking
    for. `forcing` may differ by protocol.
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
    thinking_budget_key: str = ""  # in a chat request
    late_system: Literal["stays", "may be moved"] = "stays"  # by its Messages route


_CODEX_TOOLS = frozenset({"namespace", "custom"})
UNKNOWN = Server("unknown")
VLLM = Server(
    "vLLM",
    "vllm",
    r"^vllm-",
    ("token ids", "logprobs", "messages"),
    "misreads",
    "every request",
    thinking_budget_key="thinking_token_budget",
    late_system="may be moved",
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
    lost_tools=frozenset({"custom"}),
)
LLAMA_CPP = Server(
    "llama.cpp", "llamacpp", r"^b\d+-[0-9a-f]+$", forcing="any tool", lost_tools=_CODEX_TOOLS
)
SGLANG = Server("SGLang", "sglang", "", ("logprobs",), "misreads", "every request", "named tool")
LM_STUDIO = Server(
    "LM Studio", "organization_owner", rejects="in the stream", lost_tools=_CODEX_TOOLS
)
MLX = Server("mlx", limit_keys="max_tokens")
SERVERS = (VLLM, OLLAMA, LLAMA_CPP, SGLANG, LM_STUDIO, MLX)
BY_NAME = {server.name.lower().replace(" ", "-"): server for server in SERVERS}

# A gateway puts its own words around these. A runner that died says more than a bare EOF.
_PARSER_GAVE_UP = re.compile(
    r"error parsing tool call|failed to parse (?:JSON|XML): |XML syntax error|\bxml: "  # Ollama
    r"|invalid character '|unexpected end of JSON input|returned invalid tool call arguments"
    r"|expected element type <|^(?:unexpected )?EOF$|json: cannot unmarshal "
    r"|\btool '[^']*' not found|empty function name|mismatched arg_key|incomplete GLM tool call"
    r"|Glimmer (?:call to|recipient|function)|Laguna (?:JSON )?tool call"
    r"|does not match the expected .{0,40}format|Invalid diff: "  # llama.cpp
    r"|Failed to parse input at pos \d|Incomplete Qwen4 tool call"  # and SGLang
)
_PARSER_ERROR_KINDS = frozenset(("malformed_tool_call", "incomplete_tool_call"))  # SGLang
# vLLM's Messages route parses the model's arguments itself, and blames the request.
_PYTHONS_JSON_ERROR = re.compile(
    r"^[A-Z][^:]{0,60}(?:':' delimiter)?: line \d+ column \d+ \(char"
    r"|^1 validation error for AnthropicContentBlock\s+input\s"
)
_QUOTED_ARGUMENTS = re.compile(r"error parsing tool call: raw='(.*)', err=", re.DOTALL)
_QUOTED_TEXT = re.compile(
    r"Failed to parse input at pos \d+: (.*?)(?: type:server_error\])?$", re.DOTALL
)
_LM_STUDIOS_ENGINE = "predict stream returned an error"  # it gives these a 400


def by_owner(owner: str) -> Server:
    return next((server for server in SERVERS if owner and server.owner == owner), UNKNOWN)


def usual_among(listed: Iterable[Server]) -> Server:
    """A backend's one known server. Ollama gives a user's name as the owner of their models."""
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
    found = _QUOTED_TEXT.search(error.message)
    return found[1] if found else None
