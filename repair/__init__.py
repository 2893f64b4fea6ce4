"""Repair a model's tool calls against their schemas, or say why they cannot run.

The names in `__all__` are the public API. Submodules are internal.
"""

from repair.leaks.rescue import Rescued, Rescuer, rescue
from repair.outcome import Call, Clean, Ending, Hint, Outcome, Repaired, Unrepairable
from repair.posture import Posture, ToolRepair
from repair.toolset import Toolset

__all__ = [
    "Call",
    "Clean",
    "Ending",
    "Hint",
    "Outcome",
    "Posture",
    "Repaired",
    "Rescued",
    "Rescuer",
    "ToolRepair",
    "Toolset",
    "Unrepairable",
    "rescue",
]
