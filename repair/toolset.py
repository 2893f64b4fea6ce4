"""The library's entry point."""

from collections.abc import Iterable
from typing import Any

from repair.cascade import cascade
from repair.definitions import function_in
from repair.outcome import Outcome, ending_of
from repair.posture import Posture
from repair.schema.limits import OverLimit
from repair.schema.tool import Tool
from repair.values import strict_object

_DEFAULT = Posture()


class Toolset:
    """The tools of a request. Build it once and reuse it: it keeps the compiled schemas.

    `tools` are definitions of OpenAI's (nested or flat), Anthropic's or MCP's, as dicts or as the
    SDKs' own objects. Entries of another `type` are skipped.
    """

    def __init__(self, tools: Iterable[Any]) -> None:
        self.by_name: dict[str, Tool] = {}
        for index, tool in enumerate(tools):
            try:
                function = function_in(tool)
            except ValueError as error:
                raise ValueError(f"tools[{index}] {error}") from None
            if function:
                self.by_name[function["name"]] = Tool(function)

    def repair(
        self,
        name: str,
        arguments: Any,
        *,
        posture: Posture = _DEFAULT,
        ending: str | None = "stop",
        seen: Iterable[str] = (),
    ) -> Outcome:
        """Judge one call. `arguments` is the raw text, or an object if the server sent one.

        `seen` are the user's messages and the tools' results. A tag that they hold too stays in a
        valid call. They are read only for a call that has such a tag.
        """
        texts = [seen] if isinstance(seen, str) else seen
        return cascade(self.by_name, name, arguments, posture, ending_of(ending), texts)

    def is_valid(self, name: str, arguments: str) -> bool:
        """Whether a call fits its schema as it stands. No rule runs."""
        tool, value = self.by_name.get(name), strict_object(arguments)
        if tool is None or value is None:
            return False
        try:
            return tool.schema().accepts(value, arguments)
        except OverLimit:
            return True
