"""The rules for calls that were written as text."""

from repair.registry import Table

_LEAKS = Table("leaks")


LEAKED_CALL = _LEAKS.declare(
    "leaked-call",
    "turned text into a call",
    "An attempt at a call, written as text, became a call. Without this rule no text does.",
)
UNMARKED_CALL = _LEAKS.declare(
    "unmarked-call",
    "read a call that had no markup of a model's own",
    "JSON, a Python call or an improvised tag named a declared tool, on lines of its own. "
    "Without this rule it stays text.",
)
SHOWN_CALL = _LEAKS.declare(
    "shown-call",
    "left a call that was only proposed or shown as text",
    "It stands beside a question or a request to the user, or is introduced as an example, or the "
    "user asked only to see it. The text is not changed. Without this rule the call runs.",
)
BARE_ARGUMENTS = _LEAKS.declare(
    "bare-arguments",
    "read the reply as the arguments of the tool that was demanded",
    "`tool_choice` demands a call, one tool is possible, and the reply is one object that fits it.",
)
MARKDOWN_ESCAPE = _LEAKS.declare(
    "markdown-escape",
    "read \\_ in a name as _",
    "A tool's or a parameter's name had its underscores escaped for Markdown.",
)
CALL_STRINGS = _LEAKS.declare(
    "call-strings",
    "read Python calls from a list of strings",
    "Each string of a list was exactly one Python call.",
)
UNPAIRED_TAG = _LEAKS.declare(
    "unpaired-tag",
    "read a parameter with a tag too few or too many",
    "A parameter's tag was missing or doubled, and its value still had one possible end.",
)
TAG_LAYOUT = _LEAKS.declare(
    "tag-layout",
    "removed the layout around a tagged value",
    "Line breaks or indentation stood around a path, a one-line command or query, or a value that "
    "is no text. Around other text they have two readings.",
)
RESPELLED_CALL = _LEAKS.declare(
    "respelled-call",
    "dropped a call that was only written again",
    "The same call in two spellings, or restated in an explanation, is one call. "
    "Without this rule both are delivered.",
)
