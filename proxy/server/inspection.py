"""Looking at a request, to decide whether its reply is judged or only relayed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from msgspec import structs

from proxy.model.caching import CacheByText
from proxy.model.calls import AllowedTools
from proxy.model.errors import ApiError
from proxy.model.profile import Profile, Profiles
from proxy.turn.context import TurnContext
from proxy.turn.known import clients
from proxy.turn.known.servers import Server
from proxy.turn.request.allowed_tools import allowed_tools
from proxy.wire import CHAT, Protocol, rawjson
from proxy.wire.editor import Editor, model_in, with_model
from proxy.wire.translation.chat_request import ChatRequest


@dataclass(slots=True)
class Relay:
    profile: Profile
    body: bytes
    model: str = ""


@dataclass(slots=True)
class Plan:
    """A request that we can edit, in the `protocol` in which the backend will get it."""

    protocol: Protocol
    editor: Editor
    context: TurnContext

    def with_server(self, server: Server) -> "Plan":
        if server is self.context.server:
            return self
        return Plan(self.protocol, self.editor, replace(self.context, server=server))

    @property
    def is_judged(self) -> bool:
        """Whether there are calls to check: the request has tools, or had before the allowlist."""
        context = self.context
        is_restricted = context.profile.tools is not None and self.editor.raw_tools != rawjson.NULL
        has_tools = bool(context.allowed.toolset.by_name or is_restricted)
        return has_tools and not context.request.deferred

    @property
    def is_only_relayed(self) -> bool:
        """Whether the client gets the reply's bytes as they come."""
        context = self.context
        return context.profile.observe or not (self.is_judged or context.request.is_translated)


class Inspector:
    def __init__(self) -> None:
        self._allowed = CacheByText[AllowedTools]()
        self._allowed_in_chat = CacheByText[AllowedTools]()

    def inspect(
        self, protocol: Protocol, body: bytes, headers: Mapping[str, str], profiles: Profiles
    ) -> Plan | Relay:
        try:
            editor = protocol.editor(body)
        except rawjson.UNREADABLE as error:
            rawjson.log_unreadable("a request", error)
            return _unreadable(body, profiles)
        request = editor.request
        profile = profiles.for_model(request.model)
        if not profile.repair:
            return replace(routed(body, profile), model=request.model)

        known = clients.BY_NAME.get(profile.client) or clients.by_headers(headers)
        allowed = self._allowed.get(
            editor.raw_tools,
            (protocol.name, profile.tools, known),
            lambda: allowed_tools(editor.tools(), profile.tools, known),
        )
        if profile.model:
            editor = protocol.editor(with_model(body, profile.model))
        client = clients.BY_NAME[allowed.client]
        context = TurnContext(request, allowed, profile, editor.conversation, client, body)
        return Plan(protocol, editor, context)

    def in_chat(self, plan: Plan, chat: ChatRequest) -> Plan:
        """The plan for sending `chat`, which is the translation of the request in `plan`."""
        context, profile, editor = plan.context, plan.context.profile, chat.editor(plan.editor)
        declared = chat.tools.declared
        if profile.tools is not None:  # it may name a namespace, or a tool within one
            flat = {name for name, t in declared.items() if t.full_name in context.allowed.tools}
            profile = replace(profile, tools=profile.tools | flat)
        if not declared:  # with no tool to call, no text is held back
            profile = replace(profile, rescue=False)

        def allowed_in_chat() -> AllowedTools:
            """A custom tool is offered as a function, but still takes exactly one string."""
            tools = [structs.replace(t, kind=declared[t.name].kind) for t in editor.tools()]
            return allowed_tools(tools, profile.tools, context.client)

        kinds = tuple(tool.kind for tool in declared.values())
        circumstances = profile.tools, context.client, kinds
        context = replace(
            context,
            request=structs.replace(editor.request, model=context.request.model),
            allowed=self._allowed_in_chat.get(editor.raw_tools, circumstances, allowed_in_chat),
            profile=profile,
            read_conversation=editor.conversation,
            body=editor.body,
        )
        return Plan(CHAT, editor, context)


def routed(body: bytes, profile: Profile) -> Relay:
    return Relay(profile, with_model(body, profile.model) if profile.model else body)


def _unreadable(body: bytes, profiles: Profiles) -> Relay:
    """A request that we cannot read is left to the backend, unless an allowlist must be
    enforced."""
    profile = profiles.for_model(model_in(body))
    if profile.allowlist is not None:
        text = "The request cannot be read, so the profile's `tools` cannot be enforced."
        raise ApiError(400, "invalid_request", text)
    return routed(body, profile)
