"""What a backend said, once all its events are in."""

from typing import Literal

from msgspec import Struct

from proxy.model import Json
from proxy.model.calls import ToolCall
from proxy.model.errors import BackendError
from proxy.model.events import Finish, Usage
from repair.internal import Rule, Scanner

Part = Literal["reasoning", "text", "call"]


class Reply(Struct, frozen=True):
    """One choice of a response.

    Its text is in two parts: `released` may have gone to the client already, and `held` waits for
    the verdict. Of a long text or reasoning that has gone out, only the end is kept.
    """

    choice: int = 0
    released: str = ""
    held: str = ""
    scanner: Scanner | None = None  # it has seen all the text, if leaked calls are rescued
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    latest: Part = "text"  # what the model wrote last
    finish: Finish | None = None
    outputs: frozenset[str] = frozenset()  # the kinds of its `Output` events
    fixes: tuple[Rule, ...] = ()
    raw_output: bytes = b""
    token_ids: tuple[int, ...] = ()  # the same, until the server has turned them into text
    raw_tokens: int = 0
    # Some tokenizers drop the space before punctuation as they turn ids into text.
    raw_may_lack_spaces: bool = False

    @property
    def text(self) -> str:
        return self.released + self.held


class Answer(Struct, frozen=True):
    """One response from the backend."""

    replies: tuple[Reply, ...]
    usage: Usage = Usage()
    error: BackendError | None = None
    complete: bool = True  # false: a stream that stopped without its last event
    was_stopped: bool = False  # by us
    is_blank: bool = False  # nothing came, or only its error
    garbled: bool = False
    fingerprint: str = ""
    response_id: str = ""
    stored_as: str = ""
    is_settled: bool = False  # by another toolmend
    thought_fields: dict[str, Json] | None = None
    size: int = 0  # bytes that wait for a verdict

    @property
    def output_tokens(self) -> int | None:
        """The reply's tokens. None if there are several replies, since usage counts them
        together."""
        return self.usage.output if len(self.replies) == 1 else None
