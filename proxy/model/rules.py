"""The rules about a whole reply, which the proxy adds to the cascade's.

Each rule that mends a request is declared with its code, in `proxy.turn.request`.
"""

from repair.internal import Table

_FIXES, _REPAIRS, _REFUSALS = Table("reply", "fix"), Table("reply"), Table("reply", "refusal")
_STALLS = Table("stall")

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

FULL_WINDOW = Table("request").declare(
    "full-window",
    "told the agent that the context window is full",
    "A known coding agent gets the server's error in the form at which it compacts its history. "
    "So does one whose prompt Ollama has cut. Other clients get the server's answer as it came.",
)
