"""The registry of rules. Hints, `disable` and the tables of docs/rules.md are all built from it.

Each rule is declared through a `Table`, in the module that uses it. Rules that are each a single
function are declared through a `Family`, and their step tries them in turn.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

Code = TypeVar("Code")
AnyRule = TypeVar("AnyRule", bound="Rule")
# A `repair` can be disabled. A `fix` cannot: without it, clients could not read the reply.
Kind = Literal["repair", "fix", "refusal"]


@dataclass(frozen=True)
class Example:
    """A call to the tool in docs/rules.md, as its name and arguments, and what is delivered.

    `given` names a setting that the example needs. Tests run every example.
    """

    before: str
    after: str = ""
    given: str = ""


@dataclass(frozen=True, eq=False)
class Rule:
    """`detail` is the few words of a hint, and `reason` says when it applies and why that is safe.

    `table` names its table in docs/rules.md.
    """

    id: str
    kind: Kind
    table: str
    detail: str
    reason: str
    example: Example | None


@dataclass(frozen=True, eq=False)
class Applied(Rule, Generic[Code]):
    """A repair together with the function that makes it."""

    apply: Code


RULES: dict[str, Rule] = {}


@dataclass(frozen=True)
class Table:
    """Rules of one kind, which stand together in docs/rules.md."""

    name: str
    kind: Kind = "repair"

    def declare(self, id: str, detail: str, reason: str, example: Example | None = None) -> Rule:
        return _registered(Rule(id, self.kind, self.name, detail, reason, example))


@dataclass(frozen=True)
class Family(Table, Generic[Code]):
    """Repairs that share a signature, `Code`."""

    rules: list[Applied[Code]] = field(default_factory=list)

    def rule(self, id: str, detail: str, example: Example) -> Callable[[Code], Applied[Code]]:
        """Make a rule of the decorated function. Its docstring is the rule's reason."""

        def define(apply: Code) -> Applied[Code]:
            reason = " ".join((inspect.getdoc(apply) or "").split())
            rule = _registered(Applied(id, self.kind, self.name, detail, reason, example, apply))
            self.rules.append(rule)
            return rule

        return define


def _registered(rule: AnyRule) -> AnyRule:
    if RULES.setdefault(rule.id, rule) is not rule:
        raise ValueError(f"there is a rule {rule.id!r} already")
    return rule
