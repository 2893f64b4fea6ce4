"""The calls in a text that is all there: a reply's raw text, its reasoning, or bare arguments."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from repair import tokens
from repair.dialects.envelopes import fits
from repair.dialects.openers import Openers
from repair.dialects.patterns import markup
from repair.dialects.rules import BARE_ARGUMENTS, LEAKED_CALL
from repair.leaks.echoes import Echoes
from repair.leaks.findings import Finder, Findings, Leak
from repair.leaks.hindsight import in_hindsight
from repair.leaks.passed_over import PassedOver, passed_over
from repair.leaks.segments import Attempt
from repair.leaks.shown import OnlyToSee, never
from repair.leaks.walk import OpenerWalk
from repair.names import is_known
from repair.outcome import Ending, Refusal
from repair.posture import Posture
from repair.reading.document import read
from repair.schema.tool import Tool
from repair.toolset import Toolset
from repair.values import Sources

_THOUGHT_TAGS = re.compile(rf"\A\n*+{tokens.THOUGHT_PATTERN}|{tokens.THOUGHT_END_PATTERN}\s*+\Z")


class RawCalls(NamedTuple):
    """All that looks like a call in a model's raw text: its attempts, and the `others`."""

    found: Findings
    others: Sequence[PassedOver] = ()


def raw_calls(
    text: str,
    ending: Ending,
    toolset: Toolset,
    posture: Posture,
    echoes: Echoes,
    only_to_see: OnlyToSee = never,
) -> RawCalls:
    """Find everything that looks like a call in a model's raw `text`.

    A call that is only proposed or shown is among the `others`, with the standing "open". It is not
    rescued, but it still runs if a server has parsed it.
    """
    walk = _walk_of(text, toolset, posture, only_to_see)
    finder = Finder(walk.text, ending, toolset, posture, echoes, only_to_see)
    found = finder.findings(walk, len(walk.BEGINNING))
    return RawCalls(found, passed_over(walk.positions(ending), finder, found.spans))


def calls_that_end(
    reasoning: str, toolset: Toolset, posture: Posture, echoes: Echoes
) -> tuple[Leak, ...]:
    """The complete calls with which a reasoning text ends. Earlier ones were drafts.

    The words before them are not read for a question, since in a thought the model asks itself.
    """
    if not posture.allows(LEAKED_CALL):
        return ()
    walk = _walk_of(_THOUGHT_TAGS.sub("", reasoning), toolset, posture, never)
    segments = in_hindsight(walk, "unknown").segments
    last: list[Attempt] = []
    end = len(walk.text)
    for segment in reversed(segments):
        if not isinstance(segment, Attempt) or walk.text[segment.end : end].strip():
            break
        last, end = [segment, *last], segment.start
    finder = Finder(walk.text, "stop", toolset, posture, echoes)
    is_inside_another = any(not (isinstance(v, Attempt) and v.end_is_sure) for v in segments)
    if is_inside_another or any(call.arguments.refusal for each in last for call in each.calls):
        return ()
    return finder.leaks([attempt for attempt in last if not finder.is_echo(attempt)])


def bare_arguments(text: str, tool: Tool, ending: Ending) -> Leak | None:
    """All of `text` as a call to `tool`, if it is one object, perhaps in a fence."""
    try:
        document = read(text, Sources(), lambda key: is_known(key, tool.schema().keys), ending)
    except Refusal:
        return None
    if len(document.values) != 1 or not fits(document.values[0], tool):
        return None
    rules = dict.fromkeys((LEAKED_CALL.id, BARE_ARGUMENTS.id)) | document.rules
    return Leak(tool.name, replace(document, rules=rules), text, ending)


def _walk_of(text: str, toolset: Toolset, posture: Posture, only_to_see: OnlyToSee) -> OpenerWalk:
    walk = OpenerWalk(Openers(markup(), toolset.by_name), posture, only_to_see)
    walk.add(text)
    walk.stop_releasing_early()
    return walk
