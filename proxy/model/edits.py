"""The edits to a request that a turn may ask for. Each protocol makes them in its own way."""

from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

from msgspec import Struct

from proxy.model import Json
from proxy.model.calls import ToolCall
from proxy.model.history import HistoryFormat, Part
from proxy.model.request import PeekWay

HistoryChange: TypeAlias = Callable[[list[Part], HistoryFormat], list[Part]]
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")


class OnlyTools(Struct, frozen=True):
    full_names: frozenset[str]


class Schemas(Struct, frozen=True):
    """Offer these parameters in place of the declared ones."""

    by_full_name: Mapping[str, Json]


class Peek(Struct, frozen=True):
    """Ask for what the model really wrote."""

    by: PeekWay


class CountTokens(Struct, frozen=True):
    """Ask for a stream's usage."""


class Streamed(Struct, frozen=True):
    """Ask for a stream, which can be stopped."""


class Unstreamed(Struct, frozen=True):
    """Ask for a plain reply, which has its parser's errors in full."""


class LimitTokens(Struct, frozen=True):
    """Set the limit on the reply's tokens."""

    tokens: int


class BuildOn(Struct, frozen=True):
    """Go on from another stored response than the one that the client names."""

    id: str


class Replay(Struct, frozen=True):
    """Add the model's own turn, and a result for each of its calls."""

    text: str
    results: tuple[tuple[ToolCall, str], ...]
    reasoning: str
    thought_fields: dict[str, Json]


class Note(Struct, frozen=True):
    """Add text to the last message."""

    text: str


class Constrain(Struct, frozen=True):
    """Take the tools away, and make the reply's text follow a schema."""

    schema: Json


class Force(Struct, frozen=True):
    """Offer one strict tool alone, and demand a call: any, or by its name."""

    name: str
    schema: Json
    demand: Literal["any", "named"]


class Reshape(Struct, frozen=True):
    """Put the conversation into a shape that a chat template insists on."""

    change: HistoryChange


class Efforts(Struct, frozen=True):
    """Ask for the nearest of these reasoning efforts, or for none if there are none."""

    levels: frozenset[str]


class ToolsAsText(Struct, frozen=True):
    """Take the tools away and `rewrite` the history. If there were tools, `describe` them too."""

    rewrite: HistoryChange
    describe: HistoryChange


# What we add to a request of our own accord, and can do without if the server rejects it.
Extra: TypeAlias = Peek | CountTokens | Streamed | LimitTokens
Edit: TypeAlias = (
    OnlyTools
    | Schemas
    | Peek
    | CountTokens
    | Streamed
    | Unstreamed
    | LimitTokens
    | BuildOn
    | Replay
    | Note
    | Constrain
    | Force
    | Reshape
    | Efforts
    | ToolsAsText
)
