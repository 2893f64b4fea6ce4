"""The valid calls of a reply that we asked about again. The model may take them to have run."""

from collections import Counter

from msgspec.structs import replace

from proxy.model.verdict import Judged, Verdict
from proxy.turn.context import TurnContext
from proxy.turn.reply.repeats import same_calls


def with_siblings(context: TurnContext, before: Verdict, new: Verdict) -> Verdict:
    """`new`, and in their places the valid calls from `before` that it has not made anew."""
    replaced = _tools_called_anew(context, before, new)
    unplaced = list(new.judged)
    places: list[Judged | None] = []
    for old in before.judged:
        repeat = next((each for each in unplaced if same_calls(old, each)), None)
        unplaced = [each for each in unplaced if each is not repeat]
        stays = old.status != "refused" and old.tool not in replaced
        places.append(repeat or (old if stays else None))
    if sum(each is not None for each in places) + len(unplaced) == len(new.judged):
        return new
    for index, old in enumerate(before.judged):
        if places[index] is None:
            heir = next((each for each in unplaced if _may_mean(context, old, each)), None)
            places[index], unplaced = heir, [each for each in unplaced if each is not heir]
    return replace(new, judged=(*filter(None, places), *unplaced))


def _tools_called_anew(context: TurnContext, before: Verdict, new: Verdict) -> set[str]:
    """Those that `new` calls more often than they were refused."""
    refused = Counter(each.tool for each in before.judged if each.status == "refused")
    refused.update([before.problem.tool or ""] if before.problem else [])
    # A call with no known tool may have meant any, unless the model is making all its calls again.
    nameless = sum(count for tool, count in refused.items() if tool not in context.allowed.tools)
    spare = nameless if len(new.judged) <= refused.total() else 0
    called = Counter(each.tool for each in new.judged)
    return {tool for tool, count in called.items() if count > refused[tool] + spare}


def _may_mean(context: TurnContext, old: Judged, new: Judged) -> bool:
    return old.tool == new.tool or old.tool not in context.allowed.tools
