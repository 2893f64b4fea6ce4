"""The rules that the proxy adds to the cascade's: those about a whole reply, and the request."""

from repair.internal import Table

_FIXES, _REPAIRS, _REFUSALS = Table("reply", "fix"), Table("reply"), Table("reply", "refusal")
_MENDS, _STALLS = Table("request"), Table("stall")

CALL_ENVELOPE = _FIXES.declare(
    "call-envelope",
    "put right a call's id, index or type",
    "Clients need a type, a dense index and an id of its own on each call.",
)
FINISH_REASON = _FIXES.declare(
    "finish-reason",
    "put right the finish reason",
    "It must agree with the calls. A cut or halted reply keeps its own.",
)
RESENT_ARGUMENTS = _FIXES.declare(
    "resent-arguments",
    "read arguments that were sent again as one",
    "The streamed pieces do not parse, they begin again, and the last run is whole.",
)
CONSTRAINED = _FIXES.declare(
    "constrained",
    "took the faulty arguments from a reply under response_format",
    "It needs `constrain`. The valid arguments keep their values.",
)
REPEATED_MARKUP = _FIXES.declare(
    "repeated-markup",
    "removed markup that repeats a call",
    "The text spells out a call that the server parsed too.",
)
REPEATED_CALL = _REPAIRS.declare(
    "repeated-call", "read identical calls as one", "Only under `parallel_tool_calls: false`."
)
RECOVERED_CALL = _REPAIRS.declare(
    "recovered-call",
    "read a call from the model's raw text",
    "The server's parser lost the call or a part of it, or the call was cut or malformed.",
)
UNREAD_ATTEMPT = _REPAIRS.declare(
    "unread-attempt",
    "asked again for a call in a form that could not be read",
    "Only a call to that tool is accepted. Failing that, the reply goes out as it came.",
)
QUOTED_CALL = _REPAIRS.declare(
    "quoted-call",
    "withheld a call that the server made of a quotation",
    "The raw text shows that it was quoted, drafted, copied from a tool's result, or made after a "
    "result that the model invented. The model is asked once to go on.",
)
INVENTED_VALUE = _REPAIRS.declare(
    "invented-value",
    "withheld a re-ask's call whose value nobody gave",
    "A missing value came back as a placeholder, or as a number or a single word that stands "
    "nowhere in the request or the first answer. The model is told to ask the user.",
)
CHANGED_PLAN = _FIXES.declare(
    "changed-plan",
    "delivered a re-ask's calls in place of the first answer's",
    "The re-ask left out a refused call and made others, so no call of the first answer runs.",
)
TOOL_NAMESPACE = _REPAIRS.declare(
    "tool-namespace",
    "gave the call its tool's namespace",
    "One declared tool fits the name, bare or joined to its namespace.",
)
FORMER_NAME = _REPAIRS.declare(
    "former-name",
    "gave a tool its present name",
    "The client has renamed the tool, and still runs it under its former name.",
)
CUSTOM_CALL = _REPAIRS.declare(
    "custom-call",
    "made a function call into the custom call",
    "The tool takes free text, and the model gave exactly one string.",
)
REUSED_ID = _FIXES.declare(
    "reused-id",
    "gave the call a new id",
    "The history holds that id already, and agents pair results by id. Kimi's form is kept.",
)
ERROR_CALL = _FIXES.declare(
    "error-call",
    "sent the coaching in a call that cannot run",
    "It is the last resort of `on_failure: tool` and `on_failure: call`.",
)
SWALLOWED = _REFUSALS.declare(
    "swallowed",
    "the server's parser swallowed a call",
    "The reply is empty, stops without a finish reason, or is a parser's error.",
)
TOOL_CHOICE = _REFUSALS.declare(
    "tool-choice",
    "the reply does not obey tool_choice",
    "It calls a tool that the client ruled out, or none where one was demanded.",
)
NOT_ALLOWED = _REFUSALS.declare(
    "not-allowed",
    "the profile does not allow this tool",
    "The tool is not in the profile's `tools`.",
)
INVALID_UTF8 = _REFUSALS.declare(
    "invalid-utf8", "the call's bytes are not UTF-8", "Some character of it is lost."
)
TOO_MANY_CALLS = _REFUSALS.declare(
    "too-many-calls", "the reply has too many calls", "It has over 128."
)
INTERNAL_ERROR = _REFUSALS.declare(
    "internal-error", "a rule failed", "A rule raised, and the call was not valid as sent."
)

RUNAWAY = _STALLS.declare(
    "runaway",
    "the reply ran into a loop",
    "Reasoning or text ends in one block of up to 8,000 characters, 8 times or more. The repeats "
    "cover 8,000 characters, or 2,000 in a reply that met its token limit. In visible text a block "
    "with no letter is a grid or a blank table, and takes 64,000. The stream is closed, and the "
    "model is asked once more. Failing that, the reply finishes as `length`.",
)
FLOOD = _STALLS.declare(
    "flood",
    "the reply made one call again and again",
    "It has 25 or more equal calls in a row, or 8 in a reply that met its token limit. The stream "
    "is closed. They are one refused call, and the calls after them do not run.",
)
NOTHING_SAID = _STALLS.declare(
    "nothing-said",
    "the reply was reasoning with no answer",
    "One re-ask carries the reasoning, and words or calls both count. Failing that, the reply "
    "goes out as it came.",
)
EMPTY_200 = _STALLS.declare(
    "empty-200",
    "the backend sent nothing under status 200",
    "There is no body, or only an error with a 5xx code. The request is sent once more.",
)
SILENCE = _STALLS.declare(
    "silence",
    "the backend was silent",
    "A stream gets a heartbeat after each 10 s without an event. After 45 s without the "
    "backend's headers it is opened, and a later error goes out as an event.",
)
HOLD_PROGRESS = _STALLS.declare(
    "hold-progress",
    "a call took long to write",
    "With each heartbeat, Claude Code is told how many tokens are held, so that its counter moves.",
)
REPEATING_ARGUMENTS = _STALLS.declare(
    "repeating-arguments",
    "a call's arguments end in a loop",
    "The sign is that of `runaway`. It is only counted, since files repeat.",
)
TURN_LOOP = _STALLS.declare(
    "turn-loop",
    "the agent makes one call turn after turn",
    "It is the fourth equal call in a row, and the three before had equal results. It is only "
    "counted and logged, since polling looks the same.",
)

HISTORY_ARGUMENTS = _MENDS.declare(
    "history-arguments",
    "mended an earlier call's arguments in the request",
    "Servers reject a whole conversation for one call whose arguments are no object.",
)
SYSTEM_FIRST = _MENDS.declare(
    "system-first",
    "put the system messages first",
    "For “System message must be at the beginning”. Those at the start become one, and a "
    "later one becomes a user's message in its place.",
)
ALTERNATE_ROLES = _MENDS.declare(
    "alternate-roles",
    "made the roles alternate",
    "For “roles must alternate”. Neighbours of one role are merged, and a user's message "
    "after a tool result joins that result.",
)
NULL_CONTENT = _MENDS.declare(
    "null-content",
    "wrote an empty string for null content",
    "For Ollama's “invalid message content type”.",
)
CALLS_ALONE = _MENDS.declare(
    "calls-alone",
    "moved text beside earlier calls into their result",
    "For Mistral's “either content or tool_calls”.",
)
ONE_CALL_A_TURN = _MENDS.declare(
    "one-call-a-turn",
    "gave each earlier call a turn of its own",
    "For Llama's “only supports single tool-calls”.",
)
USER_TURN = _MENDS.declare(
    "user-turn",
    "added a user's turn",
    "For “no user query found”. It says “Begin.”, and follows the system prompt.",
)
ONE_LAST_TURN = _MENDS.declare(
    "one-last-turn",
    "dropped or merged the model's turns at the end",
    "For llama.cpp's errors about them. An empty one goes and several become one. One with text "
    "is a prefill, and its error is relayed.",
)
SHORT_IDS = _MENDS.declare(
    "short-ids",
    "hashed the ids of earlier calls",
    "For Mistral's “alphanumeric strings with length 9”. An id gives the same hash in each turn.",
)
IMAGES_APART = _MENDS.declare(
    "images-apart",
    "moved images from results to a user's turn after them",
    "For a server that takes only text in a result.",
)
NEAREST_EFFORT = _MENDS.declare(
    "nearest-effort",
    "changed the reasoning effort",
    "To the nearest that the error lists, and the lower of two. If it lists none, to low, medium "
    "or high. For a model that cannot think, the field goes.",
)
PLAINER_SCHEMA = _MENDS.declare(
    "plainer-schema",
    "offered a plainer schema",
    "For an error about a schema or a grammar. What is unsound goes, and so do patterns, "
    "dangling references, empty enums and lengths over 100.",
)
BARE_SCHEMA = _MENDS.declare(
    "bare-schema",
    "offered only a schema's shape",
    "If the plainer one fails too. Types, properties, items, choices and descriptions stay.",
)
INLINE_REFS = _MENDS.declare(
    "inline-refs",
    "inlined a schema's references",
    "Always for Ollama, which drops `$ref` before the model sees it. It stops at "
    "recursion, and at 2,000 subschemas.",
)
PROMPTED_TOOLS = _MENDS.declare(
    "prompted-tools",
    "described the tools in the prompt",
    "For “does not support tools”. Earlier calls and results are written as text, and "
    "calls are read from the reply. It needs `rescue`.",
)
