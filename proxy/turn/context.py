"""Everything that is known about one turn: its request, tools, profile, client and server."""

import logging
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from proxy.model.calls import AllowedTools
from proxy.model.edits import Extra
from proxy.model.profile import Profile
from proxy.model.reply import Answer
from proxy.model.request import Message, Request
from proxy.turn.known import clients, servers
from proxy.turn.known.clients import Client
from proxy.turn.known.servers import Server
from repair import Call, Posture
from repair.internal import RULES, Echoes, History, Rule, Scanner, asks_only_to_see

_SHOWN_CALL = RULES["shown-call"]
T = TypeVar("T")
log = logging.getLogger("toolmend")


@dataclass(slots=True)
class TurnContext:
    """`read_conversation` parses all of `body`, which is slow, so a clean turn never calls it."""

    request: Request
    allowed: AllowedTools
    profile: Profile
    read_conversation: Callable[[], Sequence[Message]] = tuple
    client: Client = clients.UNKNOWN
    body: bytes = b""
    server: Server = servers.UNKNOWN
    refused_extras: frozenset[Extra] = frozenset()  # the forwarder adds to these as it learns
    _conversation: Sequence[Message] | None = None
    _only_to_see: bool | None = None

    @property
    def conversation(self) -> Sequence[Message]:
        if self._conversation is None:
            self._conversation = self.read_conversation()
        return self._conversation

    @property
    def rescues(self) -> bool:
        """Whether text may become a call."""
        if self.request.tool_choice.mode == "none" or self.request.formatted:
            return False
        return self.profile.rescue and self.allows(RULES["leaked-call"])

    @property
    def demanded_tool(self) -> str | None:
        """The one tool that the reply must call, if there is exactly one.

        A model that is forced to call a tool may write only its arguments, and those then count as
        a call to it.
        """
        choice, tools = self.request.tool_choice, self.allowed.toolset.by_name
        if choice.mode != "required" or not self.allows(RULES["bare-arguments"]):
            return None
        possible = choice.names or tuple(self.allowed.tools)
        return possible[0] if len(possible) == 1 and possible[0] in tools else None

    @property
    def must_call(self) -> bool:
        return self.request.tool_choice.mode == "required"

    @property
    def leaves_shown_calls(self) -> bool:
        """Whether a call that is only proposed or shown stays text. One that is demanded runs."""
        return not self.must_call and self.allows(_SHOWN_CALL)

    @property
    def text_posture(self) -> Posture:
        """The posture for finding calls in text."""
        posture = self.profile.posture
        if not self.must_call:
            return posture
        return replace(posture, disable=posture.disable | {_SHOWN_CALL.id})

    def only_to_see(self) -> bool:
        """Whether the reply answers a user's message that asks to see a call, and not to run it."""
        if self.request.after_tool_result or not self.leaves_shown_calls:
            return False
        if self._only_to_see is None:
            last = next((m for m in reversed(self.conversation) if m.role != "system"), None)
            self._only_to_see = bool(last and last.role == "user" and asks_only_to_see(last.text))
        return self._only_to_see

    def scanner(self) -> Scanner:
        scanner = Scanner(self.allowed.toolset, self.text_posture, self.only_to_see)
        if self.demanded_tool:
            scanner.expect_arguments()
        return scanner

    def recognised_client(self) -> Client:
        """`client`, or the one that the system prompt shows, which takes a parse of the request."""
        if self.client is not clients.UNKNOWN or self.profile.client != "auto":
            return self.client
        tools = self.allowed.tools.keys() | self.allowed.withheld
        return clients.by_prompt(self.conversation, tools)

    def server_of(self, answer: Answer) -> Server:
        """The server that made this answer: the profile's, or else by its fingerprint or our
        list."""
        if self.profile.server != "auto":
            return self.server
        signed = servers.by_fingerprint(answer.fingerprint)
        return self.server if signed is servers.UNKNOWN else signed

    def allows(self, rule: Rule) -> bool:
        return self.profile.posture.allows(rule)

    def is_opaque(self, name: str) -> bool:
        tool = self.allowed.tools.get(name)
        return tool is not None and tool.kind == "opaque"

    def seen(self) -> Iterator[str]:
        """What the user and the tools have said. Nothing is parsed until it is iterated."""
        yield from (each.text for each in self.conversation if each.role in ("user", "tool"))

    def echoes(self) -> Echoes:
        return Echoes(self._history, self.body)

    def _history(self) -> History:
        results = [message.text for message in self.conversation if message.role == "tool"]
        calls = [call for message in self.conversation for call in message.calls]
        return History(results, [Call(call.full_name, call.arguments) for call in calls])


def unless_it_raises(work: Callable[[], T]) -> T | None:
    """Run a rule. If it raises, that is logged and gives None, so that the request goes on."""
    try:
        return work()
    except Exception as error:
        # The message may hold values, so only the kind and the place are logged.
        trace = "".join(traceback.format_tb(error.__traceback__))
        log.error("a rule raised %s\n%s", type(error).__name__, trace)
        return None
