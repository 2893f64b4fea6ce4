"""The tools that the tasks offer. They are terse, since a slow model reads every token."""

from collections.abc import Sequence

from proxy.model import Json

ToolDefinition = dict[str, Json]
_TEXT, _WHOLE, _FLAG = ({"type": name} for name in ("string", "integer", "boolean"))


def _object(optional: Sequence[str] = (), **properties: Json) -> Json:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}


def _list(items: Json) -> Json:
    return {"type": "array", "items": items}


def _choice(*members: str) -> Json:
    return {"type": "string", "enum": list(members)}


def _tool(name: str, description: str, parameters: Json) -> ToolDefinition:
    return {"name": name, "description": description, "parameters": parameters}


FILES = (
    _tool("read", "Read a file", _object(path=_TEXT)),
    _tool("write", "Create a file", _object(path=_TEXT, content=_TEXT)),
    _tool(
        "edit",
        "Change a file. Each of edits has oldText, which must occur once, and newText",
        _object(path=_TEXT, edits=_list(_object(oldText=_TEXT, newText=_TEXT))),
    ),
)
SHELL = (
    _tool(
        "bash",
        "Run a shell command. timeout is in seconds",
        _object(command=_TEXT, timeout=_WHOLE, optional=["timeout"]),
    ),
)
TRACKER = (
    _tool(
        "open_issue",
        "Open an issue",
        _object(title=_TEXT, priority=_choice("low", "high"), labels=_list(_TEXT), points=_WHOLE),
    ),
    _tool("close_issue", "Close an issue", _object(number=_WHOLE, notify=_FLAG)),
    _tool(
        "set_todos",
        "Replace the to-do list. Each of todos has text and status (pending or done)",
        _object(todos=_list(_object(text=_TEXT, status=_choice("pending", "done")))),
    ),
    _tool(
        "send_email",
        "Send an email to an address",
        _object(to={**_TEXT, "pattern": "^.+@.+$"}, body=_TEXT),
    ),
)
