"""Telling early that an opener begins no attempt, so that the text after it can flow again.

Each answer depends only on a beginning of the text, so it is the same whenever it is asked for.
"""

import re
from dataclasses import replace

from repair import tokens
from repair.dialects.openers import Opener
from repair.dialects.source import Overrun, skip
from repair.leaks import gaps
from repair.leaks.position import Positions, prose_follows_fence
from repair.leaks.quoting import Quoting
from repair.leaks.segments import Attempt, Passage, Role

# How far after an opener the answer may lie.
HORIZON = 1 << 15
_NEAR = 1 << 12
_MAX_DRAFTS = 8
# Words for the user are held for at most this many characters, to see whether a call follows them.
_LONGEST_PREAMBLE = 512
_FRAMES = tokens.CHANNELS | tokens.PREAMBLES

# The end of a line, and the end of a paragraph. Each match includes the next visible character,
# which may show that the call goes on.
_WINDOW_ENDS = (re.compile(r"\n\s*+\S"), re.compile(r"\n[ \t\r]*+\n\s*+\S"))
_SPACE = re.compile(r"\s*+")


def early_release(positions: Positions, opener: Opener, place: Quoting) -> Passage | None:
    text = positions.source.text
    if opener.body == "thought":
        return _thought_before_words(positions, opener)
    if opener.fence:
        is_example = prose_follows_fence(text[: opener.start + HORIZON], opener)
        return Passage(opener.start, opener.start + 1, Role.WORDS) if is_example else None
    if not (opener.native and place.starts_line):
        for window_end in _WINDOW_ENDS:
            end = window_end.search(text, opener.body_start, opener.start + _NEAR)
            if end and (passage := _whole_passage(positions.up_to(end.end()), opener, place)):
                return passage
    return _drafts(positions, opener)


def whole_attempt(positions: Positions, opener: Opener, place: Quoting) -> Attempt | None:
    """The attempt at `opener`, if it can be read and surely ends within a few lines.

    This is for a call that is only shown, whose text may go out as soon as its end is known.
    """
    text, limit = positions.source.text, opener.start + _NEAR
    if opener.fence or opener.body == "thought":
        return None
    after_its_closer = re.compile(rf"(?:{opener.closer})\s*+\S")
    ends = (
        each.search(text, opener.body_start, limit) for each in (after_its_closer, *_WINDOW_ENDS)
    )
    for end in sorted(each.end() for each in ends if each):
        window = positions.up_to(end)
        segment = window.segment(opener, place)
        is_read = isinstance(segment, Attempt) and not any(
            c.arguments.refusal for c in segment.calls
        )
        if isinstance(segment, Attempt) and is_read and not window.may_run_on(segment.end):
            return segment
    return None


def thought_tokens(text: str, opener: Opener) -> list[tuple[int, int]]:
    """The spans of the tokens around a thought: its lead and opener, and its closer if any."""
    tag = next(each for each in _FRAMES if text.startswith(each, opener.body_start))
    start, closer = opener.body_start + len(tag), _FRAMES[tag]
    end = text.find(closer, start)
    return [(opener.start, start), *([(end, end + len(closer))] if end >= 0 else [])]


def _whole_passage(window: Positions, opener: Opener, place: Quoting) -> Passage | None:
    """The passage at `opener`, if it is a mention or ordinary data that ends inside `window`."""
    segment = window.segment(opener, place)
    if isinstance(segment, Attempt) or not segment.is_final:
        return None
    is_code = segment.end <= opener.body_start + 1
    return segment if is_code or not window.may_run_on(segment.end) else None


def _thought_before_words(positions: Positions, opener: Opener) -> Passage | None:
    """A passage for the opener of a thought or preamble, if its tokens will stay in the text.

    They are removed only if a call follows directly. The result is None while one still may.
    """
    text = positions.source.text[: opener.start + HORIZON]
    opening, *closing = thought_tokens(text, opener)
    words_end = closing[0][1] if closing else len(text)
    is_preamble = text.startswith(tuple(tokens.PREAMBLES), opener.body_start)
    if is_preamble and words_end > opening[1] + _LONGEST_PREAMBLE:
        return Passage(*opening, Role.WORDS)
    if not closing or positions.openers.at(text, skip(_SPACE, text, closing[0][1]), partial=True):
        return None
    return Passage(*opening, Role.WORDS)


def _drafts(positions: Positions, opener: Opener) -> Passage | None:
    """A passage for complete calls that the end of a thought follows, since those are drafts.

    After an incomplete call the result is None, because the thought's end may be text in a value.
    """
    text = positions.source.text
    tag = gaps.thought_end(text, opener.start, opener.start + HORIZON)
    # A token that ends a message also ends a call's own message, so it does not prove a draft.
    if tag is None or tag["message_end"] or (end := tag.start()) <= opener.body_start:
        return None
    # A backtick may still follow, and make the tag inline code.
    if tag.end() == len(text) and "`" in text[opener.start : end]:
        return None
    thought, place = positions.up_to(end), Quoting()
    overruns: tuple[Overrun, ...] = ()
    draft = opener
    for _ in range(_MAX_DRAFTS):
        segment = thought.segment(replace(draft, fence=""), place)
        if not isinstance(segment, Attempt) or any(c.arguments.refusal for c in segment.calls):
            return None
        overruns += segment.overruns
        following = positions.openers.next(thought.source.text, segment.end)
        if following is None:
            return Passage(opener.start, end, Role.EXAMPLE, overruns=overruns)
        draft = following
    return None
