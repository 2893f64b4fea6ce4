"""The rules for calls that were written as text."""

from repair.registry import Rule, declare


def _rule(id: str, detail: str, reason: str) -> Rule:
    return declare(id, "repair", table="leaks", detail=detail, reason=reason)


LEAKED_CALL = _rule(
    "leaked-call",
    "turned text into a call",
    "An attempt at a call, written as text, became a call. Without this rule no text does.",
)
UNMARKED_CALL = _rule(
    "unmarked-call",
    "read a call that had no markup of a model's own",
    "JSON, a Python call or an improvised tag named a declared tool, on lines of its own. "
    "Without this rule it stays text.",
)
MARKDOWN_ESCAPE = _rule(
    "markdown-escape",
    "read \\_ in a name as _",
    "A tool's or a parameter's name had its underscores escaped for Markdown.",
)
CALL_STRINGS = _rule(
    "call-strings",
    "read Python calls from a list of strings",
    "Each string of a list was exactly one Python call.",
)
UNPAIRED_TAG = _rule(
    "unpaired-tag",
    "read a parameter with a tag too few or too many",
    "A parameter's tag was missing or doubled, and its value still had one possible end.",
)
RESPELLED_CALL = _rule(
    "respelled-call",
    "dropped a call that was only written again",
    "The same call in two spellings, or restated in an explanation, is one call. "
    "Without this rule both are delivered.",
)
