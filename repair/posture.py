"""The settings that tune the cascade for one model."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Literal, get_args

from repair.registry import RULES, Applied, Code, Family, Rule

UnknownKeys = Literal["auto", "reject", "allow", "drop"]
FieldRepair = Literal["unescape", "parse_json"]


@dataclass(frozen=True)
class ToolRepair:
    """A repair for named fields of one tool. A field is a path such as `steps[].brief`."""

    fields: tuple[str, ...]
    repair: FieldRepair

    def __post_init__(self) -> None:
        _check("repair", self.repair, get_args(FieldRepair))


@dataclass(frozen=True)
class Posture:
    """Each field means what the profile key of the same name means."""

    unknown_keys: UnknownKeys = "auto"
    disable: Set[str] = frozenset()
    aliases: Mapping[str, str] = field(default_factory=dict)
    tool_repairs: Mapping[str, ToolRepair] = field(default_factory=dict)

    def __post_init__(self) -> None:
        _check("unknown_keys", self.unknown_keys, get_args(UnknownKeys))
        for id in self.disable:
            _check("disable", id, tuple(r.id for r in RULES.values() if r.kind == "repair"))

    def allows(self, rule: Rule) -> bool:
        """Whether `rule` is switched on. Every test of `disable` goes through this method."""
        return rule.id not in self.disable

    def rules_of(self, family: Family[Code]) -> list[Applied[Code]]:
        return list(filter(self.allows, family.rules)) if self.disable else family.rules


def _check(setting: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{setting}: {value!r} is not one of {', '.join(choices)}")
