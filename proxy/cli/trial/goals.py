"""What a task asks for, and whether valid calls achieve it."""

import posixpath
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from proxy.model import Json

Grade = Literal["right", "wrong", "invalid", "lost"]


class Action(NamedTuple):
    """A call that is valid for its tool."""

    tool: str
    arguments: Mapping[str, Json]


@dataclass(frozen=True)
class Calls:
    """The goal is these calls, in any order. Arguments that they do not name may be anything."""

    expected: Sequence[Action]

    def grade(self, actions: Sequence[Action], words: str) -> Grade:
        awaited = list(self.expected)
        for action in actions:
            match = next((each for each in awaited if _fulfils(action, each)), None)
            if match is None:
                return "wrong"
            awaited.remove(match)
        return "lost" if awaited else "right"


@dataclass(frozen=True)
class Files:
    """The goal is any calls that turn the files `before` into the files `after`."""

    after: Mapping[str, str]
    before: Mapping[str, str] = field(default_factory=dict)

    def grade(self, actions: Sequence[Action], words: str) -> Grade:
        files = self.before
        try:
            for action in actions:
                files = _applied(action, files)
        except _EditFails:
            return "wrong"
        got, wanted = _contents(files), _contents(self.after)
        if got == wanted:
            return "right"
        # If every change is a wanted one, the work is only unfinished.
        return "lost" if got - _contents(self.before) <= wanted else "wrong"


@dataclass(frozen=True)
class Words:
    """The goal is a reply without calls, whose text matches `pattern`."""

    pattern: str

    def grade(self, actions: Sequence[Action], words: str) -> Grade:
        if actions:
            return "wrong"
        return "right" if re.search(self.pattern, words, re.IGNORECASE) else "lost"


Goal = Calls | Files | Words


class _EditFails(Exception):
    """The file is not there, or the old text does not occur exactly once."""


def _applied(action: Action, files: Mapping[str, str]) -> Mapping[str, str]:
    path = posixpath.normpath(action.arguments["path"])
    if action.tool == "read":
        return files
    if action.tool == "write":
        return {**files, path: action.arguments["content"]}
    if path not in files:
        raise _EditFails
    text = files[path]
    for edit in action.arguments["edits"]:
        if text.count(edit["oldText"]) != 1:
            raise _EditFails
        text = text.replace(edit["oldText"], edit["newText"])
    return {**files, path: text}


def _contents(files: Mapping[str, str]) -> set[tuple[str, str]]:
    return {(path, text.replace("\r\n", "\n").rstrip("\n")) for path, text in files.items()}


def _shell_words(command: str) -> list[str] | None:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        return list(lexer)
    except ValueError:  # an open quote
        return None


def _phrase(text: str) -> str:
    return text.strip().removesuffix(".").casefold()


# Some values can be spelled in several ways. These functions give the form that is compared.
_MEANINGS: Mapping[str, Callable[[Json], object]] = {
    "path": posixpath.normpath,
    "command": _shell_words,
    "title": _phrase,
    "labels": lambda labels: sorted(map(_phrase, labels)),
    "todos": lambda todos: sorted((_phrase(todo["text"]), todo["status"]) for todo in todos),
}


def _fulfils(action: Action, expected: Action) -> bool:
    return action.tool == expected.tool and all(
        key in action.arguments and _meaning(key, action.arguments[key]) == _meaning(key, value)
        for key, value in expected.arguments.items()
    )


def _meaning(key: str, value: Json) -> object:
    return _MEANINGS[key](value) if key in _MEANINGS else value
