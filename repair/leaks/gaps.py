"""What the text between a reply's calls says about them."""

import re

from repair import tokens

_END = tokens.THOUGHT_END_PATTERN
_MESSAGE_START = r"<\|(?:message|content_\w{1,32})\|>|<\|channel>"
_THOUGHT_TAG = re.compile(
    # Inline code is passed over if it has no tag, or is tags: `build`, `<think>a</think>`
    rf"(?=[`<\[◁])(?:`[^`\n<\[◁]*+`|`(?=[<\[◁])(?:(?!{_END})[^`\n]){{0,128}}+{_END}`"
    rf"|(?P<end>{_END}|(?P<message_end>{tokens.MESSAGE_END_PATTERN}))"
    rf"|(?P<message>{_MESSAGE_START})|(?P<opener>{tokens.THOUGHT_PATTERN}))"
)
_RESULT = re.compile(rf"(?<!`){tokens.RESULT_PATTERN}|^Observation:", re.MULTILINE)
_TAG = re.compile(rf"{tokens.STRAY_PATTERN}|<[^<>\n]{{1,80}}>")
_WORD = re.compile(r"[^\W\d_]{2}")


def thought_end(text: str, start: int, end: int) -> re.Match[str] | None:
    """The first tag in this range that ends a thought which began before `start`, or None.

    A thought that both opens and ends in the range is skipped. An opening tag in the middle of a
    line opens none, since it is a mention: "The file strips <think> tags."
    """
    is_in_another = False
    for tag in _THOUGHT_TAG.finditer(text, start, end):
        if tag["message_end"] and not text.startswith("<|", tag.end()):
            continue  # no message follows, so it ends the turn
        if tag["end"] and not is_in_another:
            return tag
        if tag["end"]:
            is_in_another = False
        elif tag["message"] or (tag["opener"] and _starts_a_line(text, start, tag.start())):
            is_in_another = True
    return None


def has_a_result(gap: str) -> bool:
    """Whether a tool's result begins. After a call in the same reply, the model has made it up."""
    return _RESULT.search(gap) is not None


def has_words(gap: str) -> bool:
    """Whether `gap` holds prose. Tags do not count, nor does the start of a cut call: `{"name":
    "wr`"""
    said = _TAG.sub("", gap).lstrip()
    return not said.startswith(("<", "[", "{")) and _WORD.search(said) is not None


def _starts_a_line(text: str, start: int, pos: int) -> bool:
    before = text[max(start, pos - 64) : pos].rpartition("\n")[2]
    return not _TAG.sub("", before).strip()
