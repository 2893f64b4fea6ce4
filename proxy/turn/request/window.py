"""A context window that is full.

An agent survives that by compacting its history, but only if it is told in the one form that it
acts on. Ollama mostly does not say it at all: it drops the oldest messages, and answers 200.
"""

import re

from proxy.model import rules
from proxy.model.errors import ApiError, BackendError, WindowFull
from proxy.model.request import turns_in
from proxy.turn.context import TurnContext
from proxy.turn.known.servers import DROPPED_THE_USER, OVERFLOW, UNKNOWN
from proxy.turn.request.mends import is_quoted

OLLAMA_ADVICE = (
    "Raise its context: start it with OLLAMA_CONTEXT_LENGTH=65536, "
    "or give the model a `PARAMETER num_ctx`."
)
_TOO_LONG = "prompt is too long"  # every agent that reads an error's words knows these
# Tokenizers split a text at least this finely before they look anything up.
_PIECE = re.compile(r"[^\w\s]?[^\W\d]+|\d{1,3}|[^\w\s]+")


def reworded(context: TurnContext, error: BackendError) -> ApiError | None:
    """The server's overflow as the agent must get it. None if the error should stay as it is."""
    if not _is_an_overflow(context, error) or not tells_the_agent(context):
        return None
    agent = context.recognised_client()
    if agent.overflow == "the code":
        return _for_codex(context, error.message)
    # With nothing to compact, an agent that is told of an overflow would try without end.
    is_known = re.search(agent.overflow_words, error.message) and error.status == 400
    if is_known or not _has_history(context):
        return None
    return WindowFull(f"{_TOO_LONG}. The server says: {error.message}")


def after_a_cut(context: TurnContext, tokens: int, window: int) -> ApiError:
    """For a request of at least `tokens`, which Ollama cuts to fit its `window`."""
    if not _has_history(context):
        text = f"Ollama reads only {window} tokens, and this request has over {tokens}."
        return ApiError(400, "window_too_small", f"{text} {OLLAMA_ADVICE}")
    text = f"{_TOO_LONG}: {tokens} tokens > {window} maximum. Ollama cuts it. {OLLAMA_ADVICE}"
    is_codex = context.recognised_client().overflow == "the code"
    return _for_codex(context, text) if is_codex else WindowFull(text)


def tells_the_agent(context: TurnContext) -> bool:
    """Whether the client is an agent that compacts, and we may act for it."""
    may_act = context.allows(rules.FULL_WINDOW) and not context.profile.observe
    return may_act and context.recognised_client().overflow != "as it came"


def least_tokens(context: TurnContext) -> int:
    """A count that the prompt surely exceeds. Images, reasoning and schemas are left out."""
    texts = [message.text for message in context.conversation]
    texts += [call.arguments for message in context.conversation for call in message.calls]
    tools = context.allowed.toolset.by_name.values()
    texts += [str(tool.definition.get("description") or "") for tool in tools]
    return sum(_PIECE.subn("", text)[1] for text in texts) * 9 // 10


def _is_an_overflow(context: TurnContext, error: BackendError) -> bool:
    may_be_ollama = context.server.long_prompts == "cut" or context.server is UNKNOWN
    if may_be_ollama and DROPPED_THE_USER in error.message:
        return any(message.role == "user" for message in context.conversation)
    found = OVERFLOW.search(error.text)
    # A validator's error repeats its input, which may be a log with such an error in it.
    is_an_echo = found and found.start() > 200 and is_quoted(found[0], context.body)
    return bool(found) and not is_an_echo


def _for_codex(context: TurnContext, text: str) -> WindowFull:
    """Its request for a summary has no tools. At an error there, it drops the oldest item."""
    is_an_ordinary_turn = bool(context.allowed.tools) and _has_history(context)
    return WindowFull(text, "as a finished reply" if is_an_ordinary_turn else "as an event")


def _has_history(context: TurnContext) -> bool:
    """Whether a summary could shorten the request. One turn of words may be such a summary."""
    conversation = context.conversation
    return any(each.role == "tool" for each in conversation) or len(turns_in(conversation)) > 1
