"""The library's entry point for a reply's text."""

from collections.abc import Sequence
from dataclasses import dataclass

from repair.coaching import MARK
from repair.leaks.echoes import Echoes, History
from repair.leaks.scanner import Scanner
from repair.outcome import Call, Ending, Outcome, Unrepairable, check_ending
from repair.posture import Posture
from repair.refusals import TOO_LARGE
from repair.toolset import Toolset
from repair.values import MAX_CALLS

_DEFAULT = Posture()


@dataclass(frozen=True, slots=True)
class Rescued:
    """`text` is the reply without its attempts, and each of those has one of the `outcomes`.

    `unread` names the tools that it tried to call in a form that could not be read.
    """

    text: str
    outcomes: tuple[Outcome, ...]
    unread: tuple[str, ...]


def rescue(
    text: str,
    tools: Toolset,
    *,
    posture: Posture = _DEFAULT,
    ending: Ending = "stop",
    results: Sequence[str] = (),
    earlier: Sequence[Call] = (),
) -> Rescued:
    """Judge the calls that a model wrote in `text`.

    A call that it copied from one of the tool `results` stays text, unless it is one of its own
    `earlier` calls.
    """
    check_ending(ending)
    scanner = Scanner(tools, posture)
    released = scanner.feed(text)
    found = scanner.finish(ending, Echoes(lambda: History(results, earlier)))
    if len(found.leaks) > MAX_CALLS:
        coaching = f"{MARK} No call ran. Make at most {MAX_CALLS} calls at once."
        return Rescued(released + found.prose, (Unrepairable(TOO_LARGE.id, coaching),), ())
    outcomes = tuple(
        tools.repair(leak.name, leak.arguments, posture=posture, ending=leak.ending, seen=results)
        for leak in found.leaks
    )
    return Rescued(released + found.prose, outcomes, tuple(found.unread))
