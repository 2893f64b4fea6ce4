"""What a reply is made of, in any protocol, plain or streamed.

A decoder makes these, the holder takes what must wait for the verdict, and an encoder writes the
rest. `raw` is an event's own bytes, for as long as nothing in it has changed. `source` is its
parsed form, which only the protocol's own encoder reads.
"""

from collections.abc import Sequence
from enum import Enum
from functools import lru_cache
from typing import Literal, TypeAlias

from msgspec import Struct

from proxy.model import Json
from proxy.model.calls import ToolCall, ToolKind
from proxy.model.errors import ApiError, BackendError
from repair.internal import Rule, finish_kind


class Finish(Enum):
    STOP = "stop"
    CALLS = "calls"
    LENGTH = "length"
    HALTED = "halted"  # by the server: a filter, an abort, a failure
    OTHER = "other"


CUTS = (Finish.LENGTH, Finish.HALTED)


@lru_cache(maxsize=32)
def finish_of(reason: str | None) -> Finish | None:
    """The meaning of a finish reason in any protocol. The library reads the same table."""
    return Finish(finish_kind(reason) or "other") if reason else None


class Text(Struct, frozen=True, gc=False):
    """Visible text. One event may stand for a run of frames that differ only in their text."""

    text: str
    raw: bytes = b""
    source: Json = None
    choice: int = 0


class Thought(Struct, frozen=True, gc=False):
    text: str
    raw: bytes = b""
    source: Json = None
    choice: int = 0


class Other(Struct, frozen=True, gc=False):
    """Something that passes unread."""

    raw: bytes = b""
    source: Json = None


class CallStart(Struct, frozen=True):
    index: int
    call: ToolCall
    choice: int = 0


class CallDelta(Struct, frozen=True, gc=False):
    """A further piece of a call. In a protocol that has no `CallStart`, this may also begin a call
    or name it."""

    pieces: Sequence[str]
    index: int | None
    choice: int = 0
    id: str = ""
    name: str = ""
    kind: ToolKind = "function"
    source: Json = None
    sent_as_object: bool = False


class CallDone(Struct, frozen=True):
    """A whole call. Its arguments, if it has any, replace the deltas at its index."""

    index: int
    call: ToolCall
    choice: int = 0


class Output(Struct, frozen=True):
    """The reply holds something that is neither text nor a call for the client."""

    kind: Literal["content", "server call"]
    choice: int = 0


class Tokens(Struct, frozen=True):
    """What the model really wrote: `count` tokens, as text, as ids or as both.

    An end token may be counted, and is never in the text.
    """

    count: int
    text: bytes = b""
    ids: Sequence[int] = ()
    choice: int = 0


class Fixed(Struct, frozen=True):
    """The decoder has read past a fault in the framing, which the encoder will put right."""

    rule: Rule
    choice: int = 0


class Finished(Struct, frozen=True):
    finish: Finish | None
    choice: int = 0


class Usage(Struct, frozen=True):
    prompt: int | None = None
    output: int | None = None
    reasoning: int | None = None


class Junk(Struct, frozen=True):
    """An event that is not JSON."""

    raw: bytes


class Failed(Struct, frozen=True):
    error: BackendError
    raw: bytes = b""


class Broke(Struct, frozen=True):
    """The stream cannot be read any further."""

    error: ApiError


class End(Struct, frozen=True):
    raw: bytes = b""


Event: TypeAlias = (
    Text
    | Thought
    | Other
    | CallStart
    | CallDelta
    | CallDone
    | Output
    | Tokens
    | Fixed
    | Finished
    | Usage
    | Junk
    | Failed
    | Broke
    | End
)
