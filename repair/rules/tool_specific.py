"""Step 4: repairs that are safe only for certain fields of certain tools."""

import json
import re
from collections.abc import Callable

from repair.posture import Posture, ToolRepair
from repair.reading.document import read_container
from repair.registry import Example, Family
from repair.site import NO, Site
from repair.values import Json

_BUILT_IN = {
    "task": ToolRepair(("task", "context", "tasks[].task"), "unescape"),
    "yield": ToolRepair(("result",), "parse_json"),
}
_ESCAPE = re.compile(r"\\(.)")
_DRIVE_PATH = re.compile(r"(?<![A-Za-z0-9\\])[A-Za-z]:\\")
# src\test and lib\new\readme.md are paths, but a\nb\nc is three lines.
_RELATIVE_PATH = re.compile(r"[\w.]\\(?:[trbf][a-z]|n[a-z][\w\-\\]{0,256}+\.[a-zA-Z]\w{0,4}\b)")
# "Read src\new\notes first" names a folder: one word of a sentence holds all the backslashes.
_FOLDER_IN_A_SENTENCE = re.compile(
    r"\A(?=[^ ]*+ )[^\\]++(?<=\w)(?:\\n[a-z]{2}[\w.\-]*+){2,}+[^\\]*+\Z"
)
_LONE_ESCAPE = re.compile(r"(?:^| )\\[nrtbf\\](?: |$)")
_MAX_UTF16_UNITS = 1 << 20

FIELD_REPAIRS: Family[Callable[[str, Site], Json]] = Family("tool-specific")


@FIELD_REPAIRS.rule(
    "unescape",
    "decoded prose that was escaped twice",
    Example(r'task {"task": "a\\nb\\nc"}', r'task {"task":"a\nb\nc"}'),
)
def unescape(value: str, site: Site) -> Json:
    """For `task`, `context` and `tasks[].task` of `task`. Left alone if it would decode twice, has
    a Windows path or an escape between spaces, or is over 1,048,576 UTF-16 units."""
    decoded = _decoded(value)
    if decoded is None or _decoded(decoded) is not None:
        return NO
    signs = (_DRIVE_PATH, _RELATIVE_PATH, _FOLDER_IN_A_SENTENCE, _LONE_ESCAPE)
    return NO if any(sign.search(value) for sign in signs) else decoded


@FIELD_REPAIRS.rule(
    "parse-json",
    "parsed a JSON string into its object",
    Example(r'yield {"result": "{\"a\": 1}"}', 'yield {"result":{"a":1}}'),
)
def parse_json(value: str, site: Site) -> Json:
    """For `result` of `yield`, if it may be an object."""
    if "object" not in site.shape.kinds:
        return NO
    parsed = read_container(value, site.draft.sources, lenient=False)
    return parsed if isinstance(parsed, dict) else NO


def covers(tool: str, posture: Posture) -> bool:
    return tool in _BUILT_IN or tool in posture.tool_repairs


def repair_field(value: str, site: Site) -> Json:
    """`value` after the repair that the table lists for its field, if there is one."""
    draft = site.draft
    if not covers(draft.name, draft.posture) or _utf16_units(value) > _MAX_UTF16_UNITS:
        return value
    listed = _listed_rule(site)
    for rule in draft.posture.rules_of(FIELD_REPAIRS):
        if rule.id == listed and (repaired := rule.apply(value, site)) is not NO:
            site.notes.hint(rule, site.path)
            return repaired
    return value


def _listed_rule(site: Site) -> str | None:
    """The id of the rule for this field. A profile's entry beats a built-in one."""
    tool = site.draft.name
    field = "".join("[]" if isinstance(part, int) else f".{part}" for part in site.path)[1:]
    for entry in (site.draft.posture.tool_repairs.get(tool), _BUILT_IN.get(tool)):
        if entry and field in entry.fields:
            return entry.repair.replace("_", "-")
    return None


def _utf16_units(value: str) -> int:
    return len(value.encode("utf-16-le", "surrogatepass")) // 2


def _decoded(value: str) -> str | None:
    """`value` decoded once, if it bears the marks of a JSON string body."""
    escapes = _ESCAPE.findall(value)
    if len(escapes) < 2 and escapes not in (['"'], ["\\"], ["u"]):
        return None
    try:
        decoded: str = json.loads(f'"{value}"')
    except ValueError:
        return None
    return decoded
