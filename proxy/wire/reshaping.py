"""The mends to a history. None loses anything that the user or a tool said."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile

from msgspec.structs import replace

from proxy.model import Json
from proxy.model.edits import Shape, ToolsAsText
from proxy.model.history import CallTurn, HistoryFormat, Part, Result, Said

_SYSTEM_ROLES = ("system", "developer")
_OPENING = "Begin."
_IMAGE_FOLLOWS = "(the image follows)"
_NO_RESULT = "(no result)"


def system_first(parts: list[Part], history: HistoryFormat) -> list[Part]:
    """Those at the start become one. A later one stays in its place, which a prefix cache needs."""
    leading = [part for part in takewhile(_is_system, parts) if isinstance(part, Said)]
    rest = [_as_user(part) if _is_system(part) else part for part in parts[len(leading) :]]
    if not leading:
        return rest
    contents = [_text_if_it_is(said.content) for said in leading]
    content = history.content("system", *contents) if len(leading) > 1 else leading[0].content
    return [replace(leading[0], role="system", content=content, source=_source_of(*leading)), *rest]


def alternating(parts: list[Part], history: HistoryFormat) -> list[Part]:
    """Templates that insist on this count neither the model's calls nor their results as turns."""
    merged: list[Part] = []
    for part in system_first(parts, history):
        if not any(_role(each) != "system" for each in merged[:2]) and _role(part) == "assistant":
            merged.append(Said("user", _OPENING))
        both = _merged(merged[-1], part, history) if merged else None
        merged[-1:] = [both] if both else [*merged[-1:], part]
    return merged


def no_null(parts: list[Part], history: HistoryFormat) -> list[Part]:
    return [_without_null(part) for part in parts]


def calls_alone(parts: list[Part], history: HistoryFormat) -> list[Part]:
    """Text beside calls moves into the first result. It may be our coaching."""
    return [_text_moved(part, history) if isinstance(part, CallTurn) else part for part in parts]


def one_call_a_turn(parts: list[Part], history: HistoryFormat) -> list[Part]:
    return [turn for part in parts for turn in _turns(part)]


def a_user_turn(parts: list[Part], history: HistoryFormat) -> list[Part]:
    if any(_role(part) == "user" for part in parts):
        return parts
    leading = list(takewhile(_is_system, parts))
    return [*leading, Said("user", _OPENING), *parts[len(leading) :]]


def one_last_turn(parts: list[Part], history: HistoryFormat) -> list[Part]:
    """The model's words at the end are one turn, or none if they are empty."""
    last = list(takewhile(lambda p: isinstance(p, Said) and p.role == "assistant", parts[::-1]))
    said = [each for each in last[::-1] if isinstance(each, Said) and _text_if_it_is(each.content)]
    earlier = parts[: len(parts) - len(last)]
    if len(said) < 2:
        return [*earlier, *said]
    content = history.content("assistant", *(each.content for each in said))
    return [*earlier, replace(said[0], content=content, source=_source_of(*said))]


def short_ids(parts: list[Part], history: HistoryFormat) -> list[Part]:
    return [_with_short_ids(p, history) if isinstance(p, CallTurn) else p for p in parts]


def images_apart(parts: list[Part], history: HistoryFormat) -> list[Part]:
    return [each for part in parts for each in _images_after(part)]


RESHAPES: dict[Shape, Callable[[list[Part], HistoryFormat], list[Part]]] = {
    "system first": system_first,
    "alternating": alternating,
    "no null": no_null,
    "calls alone": calls_alone,
    "one call a turn": one_call_a_turn,
    "a user turn": a_user_turn,
    "one last turn": one_last_turn,
    "short ids": short_ids,
    "images apart": images_apart,
}


def tools_as_text(parts: list[Part], history: HistoryFormat, edit: ToolsAsText) -> list[Part]:
    written = [each for part in parts for each in _as_text(part, history, edit)]
    if not edit.instructions:
        return written
    first = written[0] if written else None
    if not (isinstance(first, Said) and _is_system(first)):
        return [Said("system", edit.instructions), *written]
    content = history.content("system", _text_if_it_is(first.content), edit.instructions)
    return [replace(first, content=content), *written[1:]]


def _role(part: Part) -> str:
    return (
        part.role if isinstance(part, Said) else "assistant" if isinstance(part, CallTurn) else ""
    )


def _is_system(part: Part) -> bool:
    return _role(part) in _SYSTEM_ROLES


def _as_user(part: Part) -> Part:
    return replace(part, role="user") if isinstance(part, Said) else part


def _text_if_it_is(content: Json) -> Json:
    """Parts that are all text, as one string: some templates and fields take nothing else."""
    if isinstance(content, list) and all("text" in part for part in content):
        return "\n\n".join(part["text"] for part in content)
    return content


def _merged(last: Part, part: Part, history: HistoryFormat) -> Part | None:
    if isinstance(last, Said) and isinstance(part, Said) and last.role == part.role:
        content = history.content(last.role, last.content, part.content)
        return replace(last, content=content, source=_source_of(last, part))
    if isinstance(last, Said) and isinstance(part, CallTurn) and last.role == "assistant":
        content = history.content("assistant", last.content, part.said.content)
        said = replace(part.said, content=content, source=_source_of(part.said, last))
        return replace(part, said=said)
    if (
        isinstance(last, CallTurn)
        and last.results
        and isinstance(part, Said)
        and part.role == "user"
    ):
        *earlier, result = last.results
        content = history.content("tool", result.content, _text_if_it_is(part.content))
        result = replace(result, content=content, source=_source_of(result, part))
        return replace(last, results=(*earlier, result))
    return None


def _source_of(first: Said | Result, *others: Said | Result) -> Json:
    """For one entry in place of several. Ollama keeps an entry's images beside its content."""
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
    text = _text_if_it_is(turn.said.content)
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


def _images_after(part: Part) -> list[Part]:
    if not isinstance(part, CallTurn):
        return [part]
    results, images = [], []
    for result in part.results:
        parts = result.content if isinstance(result.content, list) else []
        own = [each for each in parts if "image" in each["type"]]
        rest = _text_if_it_is([each for each in parts if "image" not in each["type"]])
        results.append(replace(result, content=rest or _IMAGE_FOLLOWS) if own else result)
        images += own
    return [replace(part, results=tuple(results)), Said("user", images)] if images else [part]


def _turns(part: Part) -> Iterator[Part]:
    if not isinstance(part, CallTurn) or len(part.calls) != len(part.results):
        yield part
        return
    for number, (call, result) in enumerate(zip(part.calls, _in_order(part), strict=True)):
        yield CallTurn(Said("assistant", "") if number else part.said, (call,), (result,))


def _in_order(turn: CallTurn) -> Sequence[Result]:
    """A result for each call, if their ids say which. Else the results as they came."""
    by_id = {str(result.call_id): result for result in turn.results}
    ids = {call.id for call in turn.calls}
    are_distinct = len(ids) == len(turn.calls) and len(by_id) == len(turn.results)
    if not (by_id and are_distinct and by_id.keys() <= ids):
        return turn.results
    return [by_id.get(call.id) or Result(call.id, _NO_RESULT, None) for call in turn.calls]


def _as_text(part: Part, history: HistoryFormat, edit: ToolsAsText) -> list[Part]:
    if not isinstance(part, CallTurn):
        return [part]
    calls = "\n".join(map(edit.write_call, part.calls))
    said = history.content("assistant", _text_if_it_is(part.said.content), calls)
    results = _in_order(part)
    framed = Said("user", history.content("user", *(_framed(r, history, edit) for r in results)))
    turns = replace(part.said, content=said), replace(framed, source=_source_of(framed, *results))
    return [turn for turn in turns if turn.content]


def _framed(result: Result, history: HistoryFormat, edit: ToolsAsText) -> Json:
    """After its frame's closer, a result's text would pass for the user's or another tool's."""
    tag, content = edit.result_tag, _text_if_it_is(result.content or "")

    def inert(text: str) -> str:
        return re.sub(rf"<(?=\s*+/?\s*+{tag})", "&lt;", text, flags=re.IGNORECASE)

    if isinstance(content, str):
        return f"<{tag}>\n{inert(content)}\n</{tag}>"
    parts = [each | {"text": inert(each["text"])} if "text" in each else each for each in content]
    return history.content("user", f"<{tag}>", parts, f"</{tag}>")
