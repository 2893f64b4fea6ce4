"""Whether a request goes to its own route on the backend, or to chat."""

import re
from collections.abc import Collection
from typing import Literal

from proxy.model.errors import ApiError, BackendError
from proxy.model.profile import Profile
from proxy.model.settings import shown
from proxy.turn.context import TurnContext
from proxy.wire.translation import TRANSLATIONS

# What a backend has shown that it lacks, for one protocol.
Lack = Literal["the route", "tools that are no plain functions"]
# A web framework's own words. A 404 that says more is about a model, an item or a file.
_NO_SUCH_ROUTE = re.compile(
    r"^[\W\d]*(?:(?:page |file |route )?not found|method not allowed)?\W*$"
    r"|<html|invalid url|unexpected endpoint|cannot post",
    re.IGNORECASE,
)
_KNOWS_FEW_FIELDS = "Unexpected fields in the request"  # `transformers serve`, in Responses
_ABOUT_A_TOOLS_TYPE = re.compile(r"'type' of tool must be 'function'|param: tools\.\d+\.type$")


class Unserved(ApiError):
    def __init__(self, profile: Profile, path: str, lack: Lack) -> None:
        # At a 404, Claude Code shows none of the message, and blames the model.
        text = (
            f"For {path}, the backend at {shown(profile.upstream)} lacks {lack}. toolmend "
            "translates to chat unless it only relays or observes, or has `protocol: native`."
        )
        super().__init__(400, "protocol_unsupported", text)
        self.lack = lack


def lacks_the_route(protocol: str, error: BackendError) -> bool:
    is_missing = error.status in (404, 405) and bool(_NO_SUCH_ROUTE.search(error.message[:2000]))
    return protocol in TRANSLATIONS and is_missing


def lack_shown_by(context: TurnContext, error: BackendError) -> Lack | None:
    if lacks_the_route(context.request.protocol, error):
        return "the route"
    if not may_translate(context):
        return None
    if error.message.startswith(_KNOWS_FEW_FIELDS):
        return "the route"
    if _tool_forms(context) and _ABOUT_A_TOOLS_TYPE.search(error.text):
        return "tools that are no plain functions"
    return None


def may_translate(context: TurnContext) -> bool:
    profile = context.profile
    is_free = profile.protocol != "native" and not profile.observe
    return is_free and context.request.protocol in TRANSLATIONS


def must_translate(context: TurnContext, lacks: Collection[Lack]) -> bool:
    if not may_translate(context):
        return False
    if context.profile.protocol == "chat" or "the route" in lacks:
        return True
    return bool(lacks and _tool_forms(context))


def gain_from_chat(context: TurnContext) -> str:
    """Why chat is the better route, or "" if it is not."""
    request, server = context.request, context.server
    if not (may_translate(context) and context.allowed.toolset.by_name) or request.stored:
        return ""
    if server.lost_tools and not server.lost_tools.isdisjoint(_tool_forms(context)):
        return "the backend's own route loses some of the tools"
    is_blind = server.parser == "misreads" and set(server.peeks).isdisjoint(request.peek_ways)
    if is_blind and context.profile.peek != "never":
        return "only there does the backend show raw text"
    return ""


def _tool_forms(context: TurnContext) -> set[str]:
    tools = context.allowed.tools.values()
    custom = {"custom"} if any(tool.kind == "custom" for tool in tools) else set()
    return custom | {"namespace"} if any(tool.namespace for tool in tools) else custom
