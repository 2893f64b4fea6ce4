"""Looking at a request, to decide whether its reply is judged or only relayed."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

from msgspec import structs

from proxy.model import rules
from proxy.model.calls import AllowedTools
from proxy.model.errors import ApiError
from proxy.model.profile import Profile, Profiles
from proxy.telemetry.recorder import Telemetry
from proxy.turn.context import TurnContext
from proxy.turn.known import clients
from proxy.turn.known.clients import Client
from proxy.turn.known.servers import Server
from proxy.turn.request.allowed_tools import AllowedToolsCache, allowed_tools
from proxy.turn.request.earlier_calls import mended_arguments
from proxy.wire import CHAT, Protocol, rawjson
from proxy.wire.editor import Editor, model_in, with_model
from proxy.wire.translation import TRANSLATIONS, Writer, late_system


@dataclass(slots=True)
class Relay:
    profile: Profile
    body: bytes
    model: str = ""


@dataclass(slots=True)
class Plan:
    """A request that we can edit. Its reply is judged if it has tools, and else relayed."""

    protocol: Protocol
    editor: Editor
    context: TurnContext
    writer: Writer | None = None  # if the client speaks another protocol

    def with_server(self, server: Server) -> "Plan":
        if server is self.context.server:
            return self
        return Plan(self.protocol, self.editor, replace(self.context, server=server))

    @property
    def is_judged(self) -> bool:
        context = self.context
        is_restricted = context.profile.tools is not None and self.editor.raw_tools != rawjson.NULL
        return (
            bool(context.allowed.toolset.by_name or is_restricted) and not context.request.deferred
        )


class Inspector:
    def __init__(self, telemetry: Telemetry) -> None:
        self._telemetry, self._tools_cache = telemetry, AllowedToolsCache()

    def inspect(
        self, protocol: Protocol, body: bytes, headers: Mapping[str, str], profiles: Profiles
    ) -> Plan | Relay:
        try:
            editor = protocol.editor(body)
        except rawjson.UNREADABLE:
            return _odd(body, profiles)
        request = editor.request
        profile = profiles.for_model(request.model)
        if not profile.repair:
            return replace(routed(body, profile), model=request.model)

        known = clients.BY_NAME.get(profile.client) or clients.by_headers(headers)
        allowed = self._allowed_tools(protocol, editor, profile, known)
        if request.has_broken_calls and profile.mend_requests and not profile.observe:
            editor = self._with_mended_history(editor, allowed, profile)
        if profile.model:
            editor = protocol.editor(with_model(editor.body, profile.model))
        client = clients.BY_NAME[allowed.client]
        context = TurnContext(request, allowed, profile, editor.conversation, client, body)
        return Plan(protocol, editor, context)

    def translated(self, plan: Plan, place: late_system.Place) -> Plan:
        """Raises `Untranslatable`, or one of `rawjson.UNREADABLE`."""
        context, translation = plan.context, TRANSLATIONS[plan.protocol.name]
        chat = translation.to_chat(rawjson.loads_to_rewrite(plan.editor.body))
        chat, profile = late_system.placed(chat, place), context.profile
        key, budget = context.server.thinking_budget_key, chat.thinking_budget
        editor = CHAT.editor(rawjson.dumps(chat.fields | ({key: budget} if key and budget else {})))
        if profile.tools is not None:  # it may name a namespace, or a tool within one
            flat = {name for name, t in chat.tools.items() if t.full_name in context.allowed.tools}
            profile = replace(profile, tools=profile.tools | flat)
        request = structs.replace(editor.request, model=context.request.model)
        allowed = self._allowed_tools(CHAT, editor, profile, context.client)
        context = TurnContext(
            request,
            allowed,
            profile,
            editor.conversation,
            context.client,
            editor.body,
            context.server,
        )
        return Plan(CHAT, editor, context, translation.writer(chat))

    def _allowed_tools(
        self, protocol: Protocol, editor: Editor, profile: Profile, known: Client | None
    ) -> AllowedTools:
        return self._tools_cache.get(
            editor.raw_tools,
            (protocol.name, profile.tools, known),
            lambda: allowed_tools(editor.tools(), profile.tools, known),
        )

    def _with_mended_history(
        self, editor: Editor, allowed: AllowedTools, profile: Profile
    ) -> Editor:
        mended: list[str] = []

        def mend(name: str, text: str) -> str:
            mended.append(name)
            return mended_arguments(name, text, allowed, profile.posture)

        if profile.posture.allows(rules.HISTORY_ARGUMENTS):
            with contextlib.suppress(*rawjson.UNREADABLE):
                editor = type(editor)(editor.with_mended_calls(mend))
                self._telemetry.mended_history(editor.request.model, allowed, profile, mended)
        return editor


def routed(body: bytes, profile: Profile) -> Relay:
    return Relay(profile, with_model(body, profile.model) if profile.model else body)


def _odd(body: bytes, profiles: Profiles) -> Relay:
    """The backend is the judge of an odd request, unless that would get round an allowlist."""
    profile = profiles.for_model(model_in(body))
    if profile.allowlist is not None:
        text = "The request cannot be read, so the profile's `tools` cannot be enforced."
        raise ApiError(400, "invalid_request", text)
    return routed(body, profile)
