"""The library's entry point for a reply's text."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from repair.coaching import MARK
from repair.leaks.echoes import Echoes, History
from repair.leaks.scanner import Scanner
from repair.leaks.shown import asks_only_to_see
from repair.outcome import Call, Outcome, Unrepairable, ending_of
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


class Rescuer:
    """`rescue` for a reply that comes in pieces. How it is split does not matter."""

    def __init__(
        self,
        tools: Toolset,
        *,
        posture: Posture = _DEFAULT,
        results: Iterable[str] = (),
        earlier: Iterable[Call] = (),
        user_message: str | None = None,
    ) -> None:
        if not isinstance(user_message, str | None):
            raise ValueError("user_message: give the text of the user's message, as a string")
        only_to_see = asks_only_to_see(user_message or "")
        self._tools, self._posture = tools, posture
        self._scanner = Scanner(tools, posture, lambda: only_to_see)
        texts = [results] if isinstance(results, str) else list(results)
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("results: give the text of each tool result, as a string")
        self._history = History(texts, list(earlier))

    def feed(self, text: str | None) -> str:
        """The text that may be shown now."""
        return self._scanner.feed(text) if text else ""

    def finish(self, ending: str | None = "stop") -> Rescued:
        """End the reply and judge its calls. The result's `text` is only what `feed` has not
        returned."""
        tools, history = self._tools, self._history
        found = self._scanner.finish(ending_of(ending), Echoes(lambda: history))
        if len(found.leaks) > MAX_CALLS:
            coaching = f"{MARK} No call ran. Make at most {MAX_CALLS} calls at once."
            return Rescued(found.prose, (Unrepairable(TOO_LARGE.id, coaching),), ())
        repair = partial(tools.repair, posture=self._posture, seen=history.results)
        outcomes = (repair(leak.name, leak.arguments, ending=leak.ending) for leak in found.leaks)
        return Rescued(found.prose, tuple(outcomes), tuple(found.unread))


def rescue(
    text: str | None,
    tools: Toolset,
    *,
    posture: Posture = _DEFAULT,
    ending: str | None = "stop",
    results: Iterable[str] = (),
    earlier: Iterable[Call] = (),
    user_message: str | None = None,
) -> Rescued:
    """Judge the calls that a model wrote in `text`.

    A call that it copied from one of the tool `results` stays text, unless it is one of its own
    `earlier` calls. So does every call if `user_message`, which is the message that the reply
    answers, asks only to see one.
    """
    rescuer = Rescuer(
        tools, posture=posture, results=results, earlier=earlier, user_message=user_message
    )
    released, rescued = rescuer.feed(text), rescuer.finish(ending)
    return replace(rescued, text=released + rescued.text)
