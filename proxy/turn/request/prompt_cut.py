"""Telling from a reply's usage that the server has cut the prompt."""

from proxy.model.reply import Answer
from proxy.turn.context import TurnContext

# Prose has some 4 characters to a token, and code fewer. Ollama cuts to about half its context.
_IMPLAUSIBLE_CHARS_A_TOKEN = 7
_SMALL_PROMPT_CHARS = 8000

ADVICE = (
    "Raise its context: start it with OLLAMA_CONTEXT_LENGTH=65536, "
    "or give the model a `PARAMETER num_ctx`."
)


def seems_cut(context: TurnContext, answer: Answer, request_bytes: int) -> bool:
    tokens = answer.usage.prompt
    if not tokens or context.server_of(answer).long_prompts != "cut":
        return False
    least = max(tokens * _IMPLAUSIBLE_CHARS_A_TOKEN, _SMALL_PROMPT_CHARS)
    if request_bytes < least:
        return False
    # Images, reasoning and white space make a request long, and add few tokens or none.
    texts = [message.text for message in context.conversation]
    texts += [call.arguments for message in context.conversation for call in message.calls]
    texts += [
        str(tool.definition.get("description")) for tool in context.allowed.toolset.by_name.values()
    ]
    return sum(len(word) + 1 for text in texts for word in text.split()) > least
