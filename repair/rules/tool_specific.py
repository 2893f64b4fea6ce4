"""Step 4: repairs that are safe only for certain fields of certain tools."""

import json
import re
from collections.abc import Mapping

from repair.posture import Posture, ToolRepair
from repair.reading.document import read_container
from repair.schema.shape import Shape
from repair.values import Json, Path, Sources

BUILT_IN = {
    "task": ToolRepair(("task", "context", "tasks[].task"), "unescape"),
    "yield": ToolRepair(("result",), "parse_json"),
}
_ESCAPE = re.compile(r"\\(.)")
_DRIVE_PATH = re.compile(r"(?<![A-Za-z0-9\\])[A-Za-z]:\\")
_LONE_ESCAPE = re.compile(r"(?:^| )\\[nrtbf\\](?: |$)")
_MAX_UTF16_UNITS = 1 << 20


def rules_by_field(tool: str, posture: Posture) -> dict[str, str]:
    entries = (BUILT_IN.get(tool), posture.tool_repairs.get(tool))
    rules = {f: entry.repair.replace("_", "-") for entry in entries if entry for f in entry.fields}
    return {field: rule for field, rule in rules.items() if rule not in posture.disable}


def apply(
    value: str, shape: Shape, path: Path, rules: Mapping[str, str], sources: Sources
) -> tuple[str, Json] | None:
    """The rule for this field and its result, if the rule changes `value`."""
    field = "".join("[]" if isinstance(part, int) else f".{part}" for part in path)[1:]
    rule = rules.get(field)
    if rule is None or len(value.encode("utf-16-le", "surrogatepass")) > 2 * _MAX_UTF16_UNITS:
        return None
    if rule == "parse-json":
        parsed = read_container(value, sources, lenient=False) if "object" in shape.kinds else None
        return (rule, parsed) if isinstance(parsed, dict) else None
    decoded = _decoded(value)
    if decoded is None or _decoded(decoded) is not None:
        return None
    return None if _DRIVE_PATH.search(value) or _LONE_ESCAPE.search(value) else (rule, decoded)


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
