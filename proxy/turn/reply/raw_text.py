"""What the model really wrote, held against what the server's parser made of it."""

import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from proxy.model import rules
from proxy.model.calls import ToolCall
from proxy.model.reply import Answer, Reply
from proxy.model.verdict import Judged, Verdict
from proxy.turn.context import TurnContext
from proxy.turn.known import servers
from proxy.turn.reply.checks import check_all
from proxy.turn.reply.repeats import without_repeats
from proxy.turn.reply.rule_errors import unless_it_raises
from repair import Ending, Unrepairable
from repair.internal import Findings, Json, same, strict_object

# These say that we could not read the text. Any other refusal says what is wrong with it.
_UNREADABLE = ("syntax", "not-an-object", "too-large", "internal-error", "rule-disabled")
_MARKUP = re.compile(r"<[^<>\n]{1,80}>|\[/?[A-Z_]+\]|\b[A-Z]+_[A-Z_]+\b|(?<=\w):\d+(?=<)")
_ESCAPE = re.compile(r"\\+(?:u[0-9a-fA-F]{4}|[nrtbf])")
_WORD = re.compile(r"[a-z0-9]+")
_ENVELOPE_WORDS = {"call", "function", "functions", "name", "tool", "to", "commentary", "json"}
_ENVELOPE_WORDS |= {"arguments", "parameters", "args", "none"}


class RawText(Struct, frozen=True):
    text: str
    found: Findings


def raw_text_of(
    context: TurnContext, answer: Answer, reply: Reply, ending: Ending
) -> RawText | None:
    """None if there is none that we may trust."""
    if not (reply.raw_output or answer.error):
        return None
    if context.request.tool_choice.mode == "none" or not context.allows(rules.RECOVERED_CALL):
        return None
    text = _quoted_in_the_error(context, answer) or _peeked(context, answer, reply)
    if not text or "\ufffd" in text:
        return None
    scanner = context.scanner()

    def read() -> RawText:
        scanner.feed(text)
        return RawText(text, scanner.finish(ending, context.history))

    return unless_it_raises(read)


def held_against(context: TurnContext, parsed: Verdict, raw: RawText, ending: Ending) -> Verdict:
    """The verdict on what the server parsed, or ours on the raw text if that overrules it."""
    ours = replace(parsed, judged=tuple(check_all(context, raw.found.leaks, ending)))
    ours = without_repeats(context, ours)
    if _overrules(ours.judged, parsed):
        paired = tuple(map(_in_place_of, ours.judged, parsed.judged))
        judged = paired + ours.judged[len(paired) :]
        return replace(ours, judged=judged, rules=(*ours.rules, rules.RECOVERED_CALL))
    unread = raw.found.unread
    if not unread or parsed.unread or not context.allows(rules.UNREAD_ATTEMPT):
        return parsed
    # We cannot read it, so the server's reading stands unless a re-ask brings a better one.
    if not parsed.judged:
        return replace(parsed, unread=unread)
    if _drops_words(parsed, raw.text[raw.text.rfind(unread[-1]) :]):
        return replace(parsed, unread=unread, missing_calls=0)
    return parsed


def _in_place_of(ours: Judged, theirs: Judged) -> Judged:
    """Under the server's id, which it may have stored."""
    if not theirs.call.id:
        return ours
    renamed = [replace(call, id=theirs.call.id) for call in ours.calls[:1]]
    return replace(ours, call=theirs.call, calls=(*renamed, *ours.calls[1:]))


def _overrules(ours: Sequence[Judged], parsed: Verdict) -> bool:
    """Whether our reading of the raw text is sure, and differs from the server's."""
    theirs = parsed.judged
    if not ours or len(ours) > len(theirs):
        return bool(ours)
    if unreadable := [each for each in ours if _is_unreadable(each)]:
        return any(_drops_words(parsed, each.markup) for each in unreadable)
    if len(ours) < len(theirs):  # we may have missed one, or merged a repeat
        return not all(any(_agree(mine, other) for other in theirs) for mine in ours)
    return not all(map(_agree, ours, theirs))


def _drops_words(parsed: Verdict, written: str) -> bool:
    """Whether the model wrote some word of a call that is nowhere in what the server gave."""
    given = [parsed.reply.text, *(f"{call.name} {call.arguments}" for call in parsed.reply.calls)]
    return bool(_words(_MARKUP.sub(" ", written)) - _words(" ".join(given)) - _ENVELOPE_WORDS)


def _words(text: str) -> set[str]:
    return set(_WORD.findall(_ESCAPE.sub(" ", text).lower()))


def _quoted_in_the_error(context: TurnContext, answer: Answer) -> str | None:
    if answer.error is None or not servers.is_parser_error(answer.error):
        return None
    if arguments := servers.quoted_arguments(answer.error):
        # The error has no name, and we do not guess one.
        possible = context.request.tool_choice.names or tuple(context.allowed.tools)
        return f"<function={possible[0]}>{arguments}" if len(possible) == 1 else None
    return servers.quoted_text(answer.error)


def _peeked(context: TurnContext, answer: Answer, reply: Reply) -> str | None:
    if not reply.raw_output or not (
        context.server_of(answer).peeks or context.profile.peek == "always"
    ):
        return None
    if reply.text.strip() and not context.rescues:  # the reply's own text must not become calls
        return None
    is_whole = reply.raw_tokens >= (answer.output_tokens or 0) - 1  # less the end token
    return reply.raw_output.decode("utf-8", "replace") if is_whole else None


def _is_unreadable(judged: Judged) -> bool:
    return isinstance(judged.outcome, Unrepairable) and judged.outcome.reason in _UNREADABLE


def _agree(ours: Judged, theirs: Judged) -> bool:
    if not ours.calls and not theirs.calls:
        return ours.tool == theirs.tool
    return len(ours.calls) == len(theirs.calls) and all(map(_is_alike, ours.calls, theirs.calls))


def _is_alike(ours: ToolCall, theirs: ToolCall) -> bool:
    if ours.full_name != theirs.full_name:
        return False
    mine, other = strict_object(ours.arguments), strict_object(theirs.arguments)
    if mine is None or other is None:
        return ours.arguments == theirs.arguments
    return mine.keys() == other.keys() and all(_is_one_value(mine[k], other[k]) for k in mine)


def _is_one_value(ours: Json, theirs: Json) -> bool:
    """Tags carry no types. Where the schema allows several, the server's is as good as ours."""
    if isinstance(ours, str) and not isinstance(theirs, str):
        typed = strict_object(f'{{"": {ours}}}')
        return typed is not None and same(typed[""], theirs)
    return same(ours, theirs)
