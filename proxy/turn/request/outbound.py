"""Our changes to a request on its way to the server. Most turns have none, and keep their bytes."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from proxy.model.edits import CountTokens, Edit, OnlyTools, Peek
from proxy.model.errors import BackendError
from proxy.model.request import PeekWay
from proxy.turn.context import TurnContext
from proxy.turn.known.servers import Server
from proxy.turn.request.mends import INLINE_REFS, MENDS, Mend, may_mend, mends_for

Extra = Peek | CountTokens
Sending = Literal["first", "after an empty reply"]
_ABOUT_AN_EXTRA = re.compile(
    r"logprob|token_ids|response_messages|stream_options|include_usage"
    r"|(?:unknown|unrecognized|unexpected|extra) (?:request )?(?:field|arg|param|input|key)",
    re.IGNORECASE,
)


class Workarounds(Struct, frozen=True):
    """What one backend has taught us for one model: mends it needs, and extras it will not take."""

    mends: frozenset[Mend] = frozenset()
    refused: frozenset[Extra] = frozenset()


def restriction(context: TurnContext) -> tuple[Edit, ...]:
    is_restricted = context.profile.tools is not None and not context.profile.observe
    return (OnlyTools(frozenset(context.allowed.tools)),) if is_restricted else ()


def extras(context: TurnContext, workarounds: Workarounds, sending: Sending) -> tuple[Extra, ...]:
    """What we ask for in the client's request, for our own eyes."""
    request, profile = context.request, context.profile
    if profile.observe or not context.allowed.toolset.by_name or request.deferred:
        return ()
    wanted: list[Extra] = []
    # From Ollama, an empty reply may be a swallowed call.
    if peeks_at_once(context, context.server) or sending == "after an empty reply":
        wanted += peek(context, context.server, workarounds.refused)
    # Only usage shows a cut that the finish reason hides, or a call swallowed after a result.
    hides_calls = request.after_tool_result and context.server.parser == "swallows"
    if not request.reports_usage and (request.token_limit or hides_calls):
        wanted.append(CountTokens())
    return tuple(extra for extra in wanted if extra not in workarounds.refused)


def peeks_at_once(context: TurnContext, server: Server) -> bool:
    return context.profile.peek == "always" or server.peek_on == "every request"


def peek(
    context: TurnContext, server: Server, refused: frozenset[Extra] = frozenset()
) -> tuple[Peek, ...]:
    """The best way to see the raw text, unless there is none or the client has asked for one."""
    request, profile = context.request, context.profile
    ways: Sequence[PeekWay] = server.peeks or (("logprobs",) if profile.peek == "always" else ())
    if profile.peek == "never" or request.tool_choice.mode == "none" or request.choices > 1:
        return ()
    if any(way in request.own_peeks for way in ways):
        return ()
    usable = (Peek(way) for way in ways if way in request.peek_ways and Peek(way) not in refused)
    return tuple(usable)[:1]


def due_mends(context: TurnContext, workarounds: Workarounds) -> list[Mend]:
    inlines = context.server.references == "dropped" and context.allowed.has_references
    if not (workarounds.mends or inlines):
        return []
    due = workarounds.mends | {INLINE_REFS} if inlines else workarounds.mends
    in_order = *(mend for mend in MENDS if mend in due), *(due - set(MENDS))
    return [mend for mend in in_order if may_mend(context, mend)]


def after(
    error: BackendError, context: TurnContext, workarounds: Workarounds, sent: Sequence[Edit]
) -> Iterator[Workarounds]:
    """What to try next, best first. There is nothing for an error that we do not know."""
    for mend in mends_for(context, error):
        if mend not in workarounds.mends:
            yield replace(workarounds, mends=workarounds.mends | {mend})
    if _ABOUT_AN_EXTRA.search(error.message):
        for extra in sent:
            if isinstance(extra, Extra):
                yield replace(workarounds, refused=workarounds.refused | {extra})


def as_taken(edits: Sequence[Edit], context: TurnContext, workarounds: Workarounds) -> list[Edit]:
    """A re-ask's edits. Logprobs stand in for token ids that nobody would turn into text."""
    stand_in = Peek("logprobs") if "logprobs" in context.request.peek_ways else None
    refused = tuple(workarounds.refused)
    taken = (stand_in if edit == Peek("token ids") and edit in refused else edit for edit in edits)
    return [edit for edit in taken if edit and edit not in refused]
