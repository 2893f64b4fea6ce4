"""The mends to a history. None loses anything that the user or a tool said."""

import functools
import hashlib
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from msgspec.structs import replace

from proxy.model import Json
from proxy.model.calls import ToolCall
from proxy.model.edits import HistoryChange, Reshape
from proxy.model.history import CallTurn, HistoryFormat, Part, Result, Said
from proxy.turn.context import TurnContext
from proxy.turn.request.mends import Making, Mends
from repair import Toolset, Unrepairable

_SYSTEM_ROLES = ("system", "developer")
_OPENING = "Begin."
_IMAGE_FOLLOWS = "(the image follows)"
_NO_RESULT = "(no result)"
_ANY_OBJECT = Toolset([{"name": "any"}])
# They are made in this order, from coarse to fine, so that none undoes an earlier one.
MENDS = Mends()


def _reshaping(change: HistoryChange) -> Making:
    """For a mend that needs only the history."""
    return functools.wraps(change)(lambda context, error: Reshape(change))


@MENDS.rule(
    "history-arguments",
    "mended an earlier call's arguments in the request",
    is_due=lambda context: context.request.has_broken_calls,
)
def history_arguments(context: TurnContext, _: str) -> Reshape:
    """Servers reject a whole conversation for one call whose arguments are no object. They become
    the repaired call's, or else the text's one reading, or else `{}`."""

    def as_an_object(name: str, text: str) -> str:
        for toolset, tool in ((context.allowed.toolset, name), (_ANY_OBJECT, "any")):
            outcome = toolset.repair(tool, text, posture=context.profile.posture)
            if not isinstance(outcome, Unrepairable) and len(outcome.calls) == 1:
                return outcome.calls[0].arguments
        return "{}"

    def mended(call: ToolCall, history: HistoryFormat) -> ToolCall:
        source = history.mended_call(call.source, functools.partial(as_an_object, call.full_name))
        return replace(call, source=source)

    def change(parts: list[Part], history: HistoryFormat) -> list[Part]:
        return [
            replace(part, calls=tuple(mended(call, history) for call in part.calls))
            if isinstance(part, CallTurn)
            else part
            for part in parts
        ]

    return Reshape(change)


def _drops_developer_messages(context: TurnContext) -> bool:
    return context.server.developer_role == "dropped" and b'"developer"' in context.body


@MENDS.rule(
    "developer-as-system",
    "made developer messages system messages",
    is_due=_drops_developer_messages,
)
@_reshaping
def developer_as_system(parts: list[Part], history: HistoryFormat) -> list[Part]:
    """Always for Ollama, where many templates skip that role without an error."""
    return [
        replace(part, role="system")
        if isinstance(part, Said) and part.role == "developer"
        else part
        for part in parts
    ]


@MENDS.rule(
    "one-call-a-turn",
    "gave each earlier call a turn of its own",
    r"only supports single tool.calls",
)
@_reshaping
def one_call_a_turn(parts: list[Part], history: HistoryFormat) -> list[Part]:
    """For Llama's “only supports single tool-calls”."""
    return [turn for part in parts for turn in _turns(part)]


@MENDS.rule(
    "calls-alone",
    "moved text beside earlier calls into their result",
    r"either content or tool_calls",
)
@_reshaping
def calls_alone(parts: list[Part], history: HistoryFormat) -> list[Part]:
    """For Mistral's “either content or tool_calls”."""
    return [_text_moved(part, history) if isinstance(part, CallTurn) else part for part in parts]


@MENDS.rule(
    "system-first",
    "put the system messages first",
    r"system message must be (?:at the beginning|the first)|unexpected message role"
    r"|unexpected role 'system'",
)
@_reshaping
def system_first(parts: list[Part], history: HistoryFormat) -> list[Part]:
    """For “System message must be at the beginning”. Those at the start become one, and a later
    one becomes a user's message in its place."""
    return _with_one_system_message(parts, history)


@MENDS.rule(
    "alternate-roles",
    "made the roles alternate",
    r"roles must alternate|unexpected role '(?:user|assistant)' after role",
)
@_reshaping
def alternate_roles(parts: list[Part], history: HistoryFormat) -> list[Part]:
    """For “roles must alternate”. Neighbours of one role are merged, and a user's message after a
    tool result joins that result."""
    merged: list[Part] = []
    for part in _with_one_system_message(parts, history):
        if not any(_role(each) != "system" for each in merged[:2]) and _role(part) == "assistant":
            merged.append(Said("user", _OPENING))
        both = _merged(merged[-1], part, history) if merged else None
        merged[-1:] = [both] if both else [*merged[-1:], part]
    return merged


@MENDS.rule(
    "null-content", "wrote an empty string for null content", r"invalid message content type: <nil>"
)
@_reshaping
def null_content(parts: list[Part], history: HistoryFormat) -> list[Part]:
    """For Ollama's “invalid message content type”."""
    return [_without_null(part) for part in parts]


@MENDS.rule("user-turn", "added a user's turn", r"no user query found")
@_reshaping
def user_turn(parts: list[Part], history: HistoryFormat) -> list[Part]:
    """For “no user query found”. It says “Begin.”, and follows the system prompt."""
    if any(_role(part) == "user" for part in parts):
        return parts
    leading = list(takewhile(is_system, parts))
    return [*leading, Said("user", _OPENING), *parts[len(leading) :]]


@MENDS.rule(
    "one-last-turn",
    "dropped or merged the model's turns at the end",
    r"2 or more assistant messages at the end|prefill is incompatible with",
)
@_reshaping
def one_last_turn(parts: list[Part], history: HistoryFormat) -> list[Part]:
    """For llama.cpp's errors about them. An empty one goes and several become one. One with text
    is a prefill, and its error is relayed."""
    last = list(takewhile(lambda p: isinstance(p, Said) and p.role == "assistant", parts[::-1]))
    said = [each for each in last[::-1] if isinstance(each, Said) and text_if_it_is(each.content)]
    earlier = parts[: len(parts) - len(last)]
    if len(said) < 2:
        return [*earlier, *said]
    content = history.content("assistant", *(each.content for each in said))
    return [*earlier, replace(said[0], content=content, source=source_of(*said))]


@MENDS.rule("short-ids", "hashed the ids of earlier calls", r"alphanumeric strings with length 9")
@_reshaping
def short_ids(parts: list[Part], history: HistoryFormat) -> list[Part]:
    """For Mistral's “alphanumeric strings with length 9”.

    An id gives the same hash in each turn.
    """
    return [_with_short_ids(p, history) if isinstance(p, CallTurn) else p for p in parts]


@MENDS.rule(
    "images-apart",
    "moved images from results to a user's turn after them",
    r"output of tool call should be 'input text'(?! or)",
)
@_reshaping
def images_apart(parts: list[Part], history: HistoryFormat) -> list[Part]:
    """For a server that takes only text in a result. After several results, a label says whose
    each image is."""
    return [each for part in parts for each in _images_after(part, history)]


def _with_one_system_message(parts: list[Part], history: HistoryFormat) -> list[Part]:
    """A later system message keeps its place, since moving it would undo the prefix cache."""
    leading = [part for part in takewhile(is_system, parts) if isinstance(part, Said)]
    rest = [_as_user(part) if is_system(part) else part for part in parts[len(leading) :]]
    if not leading:
        return rest
    contents = [text_if_it_is(said.content) for said in leading]
    content = history.content("system", *contents) if len(leading) > 1 else leading[0].content
    return [replace(leading[0], role="system", content=content, source=source_of(*leading)), *rest]


def _role(part: Part) -> str:
    return (
        part.role if isinstance(part, Said) else "assistant" if isinstance(part, CallTurn) else ""
    )


def is_system(part: Part) -> bool:
    return _role(part) in _SYSTEM_ROLES


def _as_user(part: Part) -> Part:
    return replace(part, role="user") if isinstance(part, Said) else part


def text_if_it_is(content: Json) -> Json:
    """Parts that are all text, as one string: some templates and fields take nothing else."""
    if isinstance(content, list) and all("text" in part for part in content):
        return "\n\n".join(part["text"] for part in content)
    return content


def _merged(last: Part, part: Part, history: HistoryFormat) -> Part | None:
    if isinstance(last, Said) and isinstance(part, Said) and last.role == part.role:
        content = history.content(last.role, last.content, part.content)
        return replace(last, content=content, source=source_of(last, part))
    if isinstance(last, Said) and isinstance(part, CallTurn) and last.role == "assistant":
        content = history.content("assistant", last.content, part.said.content)
        said = replace(part.said, content=content, source=source_of(part.said, last))
        return replace(part, said=said)
    if (
        isinstance(last, CallTurn)
        and last.results
        and isinstance(part, Said)
        and part.role == "user"
    ):
        *earlier, result = last.results
        content = history.content("tool", result.content, text_if_it_is(part.content))
        result = replace(result, content=content, source=source_of(result, part))
        return replace(last, results=(*earlier, result))
    return None


def source_of(first: Said | Result, *others: Said | Result) -> Json:
    """The wire entry for one part that replaces several.

    It gets the images of them all, since Ollama keeps those beside an entry's content.
    """
    images = [
        image for each in (first, *others) for image in (each.source or {}).get("images") or ()
    ]
    return {**(first.source or {}), "images": images} if images else first.source


def _without_null(part: Part) -> Part:
    if isinstance(part, Said):
        return replace(part, content=part.content or "")
    if not isinstance(part, CallTurn):
        return part
    results = tuple(replace(result, content=result.content or "") for result in part.results)
    return replace(part, said=replace(part.said, content=part.said.content or ""), results=results)


def _text_moved(turn: CallTurn, history: HistoryFormat) -> CallTurn:
    text = text_if_it_is(turn.said.content)
    if not (text and isinstance(text, str) and turn.results):
        return turn
    first, *others = turn.results
    first = replace(first, content=history.content("tool", text, first.content))
    return CallTurn(replace(turn.said, content=""), turn.calls, (first, *others))


def _with_short_ids(turn: CallTurn, history: HistoryFormat) -> CallTurn:
    def renamed(source: Json, key: str) -> Json:
        old = str(source.get(key))
        if re.fullmatch(r"[A-Za-z0-9]{9}", old):
            return source
        return source | {key: hashlib.sha256(old.encode("utf-8", "replace")).hexdigest()[:9]}

    calls = (replace(c, source=renamed(c.source, history.call_id_key)) for c in turn.calls)
    results = (replace(r, source=renamed(r.source, history.result_id_key)) for r in turn.results)
    return CallTurn(turn.said, tuple(calls), tuple(results))


def _images_after(part: Part, history: HistoryFormat) -> list[Part]:
    if not isinstance(part, CallTurn):
        return [part]
    results, images = [], list[Json]()
    for result in part.results:
        parts = result.content if isinstance(result.content, list) else []
        own = [each for each in parts if "image" in each["type"]]
        rest = text_if_it_is([each for each in parts if "image" not in each["type"]])
        results.append(replace(result, content=rest or _IMAGE_FOLLOWS) if own else result)
        label = f"From the result of the call {result.call_id}:" if len(part.results) > 1 else ""
        images += history.content("user", label, own) if own else []
    return [replace(part, results=tuple(results)), Said("user", images)] if images else [part]


def _turns(part: Part) -> Iterator[Part]:
    if not isinstance(part, CallTurn) or len(part.calls) != len(part.results):
        yield part
        return
    for number, (call, result) in enumerate(zip(part.calls, in_order(part), strict=True)):
        yield CallTurn(Said("assistant", "") if number else part.said, (call,), (result,))


def in_order(turn: CallTurn) -> Sequence[Result]:
    """The results in the order of their calls. If the ids do not pair them, as they came."""
    by_id = {str(result.call_id): result for result in turn.results}
    ids = {call.id for call in turn.calls}
    are_distinct = len(ids) == len(turn.calls) and len(by_id) == len(turn.results)
    if not (by_id and are_distinct and by_id.keys() <= ids):
        return turn.results
    return [by_id.get(call.id) or Result(call.id, _NO_RESULT, None) for call in turn.calls]
