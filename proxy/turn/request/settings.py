"""The mends to a request's settings: its reasoning effort, and its token limit."""

import re

from proxy.model.edits import EFFORTS, Efforts, LimitTokens
from proxy.turn.context import TurnContext
from proxy.turn.known.servers import OLLAMA
from proxy.turn.request.mends import Mends

MENDS = Mends()
_USUAL_EFFORTS = ["low", "medium", "high"]  # for an error that lists none, as gpt-oss's on vLLM
# "Unexpected reasoning effort high. Supported types are xhigh (default), medium, and low."
_EFFORT_ERROR = (
    r"does not support (?:thinking|(?P<one>reasoning_effort=))"
    r"|reasoning.(?:effort|value)[^\n]{0,80}?"
    r"(?:supported \w+ are|should be|must be)(?P<taken>[^.:\n]{1,120})"
)
_WINDOW = r"maximum context length is (\d{1,9}) tokens"
# SGLang and OpenAI give the sum and the limit. Older vLLMs give the prompt alone.
_SUM = re.compile(
    r"requested (?:a total of )?(\d{1,9}) tokens.{0,120}?(\d{1,9}) (?:tokens for|in) the completion"
)
_PROMPT = re.compile(r"your request has (\d{1,9}) input tokens")
_LEAST_ROOM = 1024  # tokens. A shorter reply would be cut, and the agent would never compact


@MENDS.rule("nearest-effort", "changed the reasoning effort", _EFFORT_ERROR)
def nearest_effort(context: TurnContext, error: str) -> Efforts | None:
    """To the nearest that the error lists, and the lower of two. If it lists none, to low, medium
    or high. For a model that cannot think, the field goes."""
    if not (found := re.search(_EFFORT_ERROR, error, re.IGNORECASE)):
        return None
    taken = _USUAL_EFFORTS if found["one"] else re.findall(r"\w+", found["taken"] or "")
    levels = frozenset(EFFORTS).intersection(taken)
    if found["taken"] and not levels:
        return None
    # Ollama hands a template `high` for `xhigh`, so the two fail together.
    is_merged = context.server is OLLAMA and "high" not in levels
    return Efforts(levels - {"xhigh"} if is_merged else levels)


@MENDS.rule("lower-limit", "lowered the token limit", _WINDOW, remembered_for="this request")
def lower_limit(context: TurnContext, error: str) -> LimitTokens | None:
    """For a prompt that fits the window, but not beside the client's limit. The limit becomes the
    room that is left, if that is 1,024 tokens or more."""
    window, total, alone = re.search(_WINDOW, error), _SUM.search(error), _PROMPT.search(error)
    prompt = int(total[1]) - int(total[2]) if total else int(alone[1]) if alone else 0
    room = int(window[1]) - prompt if window and prompt else 0
    return LimitTokens(room) if _LEAST_ROOM <= room < (context.request.token_limit or 0) else None
