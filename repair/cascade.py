"""The steps in their order, from a name and raw arguments to an outcome.

The numbers are those of docs/rules.md.
"""

from collections.abc import Callable, Iterable, Mapping

from repair import conform, refusals
from repair.coaching import coach
from repair.draft import Draft, Step
from repair.notes import Notes
from repair.outcome import Call, Clean, Ending, Fault, Outcome, Refusal, Repaired, Unrepairable
from repair.posture import Posture
from repair.rules import (
    absent,
    depth,
    identify,
    keys,
    markup,
    parse,
    rename,
    stray_quotes,
    tool_specific,
)
from repair.schema.limits import OverLimit
from repair.schema.tool import Tool
from repair.site import ObjectStep
from repair.values import Json, Sources, strict_object

# What happens to every object in the arguments, at any depth.
OBJECT_STEPS: tuple[ObjectStep, ...] = (
    rename.rename_keys,  # 3
    depth.MOVES,  # 3, for the keys that have no meaning where they stand
    absent.PLACEHOLDERS,  # 5, before a null can count as a value of the wrong type
    conform.each_member,  # 4 and 5 for each value, and all of these again one level down
    absent.NULLS,  # 5
    keys.demand_required,  # 7, while the leftover keys are still there to be named
    keys.refuse_pieces_of_values,  # 6, before a profile can have such a key dropped
    keys.note_strays,
    keys.DROPS,  # 6
    keys.refuse_unknown,  # 6
)


def _conform(draft: Draft) -> Draft:
    conformed = conform.every_object(draft, OBJECT_STEPS)
    stray_quotes.refuse_if_some_are_left(draft, conformed)
    return conformed


def _repeat_until_stable(draft: Draft) -> Draft:
    """Remove markup and conform again, until nothing changes.

    Renaming a key or parsing a string can uncover more markup, and a repaired call must come
    through a second repair unchanged.
    """
    while not draft.notes.problems and (bare := markup.remove(draft)).objects != draft.objects:
        draft = _conform(bare)
    return draft


STEPS: tuple[Step, ...] = (
    identify.restore_name,  # 0
    parse.refuse_if_cut,  # 1, after 0 so that the coaching can name the tool
    parse.read_objects,  # 1
    markup.remove,  # 2, before a leaked parameter can count as missing
    _conform,  # 3 to 8
    _repeat_until_stable,
)


def cascade(
    tools: Mapping[str, Tool],
    name: str,
    arguments: Json,
    posture: Posture,
    ending: Ending,
    seen: Iterable[str],
) -> Outcome:
    try:
        return _judge(tools, name, arguments, posture, ending, seen)
    except (OverLimit, RecursionError):
        # The reader limits the depth of values, so either error was caused by the schema. A schema
        # that we cannot evaluate must not cause a refusal, so the call is judged again without it.
        unchecked = {each: Tool({"name": each}) for each in tools}
        return _judge(unchecked, name, arguments, posture, ending, seen)


def _judge(
    tools: Mapping[str, Tool],
    name: str,
    arguments: Json,
    posture: Posture,
    ending: Ending,
    seen: Iterable[str],
) -> Outcome:
    valid = False
    if (tool := tools.get(name)) and type(arguments) is str and ending != "length":
        schema, value = tool.schema(posture), strict_object(arguments)
        valid = value is not None and schema.accepts(value, arguments)
        if (
            valid
            and not tool_specific.covers(name, posture)
            and not markup.suspected(arguments, value)
            and schema.validators.fits_closed(value)
        ):
            return Clean((Call(name, arguments),))  # the path of most calls: no step could apply

    texts = _read_once(seen)
    draft, fault = _run(Draft(tools, posture, ending, name, arguments, Sources(), Notes(), texts))
    if fault is None:
        faults = [problem.as_fault() for problem in draft.notes.problems]
        return _refused(name, draft, faults) if faults else _passed(draft)
    if valid and fault.reason in (refusals.TOO_LARGE.id, refusals.RULE_DISABLED.id):
        # The call is valid, and only our search for hidden mistakes failed, so it goes out as it
        # came.
        return Clean((Call(name, arguments),))
    return _refused(name, draft, [fault])


def _read_once(seen: Iterable[str]) -> Callable[[], tuple[str, ...]]:
    """`seen` is read only if a rule asks for it. `functools.cache` takes too long to set up."""
    kept: list[tuple[str, ...]] = []

    def texts() -> tuple[str, ...]:
        if not kept:
            kept.append(tuple(seen))
        return kept[0]

    return texts


def _run(draft: Draft) -> tuple[Draft, Fault | None]:
    """The last draft, and the fault that stopped the steps, if one did."""
    try:
        for step in STEPS:
            draft = step(draft)
    except Refusal as refusal:
        return draft, refusal.fault
    return draft, None


def _passed(draft: Draft) -> Clean | Repaired:
    hints = tuple(change.as_hint() for change in draft.notes.changes)
    strays = tuple(draft.notes.strays)
    if not hints and isinstance(draft.arguments, str):
        return Clean((Call(draft.name, draft.arguments),), strays)
    calls = tuple(Call(draft.name, draft.sources.dump(each)) for each in draft.objects)
    return Repaired(calls, hints, strays)


def _refused(called: str, draft: Draft, faults: list[Fault]) -> Unrepairable:
    tool = draft.name if draft.name in draft.tools else None
    coaching, strays = coach(called, tool, faults), tuple(draft.notes.strays)
    sound = _sound_arguments(draft, faults)
    return Unrepairable(faults[0].reason, coaching, tool, tuple(faults), sound, strays)


def _sound_arguments(draft: Draft, faults: list[Fault]) -> dict[str, str]:
    """The JSON text of each declared argument that is known to have no fault."""
    all_located = draft.notes.lists_every_fault and all(fault.path for fault in faults)
    if len(draft.objects) != 1 or not all_located:
        return {}
    sound = draft.schema.root.declared - {fault.path[0] for fault in faults}
    return {key: draft.sources.dump(item) for key, item in draft.objects[0].items() if key in sound}
