"""The library's entry point."""

from collections.abc import Iterable, Mapping
from typing import Any

from repair.cascade import cascade
from repair.outcome import Ending, Outcome, check_ending
from repair.posture import Posture
from repair.schema.limits import OverLimit
from repair.schema.tool import Tool
from repair.values import strict_object

_DEFAULT = Posture()


class Toolset:
    """The tools of a request. Build it once and reuse it: it keeps the compiled schemas.

    `tools` are OpenAI definitions, nested (Chat Completions) or flat (Responses). Entries of
    another `type` are skipped.
    """

    def __init__(self, tools: Iterable[Mapping[str, Any]]) -> None:
        self.by_name: dict[str, Tool] = {}
        for index, tool in enumerate(tools):
            if not isinstance(tool, Mapping):
                raise ValueError(f"tools[{index}] is not an object")
            if tool.get("type", "function") != "function":
                continue
            function = tool.get("function", tool)
            if not isinstance(function, Mapping) or not isinstance(function.get("name"), str):
                raise ValueError(f"tools[{index}] has no function name")
            self.by_name[function["name"]] = Tool(dict(function))

    def repair(
        self,
        name: str,
        arguments: Any,
        *,
        posture: Posture = _DEFAULT,
        ending: Ending = "stop",
        seen: Iterable[str] = (),
    ) -> Outcome:
        """Judge one call. `arguments` is the raw text, or an object if the server sent one.

        `seen` are the user's messages and the tools' results. A tag that they hold too stays in a
        valid call. They are read only for a call that has such a tag.
        """
        check_ending(ending)
        return cascade(self.by_name, name, arguments, posture, ending, seen)

    def is_valid(self, name: str, arguments: str) -> bool:
        """Whether a call fits its schema as it stands. No rule runs."""
        tool, value = self.by_name.get(name), strict_object(arguments)
        if tool is None or value is None:
            return False
        try:
            return tool.schema().accepts(value, arguments)
        except OverLimit:
            return True
