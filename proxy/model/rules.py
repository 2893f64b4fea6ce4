"""The rules that the proxy adds to the cascade's: those about a whole reply, and the request."""

from repair.internal import declare

CALL_ENVELOPE = declare(
    "call-envelope",
    "fix",
    table="reply",
    detail="put right a call's id, index or type",
    reason="Clients need a type, a dense index and an id of its own on each call.",
)
FINISH_REASON = declare(
    "finish-reason",
    "fix",
    table="reply",
    detail="put right the finish reason",
    reason="It must agree with the calls. A cut or halted reply keeps its own.",
)
RESENT_ARGUMENTS = declare(
    "resent-arguments",
    "fix",
    table="reply",
    detail="read arguments that were sent again as one",
    reason="The streamed pieces do not parse, they begin again, and the last run is whole.",
)
CONSTRAINED = declare(
    "constrained",
    "fix",
    table="reply",
    detail="took the faulty arguments from a reply under response_format",
    reason="It needs `constrain`. The valid arguments keep their values.",
)
REPEATED_MARKUP = declare(
    "repeated-markup",
    "fix",
    table="reply",
    detail="removed markup that repeats a call",
    reason="The text spells out a call that the server parsed too.",
)
REPEATED_CALL = declare(
    "repeated-call",
    "repair",
    table="reply",
    detail="read identical calls as one",
    reason="Only under `parallel_tool_calls: false`.",
)
RECOVERED_CALL = declare(
    "recovered-call",
    "repair",
    table="reply",
    detail="read a call from the model's raw text",
    reason="The server's parser lost the call, or made another of it.",
)
UNREAD_ATTEMPT = declare(
    "unread-attempt",
    "repair",
    table="reply",
    detail="asked again for a call in a form that could not be read",
    reason="Only a call to that tool is accepted. Failing that, the reply goes out as it came.",
)
TOOL_NAMESPACE = declare(
    "tool-namespace",
    "repair",
    table="reply",
    detail="gave the call its tool's namespace",
    reason="One declared tool fits the name, bare or joined to its namespace.",
)
FORMER_NAME = declare(
    "former-name",
    "repair",
    table="reply",
    detail="gave a tool its present name",
    reason="The client has renamed the tool, and still runs it under its former name.",
)
CUSTOM_CALL = declare(
    "custom-call",
    "repair",
    table="reply",
    detail="made a function call into the custom call",
    reason="The tool takes free text, and the model gave exactly one string.",
)
ERROR_CALL = declare(
    "error-call",
    "fix",
    table="reply",
    detail="sent the coaching as a call to toolmend_error",
    reason="It is the last resort of `on_failure: tool`.",
)
SWALLOWED = declare(
    "swallowed",
    "refusal",
    table="reply",
    detail="the server's parser swallowed a call",
    reason="The reply is empty, stops without a finish reason, or is a parser's error.",
)
TOOL_CHOICE = declare(
    "tool-choice",
    "refusal",
    table="reply",
    detail="the reply does not obey tool_choice",
    reason="It calls a tool that the client ruled out, or none where one was demanded.",
)
NOT_ALLOWED = declare(
    "not-allowed",
    "refusal",
    table="reply",
    detail="the profile does not allow this tool",
    reason="The tool is not in the profile's `tools`.",
)
INVALID_UTF8 = declare(
    "invalid-utf8",
    "refusal",
    table="reply",
    detail="the call's bytes are not UTF-8",
    reason="Some character of it is lost.",
)
TOO_MANY_CALLS = declare(
    "too-many-calls",
    "refusal",
    table="reply",
    detail="the reply has too many calls",
    reason="It has over 128.",
)
INTERNAL_ERROR = declare(
    "internal-error",
    "refusal",
    table="reply",
    detail="a rule failed",
    reason="A rule raised, and the call was not valid as sent.",
)

HISTORY_ARGUMENTS = declare(
    "history-arguments",
    "repair",
    table="request",
    detail="mended an earlier call's arguments in the request",
    reason="Servers reject a whole conversation for one call whose arguments are no object.",
)
SYSTEM_FIRST = declare(
    "system-first",
    "repair",
    table="request",
    detail="put the system messages first",
    reason="For “System message must be at the beginning”. Those at the start become one, and a "
    "later one becomes a user's message in its place.",
)
ALTERNATE_ROLES = declare(
    "alternate-roles",
    "repair",
    table="request",
    detail="made the roles alternate",
    reason="For “roles must alternate”. Neighbours of one role are merged, and a user's message "
    "after a tool result joins that result.",
)
NULL_CONTENT = declare(
    "null-content",
    "repair",
    table="request",
    detail="wrote an empty string for null content",
    reason="For Ollama's “invalid message content type”.",
)
CALLS_ALONE = declare(
    "calls-alone",
    "repair",
    table="request",
    detail="moved text beside earlier calls into their result",
    reason="For Mistral's “either content or tool_calls”.",
)
ONE_CALL_A_TURN = declare(
    "one-call-a-turn",
    "repair",
    table="request",
    detail="gave each earlier call a turn of its own",
    reason="For Llama's “only supports single tool-calls”.",
)
PLAINER_SCHEMA = declare(
    "plainer-schema",
    "repair",
    table="request",
    detail="offered a plainer schema",
    reason="For an error about a schema or a grammar. What is unsound goes, and so do patterns, "
    "dangling references, empty enums and lengths over 100.",
)
BARE_SCHEMA = declare(
    "bare-schema",
    "repair",
    table="request",
    detail="offered only a schema's shape",
    reason="If the plainer one fails too. Types, properties, items, choices and descriptions stay.",
)
INLINE_REFS = declare(
    "inline-refs",
    "repair",
    table="request",
    detail="inlined a schema's references",
    reason="Always for Ollama, which drops `$ref` before the model sees it. It stops at "
    "recursion, and at 2,000 subschemas.",
)
PROMPTED_TOOLS = declare(
    "prompted-tools",
    "repair",
    table="request",
    detail="described the tools in the prompt",
    reason="For “does not support tools”. Earlier calls and results are written as text, and "
    "calls are read from the reply. It needs `rescue`.",
)
