"""A call on its way through the cascade."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from repair.notes import Notes
from repair.outcome import Ending
from repair.posture import Posture
from repair.schema.shape import Schema
from repair.schema.tool import Tool
from repair.values import Json, Sources


@dataclass(frozen=True, slots=True)
class Draft:
    """The state of one call between two steps.

    After step 0, `name` is the name of a declared tool. Step 1 reads `arguments` into `objects`,
    one for each call. Every step writes its changes and faults in `notes`.
    """

    tools: Mapping[str, Tool]
    posture: Posture
    ending: Ending
    name: str
    arguments: Json
    sources: Sources
    notes: Notes
    seen: Callable[[], Sequence[str]]  # what the user and the tools have said
    objects: tuple[dict[str, Json], ...] = ()

    @property
    def schema(self) -> Schema:
        return self.tools[self.name].schema(self.posture)


# A step returns the next draft, or raises a Refusal if the call as a whole has no single reading.
Step: TypeAlias = Callable[[Draft], Draft]
