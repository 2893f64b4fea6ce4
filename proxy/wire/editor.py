"""Reading a client's request, and editing it. What is not edited keeps its bytes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Literal

from msgspec import Raw, Struct

from proxy.model import Json, edits
from proxy.model.calls import DeclaredTool, ToolKind
from proxy.model.edits import Edit
from proxy.model.history import CallTurn, HistoryFormat, Part, Result, Said
from proxy.model.request import EQUAL_CALLS, Message, Request, ToolChoice
from proxy.wire import rawjson
from proxy.wire.rawjson import NULL, without

Fields = dict[str, Json]
# From a tool and its entry in `tools` to a new entry, or to None.
ToolChange = Callable[[DeclaredTool, Json], Json]
_NEED_TOOLS = ("tools", "tool_choice", "parallel_tool_calls")
_PEEK_KEYS = {
    "logprobs": "logprobs",
    "token ids": "return_token_ids",
    "messages": "enable_response_messages",
}
_AUTO = ToolChoice()


class CommonFields(Struct, gc=False):
    """The fields that every protocol's request has. Those that we do not name are only skimmed."""

    model: str | None = None
    tools: Raw = NULL
    tool_choice: Json = None
    stream: Json = None


class Editor(ABC):
    """Reads one request, and makes edited copies of it.

    Building one raises one of `rawjson.UNREADABLE` if the request has an unexpected shape. The
    defaults here are those of Chat Completions, which the other protocols mostly follow.
    """

    history: ClassVar[HistoryFormat]
    schema_key: ClassVar[str] = "parameters"
    usage_is_optional: ClassVar[bool] = False  # in a stream
    effort_path: ClassVar[tuple[str, ...]] = ("reasoning_effort",)
    limit_keys: ClassVar[tuple[str, ...]] = ("max_tokens", "max_completion_tokens")

    def __init__(self, body: bytes, skimmed: tuple[Request, Raw] | None = None) -> None:
        self.body = body
        self.request, self.raw_tools = skimmed or self._skim(body)

    def tools(self) -> list[DeclaredTool]:
        """An entry that cannot be read declares nothing."""
        entries = rawjson.loads(self.raw_tools)
        return self._declared(entries) if isinstance(entries, list) else []

    def conversation(self) -> list[Message]:
        """The history as messages, or an empty list if it cannot be read. This parses the whole
        request."""
        try:
            parts = self._parts(rawjson.members(self.body))
        except rawjson.UNREADABLE as error:
            rawjson.log_unreadable("the request's history", error)
            return []
        return [message for part in parts for message in _messages(part)]

    def edit(self, wanted: Sequence[Edit], mends: Sequence[Edit] = ()) -> tuple[bytes, list[int]]:
        """The body with all these edits, and the places in `mends` of those that changed it."""
        if not mends and wanted and (added := self._as_new_members(wanted)):
            start = memoryview(self.body)[: self.body.rindex(b"}")]
            return b"".join((start, b",", rawjson.dumps(added)[1:])), []
        fields = original = rawjson.members(self.body)
        for edit in wanted:
            fields = self._edited(fields, edit)
        made = []
        for index, mend in enumerate(mends):
            try:
                before, fields = fields, self._edited(fields, mend)
                made += [] if fields is before else [index]
            except rawjson.UNREADABLE as error:
                rawjson.log_unreadable("a request that needs a mend", error)
        return self.body if fields is original else rawjson.dumps(fields), made

    def _as_new_members(self, wanted: Sequence[Edit]) -> Fields | None:
        """The members to append, if that is all that these edits need. It spares a parse.

        Every request to vLLM asks for token ids. If that key then stands twice, vLLM takes the
        last.
        """
        added: Fields = {}
        for edit in wanted:
            lacks_a_limit = self.request.is_translated and self.request.token_limit is None
            if edit != edits.Peek("token ids") and not (
                isinstance(edit, edits.LimitTokens) and lacks_a_limit
            ):
                return None
            added = self._edited(added, edit)
        return added

    def _edited(self, fields: Fields, edit: Edit) -> Fields:
        """The request's fields after one edit. If that changes nothing, it is the very same
        object."""
        match edit:
            case edits.OnlyTools(names):
                return self._with_tools(
                    fields, lambda t, entry: entry if t.full_name in names else None
                )
            case edits.Schemas(schemas):
                return self._with_tools(
                    fields, lambda t, entry: self._with_schema(entry, schemas.get(t.full_name))
                )
            case edits.Peek(way):
                return fields | {_PEEK_KEYS[way]: True}
            case edits.CountTokens():
                options = (parsed(fields.get("stream_options")) or {}) | {"include_usage": True}
                return fields | {"stream_options": options} if self.usage_is_optional else fields
            case edits.Streamed():
                return fields | {"stream": True}
            case edits.Unstreamed():
                return without(fields, "stream_options") | {"stream": False}
            case edits.BuildOn(response_id):
                return fields | {"previous_response_id": response_id}
            case edits.Replay():
                return fields | {self.history.key: self._entries(fields) + self._replayed(edit)}
            case edits.Note(text):
                *earlier, last = self._entries(fields) or [{"role": "user", "content": ""}]
                return fields | {self.history.key: earlier + self._noted(parsed(last), text)}
            case edits.Constrain(schema):
                return without(fields, *_NEED_TOOLS) | self._constraint(schema)
            case edits.Force():
                return fields | self._forcing(edit)
            case edits.LimitTokens(tokens):
                keys = [key for key in self.limit_keys if key in fields] or self.limit_keys[:1]
                return fields | dict.fromkeys(keys, tokens)
            case edits.Reshape(change):
                return self._with_parts(fields, change)
            case edits.Efforts(levels):
                return _with_effort(fields, self.effort_path, levels)
            case edits.ToolsAsText(rewrite, describe):
                fields = self._with_parts(fields, rewrite)
                if fields.keys().isdisjoint(_NEED_TOOLS):
                    return fields
                return self._with_parts(without(fields, *_NEED_TOOLS), describe)

    def _with_tools(self, fields: Fields, change: ToolChange) -> Fields:
        entries = parsed(fields.get("tools"))
        if entries is None:
            return fields
        changed = self._changed_tools(entries if isinstance(entries, list) else [], change)
        if not changed:
            return without(fields, *_NEED_TOOLS)
        return fields if changed == entries else fields | {"tools": changed}

    def _changed_tools(self, entries: list[Json], change: ToolChange) -> list[Json]:
        changed = (
            change(self._tool(entry) or DeclaredTool("", "opaque"), entry) for entry in entries
        )
        return [entry for entry in changed if entry is not None]

    def _with_schema(self, entry: Json, schema: Json) -> Json:
        if schema is None:
            return entry
        if "function" in entry:
            return entry | {"function": self._with_schema(entry["function"], schema)}
        return entry | {self.schema_key: schema}

    def _with_parts(self, fields: Fields, change: edits.HistoryChange) -> Fields:
        parts = self._parts(fields)
        changed = change(parts, self.history)
        return fields if changed == parts else fields | self.history.write(changed)

    def _parts(self, fields: Fields) -> list[Part]:
        system = parsed(fields.get(self.history.system_key))
        return self.history.read(list(map(parsed, self._entries(fields))), system)

    def _entries(self, fields: Fields) -> list[Json]:
        """The history's entries, which stay unparsed if they are."""
        history = fields.get(self.history.key)
        if isinstance(history, Raw) and rawjson.opens_with(history, "["):
            return list(rawjson.items(history))
        history = parsed(history)
        return (
            history if isinstance(history, list) else [{"role": "user", "content": history or ""}]
        )

    def _declared(self, entries: list[Json]) -> list[DeclaredTool]:
        return [tool for entry in entries if (tool := self._tool(entry))]

    def _tool(self, entry: Json) -> DeclaredTool | None:
        try:
            tool = self._read_tool(entry)
        except rawjson.UNREADABLE:
            return None
        return tool if isinstance(tool.name, str) else None

    def _read_tool(self, entry: Json) -> DeclaredTool:
        kind = entry.get("type", "function")
        definition = entry.get(kind, entry)
        known: ToolKind = kind if kind in ("function", "custom") else "opaque"
        return DeclaredTool(definition["name"], known, definition)

    def _noted(self, last: Json, note: str) -> list[Json]:
        """The last history entry with `note` added to it, or after it."""
        content = last.get("content")
        if last.get("role") not in ("user", "tool") or not isinstance(content, str | list):
            return [last, {"role": "user", "content": note}]
        return [last | {"content": self._appended(content, note)}]

    def _appended(self, content: str | list[Json], note: str) -> Json:
        return self.history.content("user", content, note)

    def _forcing(self, force: edits.Force) -> Fields:
        function = {"name": force.name, "parameters": force.schema, "strict": True}
        named = {"type": "function", "function": {"name": force.name}}
        tools = [{"type": "function", "function": function}]
        return {"tools": tools, "tool_choice": named if force.demand == "named" else "required"}

    @abstractmethod
    def _skim(self, body: bytes) -> tuple[Request, Raw]:
        """The request, and the text of its tools."""

    @abstractmethod
    def _replayed(self, replay: edits.Replay) -> list[Json]: ...

    @abstractmethod
    def _constraint(self, schema: Json) -> Fields: ...


def tool_choice(value: Json) -> ToolChoice:
    """Any protocol's `tool_choice`."""
    if not isinstance(value, dict):
        return ToolChoice(value) if value in ("none", "required") else _AUTO
    kind = value.get("type")
    details = value.get(kind, value) if isinstance(kind, str) else value
    if kind == "allowed_tools":
        names = (each.get(each.get("type"), each).get("name") for each in details["tools"])
        return ToolChoice(tool_choice(details.get("mode")).mode, tuple(filter(None, names)))
    if kind in ("function", "tool", "custom"):
        return ToolChoice("required", (str(details["name"]),) if "name" in details else None)
    return ToolChoice("required") if kind == "any" else tool_choice(kind)


def with_sound_arguments(
    holder: Fields, key: str, form: Literal["text", "object"], mend: Callable[[str], str]
) -> Fields:
    """`holder` is an earlier call, which must have a JSON object under `key`, in this `form`.

    If it has not, `mend` is given the text of what is there, and returns that of an object.
    """
    value = holder.get(key)
    if rawjson.is_object(value) if form == "text" else isinstance(value, dict):
        return holder
    text = mend(rawjson.text_of_value(value))
    return holder | {key: text if form == "text" else Raw(text)}


def ends_in_equals(arguments: Sequence[object]) -> bool:
    return bool(arguments) and arguments[-EQUAL_CALLS:].count(arguments[-1]) == EQUAL_CALLS


def _with_effort(fields: Fields, path: Sequence[str], levels: frozenset[str]) -> Fields:
    key, *inner = path
    value = parsed(fields.get(key))
    if inner:
        changed = _with_effort(value, inner, levels) if isinstance(value, dict) else value
        return fields if changed is value else fields | {key: changed}
    if value is None or value in levels:
        return fields
    at = edits.EFFORTS.index(value)
    taken = (level for level in edits.EFFORTS if level in levels)
    nearest = min(taken, key=lambda level: abs(edits.EFFORTS.index(level) - at), default=None)
    return fields | {key: nearest} if nearest else without(fields, key)


def _messages(part: Part) -> list[Message]:
    if isinstance(part, Said):
        role: Json = part.role if part.role in ("user", "assistant") else "system"
        return [Message(role, _text_of(part.content), has_media=_has_media(part))]
    if not isinstance(part, CallTurn):
        return []
    results = [Message("tool", _text_of(r.content), has_media=_has_media(r)) for r in part.results]
    turn = Message("assistant", _text_of(part.said.content), part.calls)
    return [turn, *results] if part.calls else results


def _text_of(content: Json) -> str:
    """The text in a message's content, which is a string or a list of parts."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text_of, content)))
    if isinstance(content, dict):
        return _text_of(content.get("text"))
    return content if isinstance(content, str) else ""


def _has_media(entry: Said | Result) -> bool:
    """Ollama keeps images beside the content, and the other protocols among its parts."""
    parts = entry.content if isinstance(entry.content, list) else ()
    has_images = isinstance(entry.source, dict) and entry.source.get("images")
    is_seen = entry.role != "assistant" if isinstance(entry, Said) else True
    return is_seen and bool(
        has_images or any(isinstance(p, dict) and "text" not in p for p in parts)
    )


def parsed(value: Json) -> Json:
    return rawjson.loads_to_rewrite(value) if isinstance(value, Raw) else value


def model_in(body: bytes) -> str:
    """The model that any request names, however odd the rest of it is."""
    try:
        return str(rawjson.loads(rawjson.members(body)["model"]))
    except rawjson.UNREADABLE:
        return ""


def with_model(body: bytes, model: str) -> bytes:
    """A body that names no model, or is no JSON, stays as it is."""
    if model_in(body) in ("", model):
        return body
    return rawjson.dumps(rawjson.members(body) | {"model": model})
