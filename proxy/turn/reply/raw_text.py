"""What the model really wrote after its reasoning, as far as we may trust our copy of it."""

import re

from proxy.model import rules
from proxy.model.reply import Answer, Reply
from proxy.turn.context import TurnContext
from proxy.turn.known import servers

# Between the tokens and the reasoning that a server reports, these come and go.
_SPACE_OR_TOKEN = re.compile(r"(?:\s++|<[^<>\s]{1,40}>|\[/?[A-Z_]{1,40}\])++")


def raw_text_of(context: TurnContext, answer: Answer, reply: Reply) -> str | None:
    if not (reply.raw_output or answer.error):
        return None
    if context.request.tool_choice.mode == "none" or not context.allows(rules.RECOVERED_CALL):
        return None
    text = _quoted_in_the_error(context, answer) or _peeked(context, answer, reply)
    return None if text is None or "\ufffd" in text else text


def after_reasoning(raw: str, reasoning: str) -> str | None:
    """The server has said what was reasoning, whatever stood around it. None if it is not there."""
    if (at := raw.find(reasoning)) >= 0:
        return raw[at + len(reasoning) :]
    wanted = _SPACE_OR_TOKEN.sub("", reasoning)
    if (at := _SPACE_OR_TOKEN.sub("", raw).find(wanted)) < 0:
        return None
    end = at + len(wanted)
    for dropped in _SPACE_OR_TOKEN.finditer(raw):
        if dropped.start() >= end:
            break
        end += len(dropped[0])
    return raw[end:]


def _quoted_in_the_error(context: TurnContext, answer: Answer) -> str | None:
    if answer.error is None or not servers.is_parser_error(answer.error):
        return None
    if arguments := servers.quoted_arguments(answer.error):
        # The error has no name, and we do not guess one.
        possible = context.request.tool_choice.names or tuple(context.allowed.tools)
        return f"<function={possible[0]}>{arguments}" if len(possible) == 1 else None
    return servers.quoted_text(answer.error)


def _peeked(context: TurnContext, answer: Answer, reply: Reply) -> str | None:
    is_known_to_work = context.server_of(answer).peeks or context.profile.peek == "always"
    if not (reply.raw_output and is_known_to_work) or context.request.hides_reasoning:
        return None
    if reply.text.strip() and not context.rescues:  # the reply's own text must not become calls
        return None
    if reply.raw_tokens < (answer.output_tokens or 0) - 1:  # less the end token
        return None
    return after_reasoning(reply.raw_output.decode("utf-8", "replace"), reply.reasoning)
