"""Mending a request that a server has rejected. A mend is one row: its rule, error and edit."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal
from weakref import WeakKeyDictionary

from proxy.model import Json, rules
from proxy.model.edits import EFFORTS, Edit, Efforts, Reshape, Schemas
from proxy.model.errors import BackendError
from proxy.turn.context import TurnContext
from proxy.turn.known.servers import OLLAMA
from proxy.turn.request import schemas
from proxy.turn.request.prompted import tools_as_text
from repair import Toolset
from repair.internal import Rule

_LONGEST_PHRASE = 8  # in words. A pattern that matches more has a gap, and its end tells most
SchemaChange = Callable[[Json], Json]
# A toolset's schemas after a change, for as long as the toolset is cached.
_changed: WeakKeyDictionary[Toolset, dict[SchemaChange, Schemas]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Mend:
    """`error` is a pattern for the errors that call for it.

    One `about` the schemas says nothing of other tools, so it is remembered only for the same ones.
    """

    rule: Rule
    error: str
    edit: Callable[[TurnContext], Edit]
    about: Literal["the template", "the schemas"] = "the template"


def _schemas(change: SchemaChange) -> Callable[[TurnContext], Schemas]:
    def edit(context: TurnContext) -> Schemas:
        known = _changed.setdefault(context.allowed.toolset, {})
        if change not in known:
            tools = [tool for tool in context.allowed.tools.values() if tool.kind == "function"]
            pairs = ((tool, tool.definition.get("parameters")) for tool in tools)
            changed = {t.full_name: new for t, old in pairs if (new := change(old)) != old}
            known[change] = Schemas(changed)
        return known[change]

    return edit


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
# Ollama needs no error to call for this one: it drops a `$ref` without a word.
INLINE_REFS = Mend(rules.INLINE_REFS, "", _schemas(schemas.inlined))
# In the order in which they are tried and made: schemas, and then the history from coarse to fine.
MENDS = (
    INLINE_REFS,
    Mend(rules.PLAINER_SCHEMA, _SCHEMA_ERROR, _schemas(schemas.plainer), "the schemas"),
    Mend(rules.BARE_SCHEMA, _SCHEMA_ERROR, _schemas(schemas.barest), "the schemas"),
    Mend(rules.PROMPTED_TOOLS, r"does not support tools", tools_as_text),
    Mend(
        rules.ONE_CALL_A_TURN,
        r"only supports single tool.calls",
        lambda _: Reshape("one call a turn"),
    ),
    Mend(rules.CALLS_ALONE, r"either content or tool_calls", lambda _: Reshape("calls alone")),
    Mend(
        rules.SYSTEM_FIRST,
        r"system message must be (?:at the beginning|the first)|unexpected message role"
        r"|unexpected role 'system'",
        lambda _: Reshape("system first"),
    ),
    Mend(
        rules.ALTERNATE_ROLES,
        r"roles must alternate|unexpected role '(?:user|assistant)' after role",
        lambda _: Reshape("alternating"),
    ),
    Mend(rules.NULL_CONTENT, r"invalid message content type: <nil>", lambda _: Reshape("no null")),
    Mend(rules.USER_TURN, r"no user query found", lambda _: Reshape("a user turn")),
    Mend(
        rules.ONE_LAST_TURN,
        r"2 or more assistant messages at the end|prefill is incompatible with",
        lambda _: Reshape("one last turn"),
    ),
    Mend(rules.SHORT_IDS, r"alphanumeric strings with length 9", lambda _: Reshape("short ids")),
    Mend(
        rules.IMAGES_APART,
        r"output of tool call should be 'input text'(?! or)",
        lambda _: Reshape("images apart"),
    ),
)
_USUAL_EFFORTS = ["low", "medium", "high"]  # for an error that lists none, as gpt-oss's on vLLM
# "Unexpected reasoning effort high. Supported types are xhigh (default), medium, and low."
_EFFORT_ERROR = re.compile(
    r"does not support (?:thinking|(?P<one>reasoning_effort=))"
    r"|reasoning.(?:effort|value)[^\n]{0,80}?"
    r"(?:supported \w+ are|should be|must be)(?P<taken>[^.:\n]{1,120})",
    re.IGNORECASE,
)


def may_mend(context: TurnContext, mend: Mend) -> bool:
    profile = context.profile
    if mend.rule is rules.PROMPTED_TOOLS and not profile.rescue:  # nothing would read the calls
        return False
    return profile.mend_requests and not profile.observe and context.allows(mend.rule)


def mends_for(context: TurnContext, error: BackendError) -> Iterator[Mend]:
    for mend in MENDS:
        matches = re.finditer(mend.error, error.text, re.IGNORECASE) if mend.error else ()
        is_named = any(not _is_quoted(words[0], context.body) for words in matches)
        if is_named and may_mend(context, mend):
            yield mend
    found = _EFFORT_ERROR.search(error.text)
    if found and not _is_quoted(found[0], context.body):
        taken = _USUAL_EFFORTS if found["one"] else re.findall(r"\w+", found["taken"] or "")
        levels = frozenset(EFFORTS).intersection(taken)
        # Ollama hands a template `high` for `xhigh`, so the two fail together.
        is_merged = context.server is OLLAMA and "high" not in levels
        mend = _effort_mend(levels - {"xhigh"} if is_merged else levels)
        if (levels or not found["taken"]) and may_mend(context, mend):
            yield mend


@cache
def _effort_mend(levels: frozenset[str]) -> Mend:
    return Mend(rules.NEAREST_EFFORT, "", lambda _: Efforts(levels))


def _is_quoted(phrase: str, request: bytes) -> bool:
    """Whether an error may only repeat the request, as a validator's does. Escapes do not count."""
    words = re.findall(rb"[a-zA-Z]+", phrase.encode("utf-8", "replace"))
    words = words if len(words) <= _LONGEST_PHRASE else words[-_LONGEST_PHRASE // 2 :]
    between = rb"(?:\\u[0-9a-f]{4}|\\[nrt]|[^a-z])++"
    return re.search(between.join(words), request, re.IGNORECASE) is not None
