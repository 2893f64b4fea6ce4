"""A schema for just the faulty arguments of a refused call, to constrain a re-ask with."""

from repair.outcome import Unrepairable
from repair.posture import Posture
from repair.toolset import Toolset
from repair.values import Json


def faulty_schema(toolset: Toolset, refusal: Unrepairable, posture: Posture) -> Json:
    """A schema for the arguments that `refusal` found fault with.

    Returns None if the tool is unknown, or if no declared argument is at fault.
    """
    if refusal.tool is None:
        return None
    schema = toolset.by_name[refusal.tool].schema(posture)
    declared = schema.root.properties
    faulty = dict.fromkeys(str(fault.path[0]) for fault in refusal.faults if fault.path)
    nodes = {key: declared[key].nodes for key in faulty if key in declared}
    narrow: Json = schema.node
    if refusal.sound:
        if not nodes:
            return None
        properties = {k: n[0] if len(n) == 1 else {"allOf": n} for k, n in nodes.items()}
        narrow = {"type": "object", "properties": properties, "required": list(nodes)}
    if "properties" in narrow:
        narrow = {"additionalProperties": False, **narrow}
    return _grammar_friendly({**narrow, "$defs": schema.defs} if schema.defs else narrow)


def _grammar_friendly(node: Json) -> Json:
    """`node` with each `"type": ["x"]` written as `"type": "x"`, which more servers can compile."""
    if isinstance(node, list | tuple):
        return [_grammar_friendly(item) for item in node]
    if not isinstance(node, dict):
        return node
    friendly = {key: _grammar_friendly(sub) for key, sub in node.items()}
    if isinstance(node.get("type"), list) and len(node["type"]) == 1:
        friendly["type"] = node["type"][0]
    return friendly
