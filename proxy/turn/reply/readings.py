"""The ways in which a reply can be read: the server's calls, its text, and the model's raw text.

This file only gathers them, and leaves out raw text that is known to be incomplete or garbled.
Which reading counts is decided in `choose.py`.
"""

import re

from msgspec import Struct

from proxy.model import rules
from proxy.model.reply import Answer, Reply
from proxy.turn.context import TurnContext, unless_it_raises
from proxy.turn.known import servers
from proxy.turn.known.servers import is_parser_error
from repair import Ending
from repair.internal import Findings, Leak, RawCalls, bare_arguments, calls_that_end, raw_calls

# A server may add or drop white space and special tokens when it reports reasoning, so these are
# ignored when that is looked for in the raw text.
_SPACE_OR_TOKEN = re.compile(r"(?:\s++|<[^<>\s]{1,40}>|\[/?[A-Z_]{1,40}\])++")


class Readings(Struct, frozen=True):
    """Everything that `choose` has to go by.

    The server's reading is `reply.calls`, and `text` has the calls found in the reply's text.
    `bare_arguments` is that text read as the arguments of the one tool that must be called. `raw`
    has the calls in the model's raw text, or in an error that quotes it. `unseen_tokens` is how
    many more tokens the model wrote than the reply shows.
    """

    reply: Reply
    ending: Ending
    text: Findings
    bare_arguments: Leak | None = None
    raw: RawCalls | None = None
    may_be_misread: bool = False
    parser_failed: bool = False
    stream_stopped: bool = False
    unseen_tokens: int = 0
    output_tokens: int | None = None
    met_its_limit: bool = False  # and was not stopped by us


def readings_of(context: TurnContext, answer: Answer, reply: Reply, ending: Ending) -> Readings:
    return Readings(
        reply,
        ending,
        _in_the_text(context, reply, ending),
        _as_bare_arguments(context, reply, ending),
        _in_the_raw_text(context, answer, reply, ending),
        may_be_misread=context.server_of(answer).parser == "misreads",
        parser_failed=is_parser_error(answer.error),
        stream_stopped=reply.finish is None and not answer.complete,
        unseen_tokens=0 if reply.calls else _unseen_tokens(answer, reply),
        output_tokens=answer.output_tokens or reply.raw_tokens or None,
        met_its_limit=ending == "length" and not answer.was_stopped,
    )


def _in_the_text(context: TurnContext, reply: Reply, ending: Ending) -> Findings:
    if (scanner := reply.scanner) is None:
        return Findings(reply.held)
    return unless_it_raises(lambda: scanner.finish(ending, context.echoes())) or Findings(
        reply.held
    )


def _as_bare_arguments(context: TurnContext, reply: Reply, ending: Ending) -> Leak | None:
    if (
        reply.scanner is None
        or reply.calls
        or reply.released
        or not (name := context.demanded_tool)
    ):
        return None
    return bare_arguments(reply.held, context.allowed.toolset.by_name[name], ending)


def calls_in_the_reasoning(context: TurnContext, reply: Reply) -> tuple[Leak, ...]:
    """The calls with which the reasoning ends. It may be long, so it is read only on demand."""
    tools, posture, echoes = context.allowed.toolset, context.profile.posture, context.echoes()
    return unless_it_raises(lambda: calls_that_end(reply.reasoning, tools, posture, echoes)) or ()


def _in_the_raw_text(
    context: TurnContext, answer: Answer, reply: Reply, ending: Ending
) -> RawCalls | None:
    if (text := raw_text_of(context, answer, reply)) is None:
        return None
    tools, posture, echoes = context.allowed.toolset, context.text_posture, context.echoes()
    # A call that the server parsed runs even if the user asked only to see it, so then the request
    # need not be parsed.
    only_to_see = not reply.calls and context.only_to_see()
    return unless_it_raises(
        lambda: raw_calls(text, ending, tools, posture, echoes, lambda: only_to_see)
    )


def _unseen_tokens(answer: Answer, reply: Reply) -> int:
    # If the server does not count reasoning tokens, assume one for two bytes. That errs high, so no
    # hidden call is suspected for nothing.
    reasoning = answer.usage.reasoning or len(reply.reasoning.encode("utf-8", "replace")) // 2
    return (answer.output_tokens or 0) - reasoning - len(reply.text.encode("utf-8", "replace"))


def raw_text_of(context: TurnContext, answer: Answer, reply: Reply) -> str | None:
    if not (reply.raw_output or answer.error):
        return None
    if context.request.tool_choice.mode == "none" or not context.allows(rules.RECOVERED_CALL):
        return None
    text = _quoted_in_the_error(context, answer) or _peeked(context, answer, reply)
    return None if text is None or "\ufffd" in text else text


def after_reasoning(raw: str, reasoning: str) -> str | None:
    """The raw text after the part that the server reported as reasoning, or None if that is not in
    it."""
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
        # The error quotes only arguments. They are used if just one tool could have been meant.
        possible = context.request.tool_choice.names or tuple(context.allowed.tools)
        return f"<function={possible[0]}>{arguments}" if len(possible) == 1 else None
    return servers.quoted_text(answer.error)


def _peeked(context: TurnContext, answer: Answer, reply: Reply) -> str | None:
    is_known_to_work = context.server_of(answer).peeks or context.profile.peek == "always"
    is_wanted = context.profile.peek != "never"  # the client may have asked for it by itself
    if not (reply.raw_output and is_known_to_work and is_wanted) or context.request.hides_reasoning:
        return None
    if reply.text.strip() and not context.rescues:  # the reply's own text must not become calls
        return None
    if reply.raw_tokens < (answer.output_tokens or 0) - 1:  # less the end token
        return None
    return after_reasoning(reply.raw_output.decode("utf-8", "replace"), reply.reasoning)
