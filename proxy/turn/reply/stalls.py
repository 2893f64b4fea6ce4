"""Replies that stall a run: a runaway, a flood of calls, and what is only counted."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from proxy.model import rules
from proxy.model.calls import ToolCall
from proxy.model.errors import BackendError
from proxy.model.events import Finish
from proxy.model.reply import Answer
from proxy.model.request import EQUAL_CALLS
from proxy.model.verdict import Verdict
from proxy.turn import wording
from proxy.turn.context import TurnContext, unless_it_raises
from proxy.turn.known.servers import is_parser_error
from proxy.turn.reply.pairing import Candidate, same_call
from proxy.turn.reply.readings import Readings
from repair import Posture
from repair.internal import Rule, raw_calls

_LONGEST_BLOCK = 8000
_LEAST_REPEATS = 8
# How many characters the repeats must cover. A reply that met its token limit is known to have
# gone wrong, so less will do there than in one that may yet end by itself.
LEAST_CHARS_AT_THE_LIMIT, LEAST_CHARS = 2000, 8000
# This much of a text's end is enough to show any loop that we look for.
MOST_CHARS = _LONGEST_BLOCK * _LEAST_REPEATS
# Fewer equal calls than this are dice or key presses, unless the reply ran into its token limit.
FLOOD_CALLS, _FLOOD_CALLS_AT_THE_LIMIT = 25, 8
# This many characters at the end of a call may be its closing quotes, braces and tags.
_AFTER_THE_LAST_VALUE = 200
_ANY_CALL = Posture(disable={"shown-call"})
_LETTER = re.compile(r"[^\W\d_]")


def loop_at_the_end(text: str, least_chars: int = LEAST_CHARS) -> str:
    """The repeating part at the end of `text`, or "" if it does not end in a loop.

    The result covers at least the later half of the loop. In a loop, the text's last characters
    also stand one block earlier, so only the places where they do are tried as a block's length.
    """
    probe = least_chars - least_chars // _LEAST_REPEATS
    while len(text) >= max(probe, least_chars):
        # The text is reversed for the search, since `rfind` can take quadratic time and `find`
        # cannot.
        end = text[: -probe - _LONGEST_BLOCK - 1 : -1]
        if (block := end.find(end[:probe], 1)) < 0:
            return ""
        span = max(block * _LEAST_REPEATS, least_chars)
        if _is_periodic(text, block, span):
            while _is_periodic(text, block, 2 * span):
                span *= 2
            return text[-span:]
        # The match was a repeat inside a longer block, so look for a longer match.
        probe = span - block
    return ""


def _is_periodic(text: str, block: int, span: int) -> bool:
    return span <= len(text) and text.endswith(text[-span:-block])


def ran_away(context: TurnContext, readings: Readings, calls: Sequence[Candidate]) -> bool:
    reply = readings.reply
    if reply.finish is Finish.HALTED or (calls and readings.ending != "length"):
        return False
    least = LEAST_CHARS_AT_THE_LIMIT if readings.met_its_limit else LEAST_CHARS
    # Text in a format that the client asked for is data, as arguments are.
    is_writing = reply.latest == "text" and not context.request.formatted
    if is_writing and _runs_away(context, reply.text, _visible_loop(reply.text, least)):
        return True
    is_thinking = reply.latest == "reasoning" or not (reply.calls or reply.text.strip())
    thought = reply.reasoning if is_thinking else ""
    return _runs_away(context, thought, loop_at_the_end(thought, least))


def _visible_loop(text: str, least_chars: int) -> str:
    """The loop in visible text. One with no letter may be a grid or a blank table, so it must be
    far longer to count."""
    repeats = loop_at_the_end(text, least_chars)
    return repeats if not repeats or _LETTER.search(repeats) else loop_at_the_end(text, MOST_CHARS)


def _runs_away(context: TurnContext, text: str, repeats: str) -> bool:
    if not (repeats and context.allows(rules.RUNAWAY)):
        return False
    is_quoted = any(repeats in said for said in context.seen())
    return not (is_quoted or _is_in_a_call(context, text, repeats))


def _is_in_a_call(context: TurnContext, text: str, repeats: str) -> bool:
    """Whether the repeats are inside a call's argument, where they may be a file's content.

    Calls are looked for even if the profile lets no text become one.
    """
    tools, echoes = context.allowed.toolset, context.echoes()
    raw = unless_it_raises(lambda: raw_calls(text, "length", tools, _ANY_CALL, echoes))
    written = [leak.text for leak in raw.found.leaks[-1:]] if raw else []
    # A repeat inside one argument is a file's content, and is left alone. If the repeated block
    # includes the call's opening, the model is repeating whole calls.
    return any(
        repeats.strip() in call and call[: len(repeats) // 2] not in repeats for call in written
    )


def up_to_a_flood(
    context: TurnContext, readings: Readings, calls: Sequence[Candidate]
) -> list[Candidate]:
    """The calls before the first flood, and then the flood as one faulty call.

    The calls after it are dropped, since they count on it: Enter without the steps down before
    it picks another item of a menu.
    """
    least = _FLOOD_CALLS_AT_THE_LIMIT if readings.met_its_limit else FLOOD_CALLS
    if len(calls) < least or not context.allows(rules.FLOOD):
        return list(calls)
    kept: list[Candidate] = []
    for _, equal in groupby(calls, lambda c: (c.call.full_name, c.call.arguments or c.text)):
        first, *others = equal
        if len(others) + 1 >= least and first.call.kind != "opaque":
            return [*kept, replace(first, fault=(rules.FLOOD, wording.flood(least)))]
        kept += [first, *others]
    return kept


def is_a_flood(call: Candidate) -> bool:
    return call.fault is not None and call.fault[0] is rules.FLOOD


def is_an_empty_200(context: TurnContext, answer: Answer) -> bool:
    if not answer.is_blank or not context.allows(rules.EMPTY_200):
        return False
    error = answer.error
    return error is None or (_is_a_5xx_under_200(error) and not is_parser_error(error))


def _is_a_5xx_under_200(error: BackendError) -> bool:
    codes = (kind for kind in error.kinds if len(kind) == 3 and kind.isdigit())
    return error.status == 200 and any(code.startswith("5") for code in codes)


def only_counted(context: TurnContext, verdict: Verdict) -> Iterator[Rule]:
    """The signs of a stall that are only counted, because a sound turn can show them too.

    A file may repeat itself, and an agent may poll with the same call.
    """
    written = (each.markup or each.call.arguments for each in verdict.judged)
    if any(
        loop_at_the_end(text[:-_AFTER_THE_LAST_VALUE], LEAST_CHARS_AT_THE_LIMIT) for text in written
    ):
        yield rules.REPEATING_ARGUMENTS
    if context.request.repeats_a_call and any(_loops(context, call) for call in verdict.calls):
        yield rules.TURN_LOOP


def _loops(context: TurnContext, call: ToolCall) -> bool:
    conversation = context.conversation
    calls = [each for message in conversation for each in message.calls][-EQUAL_CALLS:]
    results = [each.text for each in conversation if each.role == "tool"][-EQUAL_CALLS:]
    if not len(calls) == len(results) == EQUAL_CALLS:
        return False
    return len(set(results)) == 1 and all(same_call(call, each) for each in calls)
