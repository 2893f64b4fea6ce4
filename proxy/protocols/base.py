"""What every protocol provides for a request and its plain response."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import ClassVar

from msgspec import Raw, Struct

from proxy import rawjson
from proxy.errors import ApiError
from proxy.protocols.stream import Stream
from proxy.reply import Answer, Reply, Result, WireCall
from repair.values import Json

NULL = Raw(b"null")


class Body(Struct, gc=False):
    """The fields that every protocol's request has. Those that we do not name are only skimmed."""

    model: str | None = None
    tools: Raw = NULL
    tool_choice: Json = None
    stream: Json = None


class Request(ABC):
    """A client's request. Building one raises one of `rawjson.UNREADABLE` if it is odd.

    The defaults are those of Chat Completions, which the others mostly follow.
    """

    name: ClassVar[str]
    path: ClassVar[str]
    history_key: ClassVar[str] = "messages"
    arguments_key: ClassVar[str] = "arguments"
    arguments_are_text: ClassVar[bool] = True
    text_type: ClassVar[str] = "text"
    output_tokens_key: ClassVar[str] = "output_tokens"
    has_logprobs: ClassVar[bool] = False
    stream_fields: ClassVar[tuple[str, ...]] = ()  # only valid when streaming

    model: str
    streamed: bool
    tools: Raw
    choice = "auto"  # or none, or required
    forced: str | None = None
    token_limit: Json = None
    limit_binds_ollama = True
    choices: Json = 1
    formatted = False  # the client asked for structured text
    wants_logprobs = False
    after_tool_result = False
    poisoned = False  # an earlier call's arguments may be broken

    @abstractmethod
    def __init__(self, body: bytes) -> None: ...

    def _take(self, fields: Body) -> None:
        self.model, self.tools, self.streamed = (
            fields.model or "",
            fields.tools,
            bool(fields.stream),
        )
        tool_choice = fields.tool_choice
        if isinstance(tool_choice, dict):
            kind = tool_choice.get("type")
            if kind in ("function", "tool"):
                self.forced = (tool_choice.get("function") or tool_choice).get("name")
                kind = "required"
            tool_choice = (tool_choice.get("allowed_tools") or tool_choice).get("mode", kind)
        if tool_choice in ("none", "required", "any"):
            self.choice = "none" if tool_choice == "none" else "required"

    @staticmethod
    def function(tool: Json) -> Json:
        """The OpenAI function definition that `tool` stands for, or None for another kind."""
        return tool.get("function", tool) if tool.get("type", "function") == "function" else None

    @staticmethod
    def tool_name(tool: Json) -> Json:
        return (tool.get("function") or tool.get("custom") or tool).get("name")

    def earlier_calls(self, entry: Raw) -> Iterator[Raw]:
        """Each object in one history entry that holds a call's name and arguments."""
        calls = rawjson.members(entry).get("tool_calls", NULL)
        for call in rawjson.items(calls) if calls != NULL else ():
            if function := rawjson.members(call).get("function"):
                yield function

    @abstractmethod
    def exchange(self, text: str, results: list[tuple[WireCall, str]]) -> list[Json]:
        """History entries for an assistant's turn and a result for each of its calls."""

    def with_note(self, last: Json, note: str) -> list[Json]:
        """The last history entry with `note` added to it, or after it."""
        content = last.get("content")
        if last.get("role") not in ("user", "tool") or not isinstance(content, str | list):
            return [last, {"role": "user", "content": note}]
        if isinstance(content, str):
            return [{**last, "content": f"{content}\n\n{note}"}]
        return [{**last, "content": [*content, {"type": self.text_type, "text": note}]}]

    @abstractmethod
    def constraint(self, schema: Json) -> dict[str, Json]:
        """The fields that make the reply's text follow `schema`."""

    @abstractmethod
    def read(self, body: bytes) -> Answer: ...

    @abstractmethod
    def blank(self) -> dict[str, Json]:
        """A response with nothing in it, for when the backend gave only an error."""

    @abstractmethod
    def write(self, answer: Answer, result: Result) -> None:
        """Make `answer.document` say what `result` says."""

    @abstractmethod
    def stream(self, new_reply: Callable[[], Reply], hide_logprobs: bool = False) -> Stream: ...

    def without_logprobs(self, document: dict[str, Json]) -> None:
        document.pop("logprobs", None)

    @staticmethod
    def error(error: ApiError) -> dict[str, Json]:
        kind = "invalid_request_error" if error.status < 500 else "api_error"
        return {
            "error": {"message": error.message, "type": kind, "param": None, "code": error.code}
        }


def rewrite_texts(parts: Iterable[dict[str, Json]], text: str) -> str:
    """Spread `text` over a reply's text parts, and return what none of them could take.

    Each part keeps its text for as long as that agrees; the first that differs takes the rest.
    """
    parts = list(parts)
    for index, part in enumerate(parts):
        agrees = text.startswith(part["text"]) and index < len(parts) - 1
        part["text"] = part["text"] if agrees else text
        text = text[len(part["text"]) :]
    return text
