"""Whether a request goes to its own route on the backend, or to chat."""

import re
from collections.abc import Collection
from typing import Literal

from proxy.model.errors import ApiError, BackendError
from proxy.model.profile import Profile
from proxy.model.settings import shown
from proxy.turn.context import TurnContext
from proxy.wire.translation import TRANSLATIONS
from proxy.wire.translation.reply import ID_PREFIX

# What a backend has shown that it lacks, for one protocol.
Lack = Literal["the route", "tools that are no plain functions"]
# What web frameworks say of a route that they lack. A 404 that says more than this is about a
# model, an item or a file.
_NO_SUCH_ROUTE = re.compile(
    r"^[\W\d]*(?:(?:page |file |route )?not found|method not allowed)?\W*$"
    r"|<html|invalid url|unexpected endpoint|cannot post"
    r"|Exception - [\W\d]*(?:detail\W+)?(?:page |file )?not found\W*$",  # LiteLLM quotes those
    re.IGNORECASE,
)
_GATEWAYS_REMARK = re.compile(r"(?:LiteLLM: model group|Received Model Group).*", re.DOTALL)
_KNOWS_FEW_FIELDS = "Unexpected fields in the request"  # `transformers serve`, in Responses
_ABOUT_A_TOOLS_TYPE = re.compile(r"'type' of tool must be 'function'|param: tools\.\d+\.type$")


class Unserved(ApiError):
    def __init__(self, profile: Profile, path: str, lack: Lack) -> None:
        # The status is 400, because at a 404 Claude Code hides the message and blames the model.
        text = (
            f"For {path}, the backend at {shown(profile.upstream)} lacks {lack}. toolmend "
            "translates to chat unless it only relays or observes, or has `protocol: native`."
        )
        super().__init__(400, "protocol_unsupported", text)
        self.lack = lack


def lacks_the_route(protocol: str, error: BackendError) -> bool:
    if protocol not in TRANSLATIONS or error.status not in (404, 405):
        return False
    return bool(_NO_SUCH_ROUTE.search(_GATEWAYS_REMARK.sub("", error.message[:2000])))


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
    if not (may_translate(context) and context.allowed.toolset.by_name):
        return ""
    # No server stores a translated response, so a later request could not build on it.
    if (request.stored or request.may_be_stored) and server.stored_responses == "may be kept":
        return ""
    if server.lost_tools and not server.lost_tools.isdisjoint(_tool_forms(context)):
        return "the backend's own route loses some of the tools"
    is_blind = server.parser == "misreads" and set(server.peeks).isdisjoint(request.peek_ways)
    if is_blind and context.profile.peek != "never":
        return "only there does the backend show raw text"
    return ""


def check_the_stored_response(context: TurnContext, lacks: Collection[Lack]) -> None:
    """Refuse a `previous_response_id` that no server has, or the model would lose the
    conversation."""
    named, server = context.request.builds_on, context.server
    is_ignored = server.stored_responses == "ignored" and not context.profile.observe
    if not (named.startswith(ID_PREFIX) or (named and is_ignored)):
        return
    advice = "Send the whole conversation each time."
    if server.stored_responses == "may be kept" and not must_translate(context, lacks):
        advice += " Or send `store: true` from the first request on."
    text = f"The backend has not stored the response that `previous_response_id` names. {advice}"
    raise ApiError(400, "protocol_unsupported", text)


def _tool_forms(context: TurnContext) -> set[str]:
    tools = context.allowed.tools.values()
    custom = {"custom"} if any(tool.kind == "custom" for tool in tools) else set()
    return custom | {"namespace"} if any(tool.namespace for tool in tools) else custom
