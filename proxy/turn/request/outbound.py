"""Our changes to a request on its way to the server. Most turns have none, and keep their bytes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from proxy.model.edits import (
    CountTokens,
    Edit,
    Extra,
    LimitTokens,
    OnlyTools,
    Peek,
    Streamed,
    Unstreamed,
)
from proxy.model.errors import REJECTIONS, BackendError
from proxy.model.request import PeekWay
from proxy.turn.context import TurnContext
from proxy.turn.known.servers import Server
from proxy.turn.request import prompted, reshaping, schemas, settings
from proxy.turn.request.mends import Mend

Sending = Literal["first", "after an empty reply"]
# In the order in which they are tried and made. Broken arguments are mended first, and the tools
# are written into the history before its turns are rearranged.
MENDS = (
    reshaping.history_arguments,
    *schemas.MENDS,
    *prompted.MENDS,
    *(mend for mend in reshaping.MENDS if mend is not reshaping.history_arguments),
    *settings.MENDS,
)
_UNASKED = tuple(mend for mend in MENDS if mend.is_due)
_AMPLE_LIMIT = LimitTokens(32_768)
_UNKNOWN_FIELD = (
    r"(?:unknown|unrecognized|unexpected|extra) (?:request )?(?:field|arg|param|input|key)"
)
# For each extra, the words of an error that may be about it.
_ABOUT = {
    Peek: rf"logprob|token_ids|response_messages|{_UNKNOWN_FIELD}",
    CountTokens: rf"stream_options|include_usage|{_UNKNOWN_FIELD}",
    Streamed: r"\bstream(?!_)",
    LimitTokens: rf"max_\w*tokens|{_AMPLE_LIMIT.tokens}|(?:completion|output) tokens",
}


class Workarounds(Struct, frozen=True):
    """What one backend has taught us about one model.

    It needs the `mends`, each kept with the error that called for it, and rejects the `refused`.
    """

    mends: Mapping[Mend, str] = {}
    refused: frozenset[Extra] = frozenset()


def for_every_request(context: TurnContext) -> tuple[Edit, ...]:
    """The edits that both the client's request and our re-asks get."""
    request, profile = context.request, context.profile
    is_restricted = profile.tools is not None and not profile.observe
    restriction = (OnlyTools(frozenset(context.allowed.tools)),) if is_restricted else ()
    # In Responses no limit means none, but in chat mlx-lm would stop after 512 tokens.
    lacks_a_limit = request.is_translated and request.token_limit is None
    may_be_cut = lacks_a_limit and context.server.default_limit == "may be low"
    return (*restriction, _AMPLE_LIMIT) if may_be_cut else restriction


def extras(context: TurnContext, sending: Sending) -> tuple[Extra, ...]:
    """What we ask for in the client's request, so that we can judge its reply."""
    request, profile = context.request, context.profile
    if profile.observe or not context.allowed.toolset.by_name or request.deferred:
        return ()
    wanted: list[Extra] = []
    # From Ollama, an empty reply may be a swallowed call.
    if peeks_at_once(context, context.server) or sending == "after an empty reply":
        wanted += peek(context, context.server)
    # Only usage shows a cut that the finish reason hides, or a call swallowed after a result.
    hides_calls = request.after_tool_result and context.server.parser == "swallows"
    if not request.reports_usage and (request.token_limit or hides_calls):
        wanted.append(CountTokens())
    return tuple(wanted)


def peeks_at_once(context: TurnContext, server: Server) -> bool:
    return context.profile.peek == "always" or server.peek_on == "every request"


def peek(context: TurnContext, server: Server) -> tuple[Peek, ...]:
    """The best way to see the raw text, unless there is none or the client has asked for one."""
    request, profile = context.request, context.profile
    ways: Sequence[PeekWay] = server.peeks or (("logprobs",) if profile.peek == "always" else ())
    if profile.peek == "never" or request.tool_choice.mode == "none" or request.choices > 1:
        return ()
    if any(way in request.own_peeks for way in ways):
        return ()
    possible = (Peek(way) for way in ways if way in request.peek_ways)
    return tuple(each for each in possible if each not in context.refused_extras)[:1]


def without_the_refused(
    edits: Sequence[Edit], context: TurnContext, refused: frozenset[Extra]
) -> Sequence[Edit]:
    """`edits` without the extras that the server rejects, or with the next best in their place."""
    if not refused:
        return edits
    stand_ins: dict[Edit, Edit] = {Streamed(): Unstreamed()}
    if "logprobs" in context.request.peek_ways:
        stand_ins[Peek("token ids")] = Peek("logprobs")
    unwanted = (
        (*refused, CountTokens()) if Streamed() in refused and Streamed() in edits else (*refused,)
    )
    taken = (stand_ins.get(edit, edit) if edit in unwanted else edit for edit in edits)
    return [edit for edit in taken if edit not in unwanted]


def due_mends(context: TurnContext, workarounds: Workarounds) -> list[tuple[Mend, str]]:
    """The mends to make before sending, each with the error that called for it, if one did."""
    due = {mend: "" for mend in _UNASKED if mend.is_due and mend.is_due(context)}
    if not (due or workarounds.mends):
        return []
    due.update(workarounds.mends)
    return [(mend, due[mend]) for mend in MENDS if mend in due and mend.is_allowed(context)]


def with_a_mend(
    error: BackendError, context: TurnContext, workarounds: Workarounds
) -> Iterator[Workarounds]:
    """What to try after a rejection, best first. An error that we do not know yields nothing."""
    for mend in MENDS:
        if mend.answers(error.text, context.body) and mend.is_allowed(context):
            yield replace(workarounds, mends={**workarounds.mends, mend: error.text})


def without_an_extra(
    error: BackendError, sent: Sequence[Edit], workarounds: Workarounds
) -> Iterator[Workarounds]:
    """The same, for a rejection that may be about something which we added."""
    for extra in sent if error.status in (200, *REJECTIONS) else ():
        if isinstance(extra, Extra) and re.search(_ABOUT[type(extra)], error.text, re.IGNORECASE):
            yield replace(workarounds, refused=workarounds.refused | {extra})
