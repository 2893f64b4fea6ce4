"""Which declared tool a name stands for, and which keys mean the same. No typo is corrected."""

import re
from collections.abc import Collection, Set

from rapidfuzz import fuzz, process

from repair import tokens
from repair.coaching import listed, quoted
from repair.outcome import Refusal
from repair.refusals import UNKNOWN_TOOL
from repair.values import fold

_ARGUMENTS = re.compile(rf"{tokens.PARAMETER_OPENER_PATTERN}|\{{|\(")
_FIRST_TOKEN = re.compile(tokens.CONTROL_PATTERN)
_ONLY_TOKENS = re.compile(
    rf"(?:{tokens.CONTROL_PATTERN}|\s|>|{tokens.any_of(*tokens.HARMONY_WORDS)})*+"
)
_PREFIXED = re.compile(r"functions[._:/](.+?)([:_]\d+)?", re.IGNORECASE | re.DOTALL)
# Kimi's `functions.shell:8` after a client has removed the punctuation from a call's id.
_SQUASHED = re.compile(r"functions([^\W_].*?)(\d{0,9})", re.DOTALL)
_SERVER_END = re.compile(r"(?<=[^_])__")
_MAX_NAME = 512
# Folded names. Within a group, each stands for any other.
_SYNONYMS = (
    ("path", "filepath", "pathname", "file", "filename"),
    ("content", "contents", "filecontent", "filecontents", "filetext"),
    ("command", "cmd"),
    ("query", "q"),
    ("directory", "dir", "dirpath", "directorypath"),
    ("oldstring", "oldstr", "oldtext"),
    ("newstring", "newstr", "newtext"),
)
ALIASES: dict[str, tuple[str, ...]] = {name: group for group in _SYNONYMS for name in group}
ALIASES |= {"text": ("content", "contents"), "body": ("content", "contents")}
ALIASES |= {"dir": (*ALIASES["dir"], "path")}


def split(name: str) -> tuple[str, str]:
    """The name, and any argument markup that ran into it."""
    found = _ARGUMENTS.search(name)
    return (name[: found.start()].rstrip("> \n"), name[found.start() :]) if found else (name, "")


def resolve(name: str, declared: Collection[str]) -> str | None:
    if name in declared:
        return name
    if len(name) > _MAX_NAME:
        return None
    if (token := _FIRST_TOKEN.search(name)) and _ONLY_TOKENS.fullmatch(name, token.start()):
        name = name[: token.start()]
    name = name.strip().replace("\\_", "_")
    readings = {name}
    if prefixed := _PREFIXED.fullmatch(name):
        readings |= {prefixed[1], prefixed[1] + (prefixed[2] or "")}
    elif squashed := _SQUASHED.fullmatch(name):
        # The tool's own name may end in any of those digits.
        readings |= {squashed[1] + squashed[2][:count] for count in range(len(squashed[2]) + 1)}
    readings |= {half for each in readings if (half := _half(each))}
    folded = {fold(each) for each in readings} - {""}
    fits = (
        [tool for tool in declared if tool in readings]
        or [tool for tool in declared if fold(tool) in folded]
        or [tool for tool in declared if not folded.isdisjoint(_unprefixed(tool))]
    )
    return fits[0] if len(fits) == 1 else None


def is_known(key: str, properties: Set[str]) -> bool:
    """Whether `key` is one of the folded `properties`, or an alias of one."""
    folded = fold(key)
    return folded in properties or not properties.isdisjoint(ALIASES.get(folded, ()))


def unknown(name: str, declared: Collection[str]) -> Refusal:
    nearest = process.extract(name[:_MAX_NAME], list(declared), scorer=fuzz.WRatio, limit=8)
    tools = listed([quoted(tool) for tool, _, _ in nearest]) or "none"
    which = "The nearest tools" if len(declared) > len(nearest) else "The tools"
    return Refusal(UNKNOWN_TOOL, f"There is no such tool. {which} are: {tools}")


def _unprefixed(tool: str) -> list[str]:
    """A declared name without `mcp__`, `mcp__server__` or `server__`, each folded."""
    return [fold(tool[joint.end() :]) for joint in _SERVER_END.finditer(tool[:_MAX_NAME])]


def _half(name: str) -> str:
    """The first half of a name that was written twice."""
    middle = len(name) // 2
    joint = name[middle] if len(name) % 2 else ""
    return name[:middle] if name[:middle] == name[-middle:] and joint in " \n." else ""
