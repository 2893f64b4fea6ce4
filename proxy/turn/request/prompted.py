"""Tools for a model that has none: described in the prompt, and read from the reply's text."""

import json
import re

from msgspec.structs import replace

from proxy.model import Json
from proxy.model.calls import ToolCall
from proxy.model.edits import ToolsAsText
from proxy.model.history import CallTurn, HistoryFormat, Part, Result, Said
from proxy.turn.context import TurnContext
from proxy.turn.request.mends import Mends
from proxy.turn.request.reshaping import in_order, is_system, source_of, text_if_it_is
from repair.internal import strict_object

MENDS = Mends()
_RESULT_TAG = "tool_response"
_INSTRUCTIONS = """\
You can call these tools:
{tools}

To call a tool, write this and then stop:
<tool_call>
{{"name": "the tool's name", "arguments": {{"a parameter": "its value"}}}}
</tool_call>

The user will send you the result. Never write a result yourself, and never guess a value that \
a result will give you: make the first call, and stop. When you have all that you need, \
answer in words."""


@MENDS.rule("prompted-tools", "described the tools in the prompt", r"does not support tools")
def prompted_tools(context: TurnContext, _: str) -> ToolsAsText | None:
    """For “does not support tools”. Earlier calls and results are written as text, and calls are
    read from the reply. It needs `rescue`."""

    def rewrite(parts: list[Part], history: HistoryFormat) -> list[Part]:
        return [each for part in parts for each in _as_text(part, history)]

    def describe(parts: list[Part], history: HistoryFormat) -> list[Part]:
        if not (instructions := _instructions(context)):
            return parts
        first = parts[0] if parts else None
        if not (isinstance(first, Said) and is_system(first)):
            return [Said("system", instructions), *parts]
        content = history.content("system", text_if_it_is(first.content), instructions)
        return [replace(first, content=content), *parts[1:]]

    return ToolsAsText(rewrite, describe) if context.profile.rescue else None


def _instructions(context: TurnContext) -> str:
    choice, tools = context.request.tool_choice, context.allowed.toolset.by_name.values()
    if choice.mode == "none" or not tools:
        return ""
    keys = ("name", "description", "parameters")
    definitions = ({k: t.definition[k] for k in keys if t.definition.get(k)} for t in tools)
    lines = "\n".join(json.dumps(definition, ensure_ascii=False) for definition in definitions)
    text = _INSTRUCTIONS.format(tools=lines)
    if choice.mode == "required":
        text += f" Now you must call {' or '.join(choice.names or ('a tool',))}."
    return text


def _written(call: ToolCall) -> str:
    is_object = call.kind == "function" and strict_object(call.arguments) is not None
    arguments = call.arguments if is_object else json.dumps({"input": call.arguments})
    envelope = f'{{"name": {json.dumps(call.full_name)}, "arguments": {arguments}}}'
    return f"<tool_call>\n{envelope}\n</tool_call>"


def _as_text(part: Part, history: HistoryFormat) -> list[Part]:
    if not isinstance(part, CallTurn):
        return [part]
    calls = "\n".join(map(_written, part.calls))
    said = history.content("assistant", text_if_it_is(part.said.content), calls)
    results = in_order(part)
    framed = Said("user", history.content("user", *(_framed(r, history) for r in results)))
    turns = replace(part.said, content=said), replace(framed, source=source_of(framed, *results))
    return [turn for turn in turns if turn.content]


def _framed(result: Result, history: HistoryFormat) -> Json:
    """A result between tags. Such tags in its own text are escaped, or the text after a closing
    tag would pass for the user's."""
    tag, content = _RESULT_TAG, text_if_it_is(result.content or "")

    def inert(text: str) -> str:
        return re.sub(rf"<(?=\s*+/?\s*+{tag})", "&lt;", text, flags=re.IGNORECASE)

    if isinstance(content, str):
        return f"<{tag}>\n{inert(content)}\n</{tag}>"
    parts = [each | {"text": inert(each["text"])} if "text" in each else each for each in content]
    return history.content("user", f"<{tag}>", parts, f"</{tag}>")
