"""Tools for a model that has none: described in the prompt, and read from the reply's text."""

import json

from proxy.model.calls import ToolCall
from proxy.model.edits import ToolsAsText
from proxy.turn.context import TurnContext
from repair.internal import strict_object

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


def tools_as_text(context: TurnContext) -> ToolsAsText:
    return ToolsAsText(_instructions(context), _written, "tool_response")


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
