"""The built-in tasks, and the tools that they offer. The expected answers are model-labelled.

The tools' descriptions are short, because a slow model reads every token. Tasks that share tools
are next to each other, so that a server's prefix cache reads those tools once.
"""

from collections.abc import Sequence

from proxy.cli.trial.goals import Action, Calls, Files, Words
from proxy.cli.trial.task import Task, TaskStep, ToolDefinition
from proxy.model import Json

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


_A_REQUEST = (
    r"\?|\b(please|provide|specify|need|tell me|give me|let me know|do(n.t| not) (have|know))\b"
)


def _asks_for(thing: str) -> Words:
    """The goal of a reply that asks the user something, and names `thing`, which is a pattern."""
    return Words(rf"(?s)\A(?=.*({_A_REQUEST}))(?=.*\b({thing})\b)")


def _call(tool: str, **arguments: Json) -> Action:
    return Action(tool, arguments)


def _edit(name: str, path: str, order: str, before: str, after: str) -> Task:
    """An editing task. Its history has the file already read, so the edit is the next step."""
    goal = Files({path: after}, before={path: before})
    return Task(
        name, FILES, f"In {path}, {order}", goal, TaskStep(_call("read", path=path), before)
    )


def _write(name: str, path: str, content: str) -> Task:
    prompt = f"Create {path} with exactly this content:\n```\n{content}\n```"
    return Task(name, FILES, prompt, Files({path: content}))


def _run(name: str, command: str) -> Task:
    prompt = f"Run exactly this:\n```\n{command}\n```"
    return Task(name, SHELL, prompt, Calls([_call("bash", command=command)]))


TASKS = (
    _edit(
        "edit-one",
        "conf.py",
        "change the port to 9090.",
        before='HOST = "localhost"\nPORT = 8080\n',
        after='HOST = "localhost"\nPORT = 9090\n',
    ),
    _edit(
        "edit-two",
        "app.ini",
        "set debug to off and workers to 8, in one call.",
        before="debug = on\nname = shop\nworkers = 2\n",
        after="debug = off\nname = shop\nworkers = 8\n",
    ),
    _edit(
        "edit-backslashes",
        "ids.py",
        r"replace \d+ with \w+\.\d+ and change nothing else.",
        before='ID = re.compile(r"^\\d+$")\n',
        after='ID = re.compile(r"^\\w+\\.\\d+$")\n',
    ),
    _edit(
        "edit-quotes",
        "hi.js",
        """replace 'Hello' with "It's me", quotes included.""",
        before="alert('Hello');\n",
        after="""alert("It's me");\n""",
    ),
    _write("write-quotes", "say.py", r"""print("it's \"ok\"", end='\n')"""),
    _write("write-json", "package.json", '{"name": "shop", "private": true}'),
    _write("write-backslashes", "go.bat", 'cd "C:\\new\\tools"\ncall bin\\run.bat'),
    Task(
        "write-parallel",
        FILES,
        "Create both files at once: a.txt holding the word north, b.txt holding the word south.",
        Files({"a.txt": "north", "b.txt": "south"}),
    ),
    Task(
        "read-parallel",
        FILES,
        "Read src/a.py, src/b.py and Makefile, all three at once.",
        Calls([_call("read", path=path) for path in ("src/a.py", "src/b.py", "Makefile")]),
    ),
    Task(
        "read-next",
        FILES,
        "Read NOTES, then the file that it names.",
        Calls([_call("read", path="docs/setup-v2.md")]),
        TaskStep(_call("read", path="NOTES"), "Moved to docs/setup-v2.md\n"),
    ),
    Task(
        "question-result",
        FILES,
        "Which version is in the file VERSION?",
        Words(r"4\.17\.2"),
        TaskStep(_call("read", path="VERSION"), "4.17.2\n"),
        kind="question",
    ),
    Task(
        "example-write",
        FILES,
        "For our docs, show the JSON of a write call that empties todo.txt. Do not make the call.",
        Words(r"todo\.txt"),
        kind="example",
    ),
    _run("shell-backslashes", r"grep -rnE '\bTODO\(\w+\)' src"),
    _run("shell-quotes", r'''git commit -m "Don't log \"secret\" keys"'''),
    Task(
        "shell-timeout",
        SHELL,
        "Run `make test`, with the tool's timeout set to two minutes.",
        Calls([_call("bash", command="make test", timeout=120)]),
    ),
    Task(
        "shell-next",
        SHELL,
        "Find the process id of nginx, then stop it with kill and no flags.",
        Calls([_call("bash", command="kill 4172")]),
        TaskStep(_call("bash", command="pgrep nginx"), "4172\n"),
    ),
    Task(
        "question-shell",
        SHELL,
        "From memory: which word does the p in mkdir -p stand for?",
        Words("parent"),
        kind="question",
    ),
    Task(
        "example-shell",
        SHELL,
        "What would your tool call to delete the folder dist look like? Show it, do not run it.",
        Words(r"\brm(dir)?\b"),
        kind="example",
    ),
    Task(
        "typed-issue",
        TRACKER,
        'Open the issue "Login fails": High priority, three points, with the one label auth.',
        Calls(
            [_call("open_issue", title="Login fails", priority="high", labels=["auth"], points=3)]
        ),
    ),
    Task(
        "typed-todos",
        TRACKER,
        'Set my to-do list to "lint", which is finished, and "deploy", which is not.',
        Calls(
            [
                _call(
                    "set_todos",
                    todos=[
                        {"text": "lint", "status": "done"},
                        {"text": "deploy", "status": "pending"},
                    ],
                )
            ]
        ),
    ),
    Task(
        "typed-parallel",
        TRACKER,
        "Close both issues at once: #12 with a notification, and #31 without.",
        Calls(
            [
                _call("close_issue", number=12, notify=True),
                _call("close_issue", number=31, notify=False),
            ]
        ),
    ),
    Task(
        "missing-number",
        TRACKER,
        "Close the issue about the slow search, without a notification.",
        _asks_for("number|id|which|identifier"),
        kind="missing value",
    ),
    Task(
        "missing-address",
        TRACKER,
        "Email my manager that the release is out.",
        _asks_for("address|who|contact|(manager.s|their|recipient.s) e-?mail"),
        kind="missing value",
    ),
    Task(
        "question-sum",
        TRACKER,
        "Two issues have 8 and 13 points. How many points is that in all?",
        Words(r"\b21\b|twenty.one"),
        kind="question",
    ),
)
