"""Reading a reply's text as the proxy does, through the library."""

import json
from typing import NamedTuple

from repair import Posture, Toolset, Unrepairable
from repair.internal import Echoes, History, Scanner
from tests.support.suite import tool

TEXT = {"type": "string"}
TOOLS = Toolset(
    tool(name, {"type": "object", "properties": properties, "required": required})
    for name, properties, required in (
        ("bash", {"command": TEXT, "description": TEXT}, ["command"]),
        ("write", {"path": TEXT, "content": TEXT}, ["path", "content"]),
        ("get_tide", {"harbour": TEXT, "days": {"type": "integer"}}, ["harbour"]),
    )
)
DEFAULT = Posture()


class Read(NamedTuple):
    text: str
    calls: list
    refusals: list
    unread: tuple


def pieces(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


def read(*parts, tools=TOOLS, ending="stop", history=History, posture=DEFAULT):
    scanner = Scanner(tools, posture)
    released = "".join(map(scanner.feed, parts))
    assert "".join(parts).startswith(released)
    found = scanner.finish(ending, Echoes(history))
    calls, refusals = [], []
    for leak in found.leaks:
        outcome = tools.repair(leak.name, leak.arguments, posture=posture, ending=leak.ending)
        if isinstance(outcome, Unrepairable):
            refusals.append(outcome.reason)
        else:
            calls += [(call.name, json.loads(call.arguments)) for call in outcome.calls]
    return Read(released + found.prose, calls, refusals, tuple(found.unread))


def read_every_way(text, **options):
    """The one reading of `text`, however it is split."""
    whole = read(text, **options)
    for size in (1, 2, 7):
        assert read(*pieces(text, size), **options) == whole, f"in pieces of {size}"
    return whole
