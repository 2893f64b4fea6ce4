"""Earlier calls in a request. Servers reject a whole conversation for one that is broken."""

from proxy.model.calls import AllowedTools
from repair import Posture, Toolset, Unrepairable

_ANY_OBJECT = Toolset([{"name": "any"}])


def mended_arguments(name: str, text: str, allowed: AllowedTools, posture: Posture) -> str:
    """An object: the repaired call's, or else the text's one reading, or else an empty one."""
    for toolset, tool in ((allowed.toolset, name), (_ANY_OBJECT, "any")):
        outcome = toolset.repair(tool, text, posture=posture)
        if not isinstance(outcome, Unrepairable) and len(outcome.calls) == 1:
            return outcome.calls[0].arguments
    return "{}"
