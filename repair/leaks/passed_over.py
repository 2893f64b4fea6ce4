"""The calls in a text that are no attempts, and whether that is beyond doubt.

To rescue a call we must be sure that it was meant, so a table above it is enough to leave it alone.
To take away one that a server has parsed, we must be as sure that it was not.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from typing import Literal, NamedTuple

from repair.dialects.blocks import read_block
from repair.dialects.openers import Opener
from repair.leaks import gaps
from repair.leaks.broken import broken
from repair.leaks.findings import Finder, Leak
from repair.leaks.hindsight import Span
from repair.leaks.position import Positions
from repair.leaks.quoting import Quoting
from repair.leaks.segments import Attempt
from repair.outcome import Refusal

Standing = Literal["open", "quoted", "draft", "echo", "after an invented result"]

_MAX_OPENERS = 32  # reading a broken block may take a pass over all the text after it
_IN_A_BLOCK_QUOTE = re.compile(r"[ \t]*+>")
# These two find a call in the middle of a sentence, as in "Never write <tool_call>…</tool_call> to
# me." They do not match one between sentences: "Let me look. <tool_call>…</tool_call> Done."
_SENTENCE_SO_FAR = re.compile(r"""[\w,，"'“‘«「(*] ?\Z""")
_SENTENCE_GOES_ON = re.compile(r""" ?[^\sA-Z<\[{]""")


class PassedOver(NamedTuple):
    leak: Leak
    standing: Standing


def passed_over(positions: Positions, finder: Finder, spans: Sequence[Span]) -> list[PassedOver]:
    """Each call in the text outside `spans`, which are the attempts, with where it stands."""
    blocks = list(filter(None, islice(_blocks(positions, spans), _MAX_OPENERS)))
    if not blocks:
        return []
    text = finder.text
    every = sorted([*spans, *((block.start, block.end) for block in blocks)])
    between = [text[end:start] for (_, end), (start, _) in pairwise([(0, 0), *every])]
    between.append(text[every[-1][1] :])
    found = []
    for block in blocks:
        count = every.index((block.start, block.end)) + 1
        before, after = between[:count], between[count:]
        standing = "echo" if finder.is_echo(block) else _standing(before, after)
        words_follow = any(map(gaps.has_words, after))
        leaks = (finder.leak(call, block, words_follow=words_follow) for call in block.calls)
        found += [PassedOver(leak, standing) for leak in leaks]
    return found


def _blocks(positions: Positions, spans: Sequence[Span]) -> Iterator[Attempt | None]:
    """The block at each opener between the spans, if it holds calls."""
    text = positions.source.text
    for (_, pos), (end, _) in pairwise([(0, 0), *spans, (len(text), 0)]):
        follows_a_block = pos > 0
        while pos < end:
            sibling = positions.after_a_separator(pos) if follows_a_block else None
            opener = sibling or positions.openers.next(text[:end], pos)
            if opener is None or opener.start >= end:
                break
            block = None if opener.fence or opener.body == "thought" else _block(positions, opener)
            pos, follows_a_block = block.end if block else opener.start + 1, block is not None
            yield block if block and block.end <= end else None


def _block(positions: Positions, opener: Opener) -> Attempt | None:
    source = positions.source
    try:
        calls, end, _ = read_block(source, opener)
    except Refusal as refusal:
        segment = broken(source, opener, Quoting(), refusal)
        return segment if isinstance(segment, Attempt) else None
    return Attempt(opener.start, source.after_leftovers(end), calls) if calls else None


def _standing(before: list[str], after: list[str]) -> Standing:
    """Where a block stands, judged by the pieces of text `before` and `after` it that are no
    calls."""
    if any(gaps.thought_end(gap, 0, len(gap)) for gap in after):
        return "draft"
    if _is_surely_quoted("call".join(before), "call".join(after)):
        return "quoted"
    return "after an invented result" if any(map(gaps.has_a_result, before[1:])) else "open"


def _is_surely_quoted(before: str, after: str) -> bool:
    place = Quoting()
    for line in re.findall(r"[^\n]*+\n|[^\n]++", before):
        place.read(line)
    line_start, line_end = before.rpartition("\n")[2], after.partition("\n")[0]
    if place.fence:
        return place.fence.marker in after
    if place.span:
        return place.span in line_end
    is_in_a_sentence = _SENTENCE_SO_FAR.search(line_start[-2:]) and _SENTENCE_GOES_ON.match(
        line_end
    )
    return bool(is_in_a_sentence or _IN_A_BLOCK_QUOTE.match(line_start))
