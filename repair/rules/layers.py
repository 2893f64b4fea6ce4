"""Step 1: layers around the arguments, which the model or a server added.

Each rule returns what one layer holds, or NO.
"""

from collections.abc import Callable
from dataclasses import dataclass

from repair import names
from repair.coaching import quoted
from repair.dialects.envelopes import ARGUMENT_KEYS, NAME_KEYS
from repair.draft import Draft
from repair.outcome import Refusal
from repair.refusals import AMBIGUOUS, SYNTAX
from repair.registry import Example, Family
from repair.site import NO, Object
from repair.values import Json, fold


@dataclass(frozen=True, slots=True)
class Unread:
    """A layer's content that is still text."""

    text: str


LAYERS: Family[Callable[[Json, Draft], Json | Unread]] = Family("parse")


@LAYERS.rule(
    "stringified-arguments",
    "parsed arguments that were sent as a JSON string",
    Example(r't "{\"count\": 1}"', 't {"count":1}'),
)
def stringified_arguments(value: Json, draft: Draft) -> Json | Unread:
    """Arguments must be an object, so a string that holds one was encoded twice."""
    if not isinstance(value, str):
        return NO
    text = value.strip()
    holds_arguments = text in ("", "null") or text.startswith(("{", "[", '"', "```", "<"))
    return Unread(value) if holds_arguments else NO


@LAYERS.rule(
    "parse-sentinel",
    "read the raw text kept beside a parse error",
    Example('t {"__parseError": "x", "__rawJson": "{count: 1}"}', 't {"count":1}'),
)
def parse_sentinel(value: Json, draft: Draft) -> Json | Unread:
    """A client's parser failed, and kept what the model wrote under `__rawJson`."""
    if not isinstance(value, dict):
        return NO
    sentinels = value.keys() & {"__parseError", "__rawJson"}
    if not sentinels or sentinels <= draft.schema.root.declared:
        return NO
    raw = value.get("__rawJson")
    if len(value) > len(sentinels) or not isinstance(raw, str) or not raw.strip():
        raise Refusal(SYNTAX, "the arguments were not valid JSON")
    return Unread(raw)


@LAYERS.rule(
    "wrapper",
    "removed a needless wrapper",
    Example('t {"arguments": {"count": 1}}', 't {"count":1}'),
)
def wrapper(value: Json, draft: Draft) -> Json | Unread:
    """The tool has no such property, and nothing stands beside it but the tool's own name."""
    if isinstance(value, list):
        return value[0] if len(value) == 1 and isinstance(value[0], dict) else NO
    if not isinstance(value, dict) or (key := _wrapper_key(value, draft)) is None:
        return NO
    inner, root = value[key], draft.schema.root
    if not (isinstance(inner, dict) or (isinstance(inner, str) and inner.lstrip()[:1] == "{")):
        return NO
    takes_any_key = not root.declared and inner not in ({}, "{}")
    if (takes_any_key or root.member(key)) and root.accepts(value):
        return NO
    others = {k: name for k, name in _named(value).items() if not _is_this_tool(name, draft)}
    if not others.keys() <= root.declared:
        other = quoted(next(iter(others.values())))
        raise Refusal(AMBIGUOUS, f"the arguments hold a call to another tool, {other}")
    return NO if others else inner


def _wrapper_key(value: Object, draft: Draft) -> str | None:
    """The one key that is no part of a call's envelope, if it may hold the arguments."""
    root, named = draft.schema.root, _named(value)
    rest = [k for k, item in value.items() if k not in named and (k, item) != ("type", "function")]
    if named and "id" in rest and "id" not in root.declared:  # the whole call, id and all
        rest.remove("id")
    if len(rest) != 1 or rest[0] in root.declared or fold(rest[0]) in root.folded:
        return None
    key = rest[0]
    return key if key in (*ARGUMENT_KEYS, "function") or _is_this_tool(key, draft) else None


def _named(value: Object) -> dict[str, str]:
    return {key: value[key] for key in NAME_KEYS if isinstance(value.get(key), str)}


def _is_this_tool(name: str, draft: Draft) -> bool:
    return names.resolve(name, draft.tools) == draft.name
