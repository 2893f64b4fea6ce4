"""The request that goes upstream: the client's own bytes, unless one of three edits is due."""

import json
from collections.abc import Iterator

from msgspec import Raw

from proxy import rawjson
from proxy.protocols.base import NULL, Request
from proxy.turn.tools import Offer
from repair import Posture, Toolset, Unrepairable

_ANY_OBJECT = Toolset([{"name": "any"}])
_NEED_TOOLS = ("tools", "tool_choice", "parallel_tool_calls")


def mend_history(
    body: bytes, request: Request, offer: Offer | None, posture: Posture
) -> tuple[bytes, list[str]]:
    """Make each earlier call's arguments an object, and name the tools that needed it.

    Servers reject a whole conversation for one broken call. Every other byte stays as it is.
    """
    pieces, mended, done = [], [], 0
    for call in _earlier_calls(body, request):
        fields = rawjson.members(call)
        raw = fields.get(request.arguments_key, NULL)
        value, name = rawjson.loads(raw), str(rawjson.loads(fields.get("name", NULL)))
        if _holds_object(value) if request.arguments_are_text else isinstance(value, dict):
            continue
        at = body.find(bytes(call), done)
        if at < 0:  # the body is one that only the standard library reads, so write it that way
            return mend_history(json.dumps(rawjson.loads(body)).encode(), request, offer, posture)
        text = _repaired(
            name, value if isinstance(value, str) else rawjson.source(raw), offer, posture
        )
        arguments = text if request.arguments_are_text else rawjson.embedded(text)
        pieces += [body[done:at], rawjson.dumps({**fields, request.arguments_key: arguments})]
        done = at + len(call)
        mended.append(name)
    return b"".join([*pieces, body[done:]]), mended


def _earlier_calls(body: bytes, request: Request) -> Iterator[Raw]:
    for entry in rawjson.items(rawjson.members(body)[request.history_key]):
        yield from request.earlier_calls(entry)


def _holds_object(value: object) -> bool:
    try:
        return isinstance(value, str) and isinstance(json.loads(value), dict)
    except ValueError:
        return False


def _repaired(name: str, text: str, offer: Offer | None, posture: Posture) -> str:
    for toolset, tool in ((offer.toolset if offer else _ANY_OBJECT, name), (_ANY_OBJECT, "any")):
        outcome = toolset.repair(tool, text, posture=posture)
        if not isinstance(outcome, Unrepairable) and len(outcome.calls) == 1:
            return outcome.calls[0].arguments
    return "{}"


def edited(body: bytes, allowed: list[int] | None, peek: bool) -> bytes:
    """The request with only the allowed tools, and asking for logprobs if `peek`."""
    fields = rawjson.members(body)
    if allowed:
        tools = rawjson.items(fields["tools"])
        fields["tools"] = Raw(rawjson.dumps([tools[index] for index in allowed]))
    elif allowed is not None:
        fields = without_tools(fields)
    return rawjson.dumps({**fields, "logprobs": True} if peek else fields)


def without_tools(fields: dict[str, Raw]) -> dict[str, Raw]:
    return {key: value for key, value in fields.items() if key not in _NEED_TOOLS}
