"""Signs that the server's own parser ate a call, and what is left of it."""

import re

from proxy.reply import Answer, Reply
from repair.values import Json

_PARSER_ERROR = re.compile(
    r"error parsing tool call|failed to parse (?:JSON|XML): |XML syntax error"  # Ollama
    r"|^invalid character '|^unexpected end of JSON input|returned invalid tool call arguments"
    r"|does not match the expected .{0,40}format|^Invalid diff: "  # llama.cpp
    r"|^Failed to parse input at pos \d"
)
_PARSER_ERROR_TYPES = ("malformed_tool_call", "incomplete_tool_call")  # SGLang
_QUOTED_ARGUMENTS = re.compile(r"error parsing tool call: raw='(.*)', err=", re.DOTALL)
_QUOTED_TEXT = re.compile(r"Failed to parse input at pos \d+: (.*)", re.DOTALL)
# An end token and an empty think block cost a few tokens. The shortest call costs more.
_SHORTEST_CALL_TOKENS = 8


def parser_error(error: Json) -> str | None:
    """The message of an error body or event, if it says that a call could not be parsed."""
    while isinstance(error, dict) and error.get("error"):
        error = error["error"]
    kind, message = (
        (error.get("type"), error.get("message")) if isinstance(error, dict) else ("", error)
    )
    if isinstance(message, str) and (kind in _PARSER_ERROR_TYPES or _PARSER_ERROR.search(message)):
        return message or str(kind)
    return None


def quoted_arguments(message: str) -> str | None:
    found = _QUOTED_ARGUMENTS.search(message)
    return found[1] if found and "\ufffd" not in found[1] else None


def raw_text(answer: Answer, reply: Reply, output_tokens: int | None) -> str | None:
    """What the model really wrote, if the error or the logprobs give it and it looks whole."""
    if found := _QUOTED_TEXT.search(answer.parser_error or ""):
        text = found[1]
    elif reply.tokens and len(reply.tokens) >= (output_tokens or 0) - 1:  # less the end token
        text = b"".join(reply.tokens).decode("utf-8", "replace")
    else:
        return None
    return None if "\ufffd" in text else text


def spent_unseen_tokens(answer: Answer, reply: Reply, output_tokens: int | None) -> bool:
    """Whether the model wrote more than its text and reasoning can account for."""
    usage = answer.usage
    details = usage.get("completion_tokens_details") or usage.get("output_tokens_details")
    counted = details.get("reasoning_tokens") if isinstance(details, dict) else None
    reasoning = "".join(reply.reasoning).encode("utf-8", "replace")
    # Without a count, assume a dense two bytes a token.
    seen = counted if type(counted) is int and counted else len(reasoning) // 2
    return (output_tokens or 0) - seen - len(reply.text) >= _SHORTEST_CALL_TOKENS
