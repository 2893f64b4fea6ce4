"""The mends to the tools' schemas. Calls are still checked against the client's own schema.

These walk a schema as the client wrote it, unsound parts included. The walker in `repair` takes
only schemas that have been normalised, so it cannot serve here.
"""

from collections.abc import Callable, Iterator
from weakref import WeakKeyDictionary

from proxy.model import Json
from proxy.model.edits import Schemas
from proxy.turn.context import TurnContext
from proxy.turn.request.mends import Mends
from repair import Toolset
from repair.internal import Node, Path, follow_pointer

_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SINGLES = ("items", "not", "if", "then", "else", "contains", "propertyNames")
_LIMITS = ("additionalProperties", "unevaluatedProperties")  # a boolean is usual here
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_BARE = ("type", "description", "properties", "required", "items", "enum", "anyOf")
_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_TYPES |= {"list": "array", "dict": "object"}
_MAX_COUNT = 100  # a grammar has a rule for each repetition
_MAX_INLINED_NODES = 2000
_MAX_DEPTH = 32
_SCHEMA_ERROR = (
    # llama.cpp, which also blames its parser when a template objects to the history
    r"failed to parse grammar|schema conversion failed"
    r"|unable to generate parser(?!(?s:.*)jinja exception)"
    r"|unrecognized schema|error resolving ref|pattern must start with"
    # Ollama
    r"|cannot unmarshal \w+ into Go struct field \S*tools\b"
    r"|invalid input_schema for tool|failed to unmarshal tool parameters"
    # SGLang, vLLM and LM Studio
    r"|invalid '?parameters'? schema|invalid json schema|invalid schema for function"
    r"|invalid grammar|grammar error|failed to (?:compile|transform) (?:the )?(?:json |grammar)"
    r"|schema contains features not supported|(?s:invalid.*\bfunction\W+parameters\b)"
    r"|param: tools\.\d+(?:\.function)?(?:\.parameters\S*)?$"
)
MENDS = Mends()
SchemaChange = Callable[[Json], Json]
# A toolset's schemas after each change, kept for as long as the toolset is cached.
_changed: WeakKeyDictionary[Toolset, dict[SchemaChange, Schemas]] = WeakKeyDictionary()


def _drops_references(context: TurnContext) -> bool:
    return context.server.references == "dropped" and context.allowed.has_references


@MENDS.rule("inline-refs", "inlined a schema's references", is_due=_drops_references)
def inline_refs(context: TurnContext, _: str) -> Schemas:
    """Always for Ollama, which drops `$ref` before the model sees it. It stops at recursion, and
    at 2,000 subschemas."""
    return _offering(context, inlined)


@MENDS.rule(
    "plainer-schema", "offered a plainer schema", _SCHEMA_ERROR, remembered_for="these tools"
)
def plainer_schema(context: TurnContext, _: str) -> Schemas:
    """For an error about a schema or a grammar. What is unsound goes, and so do patterns, dangling
    references, empty enums and lengths over 100."""
    return _offering(context, plainer)


@MENDS.rule(
    "bare-schema", "offered only a schema's shape", _SCHEMA_ERROR, remembered_for="these tools"
)
def bare_schema(context: TurnContext, _: str) -> Schemas:
    """If the plainer one fails too. Types, properties, items, choices and descriptions stay."""
    return _offering(context, barest)


def _offering(context: TurnContext, change: SchemaChange) -> Schemas:
    known = _changed.setdefault(context.allowed.toolset, {})
    if change not in known:
        tools = [tool for tool in context.allowed.tools.values() if tool.kind == "function"]
        pairs = ((tool, tool.definition.get("parameters")) for tool in tools)
        known[change] = Schemas(
            {t.full_name: new for t, old in pairs if (new := change(old)) != old}
        )
    return known[change]


def unsound_places(schema: Json) -> list[tuple[Path, str]]:
    """Where a schema breaks JSON Schema's own rules, and how."""
    # Imported here: few turns need it, and it would add a fifth to the time to start.
    from jsonschema import Draft7Validator, Draft202012Validator
    from referencing import Registry

    is_older = isinstance(schema, dict) and "draft-0" in str(schema.get("$schema"))
    draft = Draft7Validator if is_older else Draft202012Validator
    try:
        errors = draft(draft.META_SCHEMA, registry=Registry()).iter_errors(schema)
        return list({tuple(error.absolute_path): error.message for error in errors}.items())
    except RecursionError:
        return [((), "it is nested too deeply")]


def plainer(schema: Json) -> Node:
    """The schema without its unsound parts, and without keywords on which grammar builders fail."""
    root: Node = schema if isinstance(schema, dict) else {}
    root = {key: value for key, value in root.items() if key != "$schema"}
    unsound = {path for path, _ in unsound_places(root)}
    unsound |= {path[:-1] for path in unsound if path and isinstance(path[-1], int)}

    def plain(node: Node, path: Path) -> Node:
        kept = {
            key: value
            for key, value in node.items()
            if (*path, key) not in unsound and not _is_hard(key, value, root)
        }
        if "type" not in kept and str(node.get("type")) in _TYPES:
            kept["type"] = _TYPES[node["type"]]
        return kept

    return _as_root(_rebuilt(root, plain))


def barest(schema: Json) -> Node:
    """The schema with only its shape, its choices and its descriptions."""

    def bare(node: Node, _: Path) -> Node:
        return {key: value for key, value in node.items() if key in _BARE}

    return _as_root(_rebuilt(inlined(plainer(schema)), bare))


def inlined(schema: Json) -> Json:
    """With each local `$ref` replaced by its target, short of recursion and within a size bound."""
    if not isinstance(schema, dict):
        return schema
    budget = _MAX_INLINED_NODES

    def inline(node: Json, open_refs: tuple[str, ...]) -> Json:
        nonlocal budget
        budget -= 1
        if not isinstance(node, dict) or len(open_refs) > _MAX_DEPTH:
            return node
        node = _unwrapped(node)
        ref = node.get("$ref")
        target = _target(schema, ref)
        if isinstance(target, dict) and ref not in open_refs and budget > 0:
            beside = {key: value for key, value in node.items() if key != "$ref"}
            return inline(_without_definitions(target) | beside, (*open_refs, str(ref)))
        return _mapped(node, lambda sub, _: inline(sub, (*open_refs, "")))

    result = inline(_without_definitions(schema), ("#",))
    is_complete = not any("$ref" in node for node in _nodes(result))
    return result if is_complete else schema | result


def _is_hard(key: str, value: Json, root: Node) -> bool:
    if key in _COUNTS:
        return isinstance(value, int | float) and value > _MAX_COUNT
    if key == "$ref":
        return _target(root, value) is None
    return key == "pattern" or (key == "enum" and value == [])


def _as_root(node: Node) -> Node:
    return node | {"type": "object", "properties": node.get("properties", {})}


def _rebuilt(node: Json, change: Callable[[Node, Path], Node], path: Path = ()) -> Node:
    """`change` applied to every subschema. One that is no object becomes the empty one."""
    if not isinstance(node, dict) or len(path) > 2 * _MAX_DEPTH:
        return {}
    return _mapped(change(node, path), lambda sub, step: _rebuilt(sub, change, (*path, *step)))


def _mapped(node: Node, change: Callable[[Json, Path], Json]) -> Node:
    """`node` with each of its own subschemas changed."""
    copy = dict(node)
    for key, value in node.items():
        if key in _MAPS and isinstance(value, dict):
            copy[key] = {name: change(sub, (key, name)) for name, sub in value.items()}
        elif key in _LISTS and isinstance(value, list):
            copy[key] = [change(sub, (key, index)) for index, sub in enumerate(value)]
        elif (key in _SINGLES and not isinstance(value, list)) or (
            key in _LIMITS and isinstance(value, dict)
        ):
            copy[key] = change(value, (key,))
    return copy


def _nodes(node: Json) -> Iterator[Node]:
    stack = [node]
    while stack:
        if isinstance(value := stack.pop(), dict):
            yield value
            _mapped(value, lambda sub, _: stack.append(sub))


def _unwrapped(node: Node) -> Node:
    """Older Pydantic writes `allOf: [{$ref}]`, to put a description beside a reference."""
    match node.get("allOf"):
        case [{"$ref": ref}]:
            return {key: value for key, value in node.items() if key != "allOf"} | {"$ref": ref}
    return node


def _without_definitions(node: Node) -> Node:
    return {key: value for key, value in node.items() if key not in ("$defs", "definitions")}


def _target(root: Node, ref: Json) -> Json:
    is_local = isinstance(ref, str) and (ref == "#" or ref.startswith("#/"))
    return follow_pointer(root, ref) if is_local else None
