"""A client's request as the turn sees it."""

from collections.abc import Sequence
from itertools import groupby
from typing import Literal, TypeAlias

from msgspec import Struct

from proxy.model.calls import ToolCall

# The ways in which servers show what a model really wrote.
PeekWay: TypeAlias = Literal["logprobs", "token ids", "messages"]
# After this many equal calls in a row, one more counts as a loop.
EQUAL_CALLS = 3


class ToolChoice(Struct, frozen=True):
    """`names`, if given, are the only tools that may be called."""

    mode: Literal["auto", "none", "required"] = "auto"
    names: tuple[str, ...] | None = None


class ChatStyle(Struct, frozen=True):
    """How a request is best written as chat for one server.

    Where a server has the client's route too, this gives the model the prompt of that route.
    """

    between_system_blocks: str = "\n"
    # Where system messages after the first go. "ask the server" is for one that goes by the model.
    late_system: Literal["in place", "at the front", "in the last message", "ask the server"] = (
        "in place"
    )
    images_follow: Literal["all results", "their result"] = "all results"
    failed_results: Literal["marked", "as they are"] = "marked"
    tool_references: Literal["as text", "as parts"] = "as text"
    thinking: Literal["left to the model", "by a budget", "by a switch"] = "left to the model"
    longest_name: int | None = None  # of a tool


class Request(Struct, frozen=True, gc=False):
    protocol: str
    is_translated: bool = False  # the client speaks another protocol
    model: str = ""
    streamed: bool = False
    tool_choice: ToolChoice = ToolChoice()
    choices: int = 1
    parallel_calls: bool = True
    token_limit: int | None = None
    limit_is_max_tokens: bool = True  # or it is under a newer key, which some servers ignore
    formatted: bool = False  # the client asked for structured text
    hides_reasoning: bool = False  # it asked the server to leave it out
    deferred: bool = False  # the reply is fetched later, from a route that we only relay
    builds_on: str = ""  # the id of a response that the server has stored
    stored: bool = False  # later requests may build on the server's copy of this one
    may_be_stored: bool = False  # it does not forbid that, and the protocol's default is to store
    after_tool_result: bool = False
    call_ids: Sequence[object] = ()  # those of the earlier calls
    has_broken_calls: bool = False  # some earlier call's arguments may be no object
    repeats_a_call: bool = False  # the last `EQUAL_CALLS` have the same arguments
    reports_usage: bool = True
    peek_ways: tuple[PeekWay, ...] = ()  # those that the protocol has
    own_peeks: tuple[PeekWay, ...] = ()  # those that the client has asked for


class Message(Struct, frozen=True):
    """One entry of the conversation. Each tool result is an entry of its own."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    calls: tuple[ToolCall, ...] = ()
    has_media: bool = False  # an image, a document or a recording, which `text` leaves out


def turns_in(conversation: Sequence[Message]) -> list[list[Message]]:
    """The model's turns, each as a list of entries. In Responses, one turn is several entries."""
    runs = groupby(conversation, lambda message: message.role)
    return [list(messages) for role, messages in runs if role == "assistant"]
