"""Whether the words around a call only propose it or show it, so that it must stay text.

A model that writes "Do you want me to cancel it?" and then a call has not made that call. Without
a proxy the user would get to answer, and with one the user must too.
"""

import re
from collections.abc import Callable, Iterable

from repair import tokens
from repair.leaks.cues import has_cue

# Only this many characters on each side of a call are read, so that the cost stays linear.
NEAR = 1500
_NEAR_PARAGRAPHS = 2

# Words on the far side of a thought's edge or of a tool's result are not said about the call.
_THOUGHT_END = re.compile(f"{tokens.THOUGHT_END_PATTERN}|{tokens.MESSAGE_END_PATTERN}")
_THOUGHT_OR_RESULT = re.compile(f"{tokens.THOUGHT_PATTERN}|{tokens.RESULT_PATTERN}|\nObservation:")
# Code, addresses, tokens and quoted phrases are not the writer's own words: a search for
# "who wrote it?" asks the user nothing. One quoted word stays, as in: reply with "yes".
_NOT_OWN_WORDS = re.compile(
    r"```.*?(?:```|\Z)|`[^`\n]*+`|(?<=://)\S*[\w/=]"
    rf"|{tokens.FRAME_PATTERN}|{tokens.SPECIAL_PATTERN}|{tokens.CLOSING_TAG_PATTERN}"
    r"""|(?<=[ :：])["“«「](?!\w++["”»」])[^"”»」\n]*+["”»」]""",
    re.DOTALL,
)
# Agents add their own notes, and whole files, to the user's message in such a tag.
_AGENTS_NOTE = re.compile(r"<system-reminder>.*?(?:</system-reminder>|\Z)", re.DOTALL)
_BLANK_LINE = re.compile(r"\n[ \t\r]*+\n")
_SENTENCE_END = re.compile(r"(?<=[.!?؟])(?<!e\.g\.)[*_]*+\s|(?<=[。！？])|\n")
_LIST_ITEM = re.compile(r"\s*+(?:[-+*•|]|\d++[.)]|[a-zA-Z][.)])\s")
_WORD = re.compile(r"[^\W\d_]{2}")
# After its mark, a question may have emphasis, an emoji, or its answers: "Go on? (yes/no)"
_QUESTION_END = re.compile(r"[?？؟\N{GREEK QUESTION MARK}][^\w(（]{0,16}+(?:[(（][^)）]*+\W*+)?\Z")


def waits_for_the_user(words: str) -> bool:
    """Whether `words` end in a question, or near their end ask the user for something."""
    paragraphs = _paragraphs(_THOUGHT_END.split(words[-NEAR:])[-1])
    near = _nearest(reversed(paragraphs))[::-1]
    return _ends_in_a_question(near) or _asks_the_user(near)


def goes_on_to_ask(words: str) -> bool:
    """The same test for the words after a call, of which the first are the nearest."""
    near = _nearest(_paragraphs(_THOUGHT_OR_RESULT.split(words[:NEAR], 1)[0]))
    return _ends_in_a_question(near[:1]) or _ends_in_a_question(near) or _asks_the_user(near)


def only_shows_what_follows(words: str) -> bool:
    """Whether a call that comes right after `words` is a proposal or an example."""
    said = "\n".join(_paragraphs(_THOUGHT_END.split(words[-NEAR:])[-1]))
    sentences = list(filter(_WORD.search, _SENTENCE_END.split(said)))
    return bool(sentences) and (has_cue("example", sentences[-1]) or waits_for_the_user(words))


def asks_only_to_see(message: str) -> bool:
    """Whether the user's message asks to see a call, or says not to run it.

    Of a long message only the two ends are read, since its middle is most likely a pasted file.
    """
    own = _AGENTS_NOTE.sub("", message)
    return any(has_cue("only_to_see", _own_words(end)) for end in {own[:NEAR], own[-NEAR:]})


def never() -> bool:
    return False


# Says whether the user asked only to see a call. It is a function because the answer may take a
# parse of the whole request, and most replies have no call in their text.
OnlyToSee = Callable[[], bool]


def _own_words(text: str) -> str:
    return _NOT_OWN_WORDS.sub(" ", text)


def _paragraphs(text: str) -> list[str]:
    return list(filter(_WORD.search, _BLANK_LINE.split(_own_words(text))))


def _nearest(paragraphs: Iterable[str]) -> list[str]:
    """The first few. A list does not count, since it belongs to the sentence that leads to it."""
    near, counted = [], 0
    for paragraph in paragraphs:
        if counted == _NEAR_PARAGRAPHS:
            break
        near.append(paragraph)
        counted += not _LIST_ITEM.match(paragraph)
    return near


def _ends_in_a_question(paragraphs: list[str]) -> bool:
    """A list of choices may follow the question."""
    lines = [line.rstrip() for paragraph in paragraphs for line in paragraph.split("\n")]
    for line in reversed(list(filter(_WORD.search, lines))):
        if _QUESTION_END.search(line):
            return not line.startswith("#")
        if not (_LIST_ITEM.match(line) or line.startswith(("  ", "\t"))):
            return False
    return False


def _asks_the_user(paragraphs: list[str]) -> bool:
    """A question that more words follow counts only if it addresses the user. A model also puts
    questions to itself: "Is it still pending? It is, so I cancel it." """
    text = "\n".join(paragraphs)
    questions = filter(_QUESTION_END.search, _SENTENCE_END.split(text))
    return has_cue("request", text) or any(has_cue("address", each) for each in questions)
