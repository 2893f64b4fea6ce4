"""Judging a response outside a running proxy, for the commands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from proxy.model.calls import DeclaredTool, ToolCall
from proxy.model.errors import ApiError
from proxy.model.events import CallDone, End, Event, Finish, Finished, Text
from proxy.model.profile import Profile
from proxy.model.reply import Answer
from proxy.model.verdict import Verdict
from proxy.server import when_to_translate
from proxy.server.reader import Reader
from proxy.turn.context import TurnContext
from proxy.turn.known.clients import BY_NAME
from proxy.turn.known.servers import BY_NAME as SERVERS
from proxy.turn.known.servers import Server, usual_among
from proxy.turn.reply.holder import Holder
from proxy.turn.request.allowed_tools import allowed_tools
from proxy.turn.request.outbound import Workarounds, with_a_mend
from proxy.turn.request.schemas import unsound_places
from proxy.turn.request.window import OLLAMA_ADVICE as CONTEXT_ADVICE
from proxy.turn.settle import is_backend_error, verdicts_on
from proxy.wire import Protocol
from proxy.wire.decoder import error_in_body
from proxy.wire.editor import Editor
from repair.internal import Rule, clip, quoted

__all__ = ["CONTEXT_ADVICE", "SERVERS", "Offline", "Server", "unsound_schemas", "usual_among"]


@dataclass(frozen=True)
class Offline:
    """Judges saved responses to one request. Each method gives None if there is nothing to
    judge."""

    protocol: Protocol
    context: TurnContext

    @classmethod
    def of(cls, protocol: Protocol, request: Editor, tools: Editor, profile: Profile) -> "Offline":
        """`tools` is the request that declares the tools, which may be of another protocol."""
        allowed = allowed_tools(tools.tools(), profile.tools, BY_NAME.get(profile.client))
        client, history = BY_NAME[allowed.client], request.conversation
        context = TurnContext(request.request, allowed, profile, history, client, request.body)
        context.server = SERVERS.get(profile.server, context.server)
        return cls(protocol, context)

    def plain(self, status: int, body: bytes) -> tuple[Verdict, ...] | None:
        return self._verdicts(Reader(self.protocol, self.context).whole_body(status, body))

    def stream(self, body: bytes) -> tuple[Verdict, ...] | None:
        try:
            return self._verdicts(Reader(self.protocol, self.context).whole_stream(body))
        except ApiError:
            return None

    def call(self, said: ToolCall | str, finish: Finish | None) -> tuple[Verdict, ...] | None:
        """One call, or the text that holds one."""
        event: Event = Text(said) if isinstance(said, str) else CallDone(0, said)
        holder = Holder(self.context)
        holder.admit([event, Finished(finish), End()])
        return self._verdicts(holder.answer())

    def mended(self, request: Editor, status: int, error: bytes) -> tuple[Rule, bytes] | None:
        """The first mend for a rejected request, and the body to send in its place."""
        for tried in with_a_mend(error_in_body(status, error), self.context, Workarounds()):
            ((mend, words),) = tried.mends.items()
            body, made = request.edit((), list(filter(None, [mend.make(self.context, words)])))
            if made:
                return mend.rule, body
        return None

    def route(self, server: Server, status: int, body: bytes) -> tuple[bool, str]:
        """Whether this answer shows that the route is missing, and why chat would be taken."""
        context = replace(self.context, server=server)
        is_missing = when_to_translate.lacks_the_route(
            self.protocol.name, error_in_body(status, body)
        )
        if when_to_translate.must_translate(context, ["the route"] if is_missing else []):
            return (
                is_missing,
                "the backend lacks its route" if is_missing else "the profile says so",
            )
        return is_missing, when_to_translate.gain_from_chat(context)

    def _verdicts(self, answer: Answer | None) -> tuple[Verdict, ...] | None:
        if answer is None or is_backend_error(self.context, answer):
            return None
        return verdicts_on(self.context, answer)


def unsound_schemas(tools: Sequence[DeclaredTool]) -> list[str]:
    """A line for each place where a tool's schema breaks JSON Schema's own rules."""
    schemas = {t.full_name: t.definition.get("parameters") for t in tools if t.kind == "function"}
    return [
        f"the schema of {quoted(name)} is unsound at /{'/'.join(map(str, path))}: {clip(why, 160)}"
        for name, schema in schemas.items()
        if schema is not None
        for path, why in unsound_places(schema)
    ]
