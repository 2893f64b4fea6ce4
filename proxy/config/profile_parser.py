"""Reading profiles.yaml. It works on YAML's nodes, which keep their lines and their text, so that
a model named 3.10 or a tool named `on` stays what was typed."""

import os
import re
from collections.abc import Callable, Collection
from dataclasses import fields
from typing import Any, Literal, get_args

import yaml
from rapidfuzz import fuzz, process
from yarl import URL

from proxy.config.environment import upstream_url
from proxy.model import rules  # noqa: F401  (it declares rules that `disable` takes)
from proxy.model.profile import OnFailure, PeekSetting, Profile, Profiles, ProtocolSetting
from proxy.turn.known.clients import BY_NAME as CLIENTS
from proxy.turn.known.servers import BY_NAME as SERVERS
from proxy.turn.request import outbound  # noqa: F401  (and so does this)
from repair import Posture, ToolRepair
from repair.internal import RULES, FieldRepair, UnknownKeys

FORMAT_VERSION = 1
Use = Literal["with backends", "offline"]
_Readers = dict[str, Callable[[yaml.Node], object]]
_MERGED_KEYS = ("aliases", "tool_repairs")
_MAX_RETRIES = 10
_BOOLEANS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(
    ("false", "no", "off"), False
)
_FIELD = re.compile(r"[^.\[\]]+(?:\[\])*(?:\.[^.\[\]]+(?:\[\])*)*")
_POSTURE_KEYS = [field.name for field in fields(Posture)]


class ProfileError(Exception):
    """A mistake in the file. The message says where it is and what to do."""


class _Mistake(Exception):
    def __init__(self, node: yaml.Node, message: str) -> None:
        self.line, self.message = node.start_mark.line + 1, message


def parse(
    data: bytes, filename: str, upstream: URL | None = None, use: Use = "with backends"
) -> Profiles:
    """`upstream` takes the place of the backend in `defaults`. Offline, no key is read."""
    readers = _KEYS if use == "with backends" else _KEYS | {"api_key_env": lambda node: None}
    try:
        return _profiles(yaml.compose(data, yaml.SafeLoader), upstream, readers)
    except _Mistake as mistake:
        line, message = mistake.line, mistake.message
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        message = f"this is not valid YAML: {error.problem}. {_yaml_advice(str(error))}"
    except yaml.reader.ReaderError as error:
        line, message = _unreadable(data, error)
    except (ValueError, OverflowError):
        escape = re.search(rb"\\U(?!000|0010)", data)
        line = data.count(b"\n", 0, escape.start() if escape else 0) + 1
        message = "a \\U escape is beyond Unicode; use single quotes to keep a backslash"
    except RecursionError:
        line, message = 1, "an anchor refers to itself, or the nesting is too deep"
    raise ProfileError(f"{filename}:{line}: {message}")


def is_of_another_program(data: bytes) -> bool:
    """Whether a file that `parse` rejects lacks our sections, or any key like ours below them."""
    text = data.replace(b"\0", b"").decode("ascii", "ignore")
    keys = set(re.findall(r"(\w+)\s*:", text))
    is_ours = (process.extractOne(key, keys, scorer=fuzz.ratio, score_cutoff=75) for key in _KEYS)
    return keys.isdisjoint(("defaults", "profiles")) or not any(is_ours)


def _unreadable(data: bytes, error: yaml.reader.ReaderError) -> tuple[int, str]:
    if error.encoding != "unicode":
        return data.count(b"\n", 0, error.position) + 1, "save this file as UTF-8"
    line = data.count(b"\n", 0, data.find(chr(error.character).encode())) + 1
    return line, f"character U+{error.character:04X} is not allowed; remove it, or save as UTF-8"


def _yaml_advice(error: str) -> str:
    if "'\\t'" in error:
        return "Indent with spaces, not tabs."
    if "alias" in error:
        return 'Put quotes around a name that starts with *, as in "*coder".'
    return "Check the indentation, quotes and brackets here and on the line before."


def _profiles(root: yaml.Node | None, upstream: URL | None, readers: _Readers) -> Profiles:
    top, sections = _top(root) if root else ({}, [])
    if "version" in top and _text(top["version"]) != str(FORMAT_VERSION):
        raise _Mistake(top["version"], f"this toolmend reads version {FORMAT_VERSION}; upgrade it")
    defaults = _settings(top["defaults"], readers) if "defaults" in top else {}
    by_pattern: dict[str, Profile] = {}
    for pattern, own in _entries(sections, readers).items():
        merged = _overlaid(defaults, own)
        if "upstream" in own:  # one backend's key must not go to another
            merged["api_key_env"] = own.get("api_key_env")
        by_pattern[pattern] = _profile(merged if "upstream" in own else _moved(merged, upstream))
    return Profiles(_profile(_moved(defaults, upstream)), by_pattern)


def _top(root: yaml.Node) -> tuple[dict[str, yaml.Node], list[yaml.Node]]:
    """The top level, and its `profiles` sections. Advice that is pasted at the end adds one."""
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    later = [pair for pair in pairs if pair[0].value == "profiles"][1:]
    if later:
        root = yaml.MappingNode(root.tag, [pair for pair in pairs if pair not in later])
    top = _mapping(root, ("version", "defaults", "profiles"))
    return top, [top["profiles"], *(node for _, node in later)] if "profiles" in top else []


def _entries(sections: list[yaml.Node], readers: _Readers) -> dict[str, dict[str, Any]]:
    """A later section adds to an entry of an earlier one."""
    entries: dict[str, dict[str, Any]] = {}
    spellings: dict[str, str] = {}
    for section in sections:
        seen: set[str] = set()
        for pattern, node in _mapping(section).items():
            if pattern.lower() in seen:
                raise _Mistake(node, f"{pattern!r} is given twice (case does not count); keep one")
            seen.add(pattern.lower())
            name = spellings.setdefault(pattern.lower(), pattern)
            entries[name] = _overlaid(entries.get(name, {}), _settings(node, readers))
    return entries


def _overlaid(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    return base | own | {key: base.get(key, {}) | own.get(key, {}) for key in _MERGED_KEYS}


def _moved(settings: dict[str, Any], upstream: URL | None) -> dict[str, Any]:
    """A key that the file gives for a backend that it names does not follow to another."""
    if upstream is None or settings.get("upstream") == upstream:
        return settings
    key = None if "upstream" in settings else settings.get("api_key_env")
    return settings | {"upstream": upstream, "api_key_env": key}


def _settings(node: yaml.Node, readers: _Readers) -> dict[str, Any]:
    settings = {}
    for key, value in _mapping(node, _KEYS).items():
        try:
            settings[key] = readers[key](value)
        except _Mistake as mistake:
            mistake.message = f"{key}: {mistake.message}"
            raise
    return settings


def _profile(settings: dict[str, Any]) -> Profile:
    rest = dict(settings)
    posture = Posture(**{key: rest.pop(key) for key in _POSTURE_KEYS if key in rest})
    return Profile(posture=posture, api_key=rest.pop("api_key_env", None), **rest)


def _is_empty(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _mapping(node: yaml.Node, allowed: Collection[str] | None = None) -> dict[str, yaml.Node]:
    if _is_empty(node):
        return {}
    if not isinstance(node, yaml.MappingNode):
        raise _Mistake(node, "expected `key: value` lines here, with a space after each colon")
    inherited: dict[str, yaml.Node] = {}
    own: dict[str, yaml.Node] = {}
    for key_node, value in node.value:
        if key_node.tag == "tag:yaml.org,2002:merge":
            for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                inherited = _mapping(base, allowed) | inherited
            continue
        key = _text(key_node) if allowed is None else _one_of(key_node, allowed, "key")
        if key in own:
            raise _Mistake(key_node, f"{key!r} is given twice; keep one")
        own[key] = value
    return inherited | own


def _text(node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode) or not node.value.strip():
        raise _Mistake(node, "expected a single value here")
    text: str = node.value.strip()
    if text[0] in "“”‘’":
        raise _Mistake(node, f"{text} has curly quotes; use straight ones")
    return text


def _list(node: yaml.Node) -> list[yaml.Node]:
    if not isinstance(node, yaml.SequenceNode):
        raise _Mistake(node, "expected a list, such as [a, b] or []")
    return list(node.value)


def _one_of(node: yaml.Node, choices: Collection[str], what: str = "value") -> str:
    text = _text(node)
    if text in choices:
        return text
    nearest = process.extractOne(text.lower(), list(choices), scorer=fuzz.ratio, score_cutoff=60)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"use one of {', '.join(choices)}"
    raise _Mistake(node, f"unknown {what} {text!r}; {advice}")


def _boolean(node: yaml.Node) -> bool:
    if _text(node).lower() not in _BOOLEANS:
        raise _Mistake(node, f"expected true or false, not {node.value!r}")
    return _BOOLEANS[_text(node).lower()]


def _retries(node: yaml.Node) -> int:
    if _text(node) not in map(str, range(_MAX_RETRIES + 1)):
        raise _Mistake(
            node, f"expected a whole number from 0 to {_MAX_RETRIES}, not {node.value!r}"
        )
    return int(node.value)


def _peek(node: yaml.Node) -> str:
    switch = _BOOLEANS.get(_text(node).lower())
    return (
        _one_of(node, get_args(PeekSetting)) if switch is None else "always" if switch else "never"
    )


def _disabled(node: yaml.Node) -> frozenset[str]:
    ids = [rule.id for rule in RULES.values() if rule.kind == "repair"]
    return frozenset(_one_of(each, ids, "rule id") for each in _list(node))


def _upstream(node: yaml.Node) -> object:
    try:
        return upstream_url(_text(node))
    except ValueError as error:
        raise _Mistake(node, str(error)) from None


def _api_key(node: yaml.Node) -> str:
    name = _text(node)
    key = os.environ.get(name, "").strip()
    if not key or not key.isprintable():
        # What stands here may be the key itself, pasted by mistake.
        which = name if re.fullmatch(r"[A-Z_][A-Z0-9_]*", name) else "that it names"
        raise _Mistake(node, f"the variable {which} is not set; export it with the backend's key")
    return key


def _tool_repair(node: yaml.Node) -> ToolRepair:
    entry = _mapping(node, ("fields", "repair"))
    if len(entry) < 2:
        raise _Mistake(node, "expected both keys, as in {fields: [brief], repair: unescape}")
    paths = _list(entry["fields"])
    for path in paths:
        if not _FIELD.fullmatch(_text(path)):
            raise _Mistake(path, 'expected a field such as brief or "steps[].brief"')
    repair: Any = _one_of(entry["repair"], get_args(FieldRepair))
    return ToolRepair(tuple(map(_text, paths)), repair)


_KEYS: _Readers = {
    "repair": _boolean,
    "retries": _retries,
    "on_failure": lambda node: _one_of(node, get_args(OnFailure)),
    "client": lambda node: _one_of(node, ("auto", *CLIENTS)),
    "server": lambda node: _one_of(node, ("auto", *SERVERS)),
    "protocol": lambda node: _one_of(node, get_args(ProtocolSetting)),
    "unknown_keys": lambda node: _one_of(node, get_args(UnknownKeys)),
    "rescue": _boolean,
    "peek": _peek,
    "mend_requests": _boolean,
    "constrain": _boolean,
    "observe": _boolean,
    "disable": _disabled,
    "upstream": _upstream,
    "model": _text,
    "api_key_env": _api_key,
    "tools": lambda node: frozenset(map(_text, _list(node))),
    "aliases": lambda node: {key: _text(value) for key, value in _mapping(node).items()},
    "tool_repairs": lambda node: {key: _tool_repair(v) for key, v in _mapping(node).items()},
}
