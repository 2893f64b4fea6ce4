"""Deciding by its position whether the text at an unquoted opener is an attempt.

A model's own markup must start or end its line. Anything else needs its lines to itself.
"""

import re
from dataclasses import dataclass, replace

from repair.dialects.blocks import Block, read_block
from repair.dialects.openers import Opener, Openers
from repair.dialects.source import Source, Written, ends_line, skip
from repair.leaks.broken import broken, is_positional_call
from repair.leaks.quoting import Quoting
from repair.leaks.segments import Attempt, Passage, Role, Segment
from repair.outcome import Refusal
from repair.values import MAX_CALLS, is_placeholder, strings_in

_TO_NEXT_BLOCK = re.compile(r"[ \t]*+(?:[,;]\s*+)?")
_SEMICOLON = re.compile(r";(?=[ \t\r]*+(?:\n|\Z))")
# The end of a quotation, of a tag in the middle of a sentence, or of a table's first row.
_QUOTATION_ENDS = re.compile(
    r"""["'”’»」』`]|\*\*|\s*+</[\w\-]++>(?<!think>) ?[^\s<]| ?\||\s*+[-:][-: ]*+\||\s*+\|[: ]*+-"""
)
_CONTAINER_ENDS = re.compile(r"\s*+[}\])]")
_SPACE = re.compile(r"\s*+")


@dataclass(frozen=True)
class Positions:
    source: Source
    openers: Openers

    def up_to(self, end: int) -> "Positions":
        """A copy that sees only the text before `end`, which may or may not go on."""
        source = replace(self.source, text=self.source.text[:end], ending="unknown")
        return replace(self, source=source)

    def segment(self, opener: Opener, place: Quoting) -> Segment:
        if opener.fence:
            return self._fenced_reply(opener, place)
        try:
            block = read_block(self.source, opener)
        except Refusal as refusal:
            return broken(self.source, opener, place, refusal)
        if not block.calls:
            return Passage(opener.start, block.end, Role.WORDS, is_final=True)
        return self._by_position(opener, place, *self._run(opener, block))

    def next_in_run(self, attempt: Attempt, opener: Opener) -> Opener | None:
        """The opener that directly follows `attempt`, or None.

        It inherits the improvised tags of `opener`. After a blank line it counts only if the
        attempt has a line with the same indentation, since it may otherwise be indented code.
        """
        text = self.source.text
        start = skip(_SPACE, text, attempt.end)
        indent = text[text.rfind("\n", 0, start) + 1 : start]
        after_blank_line = text.count("\n", attempt.end, start) > 1
        if after_blank_line and f"\n{indent}" not in text[attempt.start : attempt.end]:
            return None
        return self._sibling(opener, start)

    def may_run_on(self, end: int) -> bool:
        """Whether another block may follow the one that ends at `end`, in the same run."""
        text = self.source.text
        return bool(self.openers.at(text, skip(_TO_NEXT_BLOCK, text, end), partial=True))

    def after_a_separator(self, end: int) -> Opener | None:
        """The opener after the block that ends at `end`, and after any comma or semicolon.

        The usual search does not find bare JSON in the middle of a line, as in `{...}; {...}`.
        """
        found = self.openers.at(self.source.text, skip(_TO_NEXT_BLOCK, self.source.text, end))
        return found if isinstance(found, Opener) else None

    def _sibling(self, opener: Opener, start: int) -> Opener | None:
        found = self.openers.at(self.source.text, start)
        if not isinstance(found, Opener) or found.fence or found.body == "thought":
            return None
        return replace(found, tags=tuple(dict.fromkeys((*opener.tags, *found.tags))))

    def _run(self, opener: Opener, block: Block) -> tuple[Block, bool]:
        """`block` joined with the blocks that follow it on its line.

        The flag is True if the line goes on with more calls that were not joined, because one of
        them is broken or there are too many.
        """
        text = self.source.text
        while len(block.calls) <= MAX_CALLS and (
            sibling := self._sibling(opener, skip(_TO_NEXT_BLOCK, text, block.end))
        ):
            try:
                more = read_block(self.source, sibling)
            except Refusal:
                return block, sibling.native or opener.native
            if not more.calls:
                break
            overruns = tuple(dict.fromkeys(block.overruns + more.overruns))
            block = Block(block.calls + more.calls, more.end, overruns)
        return block, len(block.calls) > MAX_CALLS

    def _by_position(self, opener: Opener, place: Quoting, run: Block, goes_on: bool) -> Segment:
        text = self.source.text
        closed = skip(_SEMICOLON, text, run.end)
        end = self.source.after_leftovers(closed)
        starts, ends = place.starts_line, goes_on or ends_line(text, closed) or ends_line(text, end)
        if opener.native:
            is_attempt = starts or ends
        else:
            # Without markup a call needs its lines to itself, but a stray token may replace the
            # line break at one of its two ends.
            starts = starts or "\n" in text[opener.start : opener.call_start]
            is_attempt = (starts and (ends or end > closed)) or (opener.after_token and ends)
            is_attempt = is_attempt or _is_list_before_words(opener, place, text[end : end + 2])
            if _CONTAINER_ENDS.match(text, end):
                return Passage(opener.start, run.end, Role.WORDS, is_final=True)
        is_quoted = _QUOTATION_ENDS.match(text, end) or place.closes_after(text, end)
        is_quoted = is_quoted or (not opener.native and any(map(_is_a_sample, run.calls)))
        if is_attempt and not is_quoted:
            is_bare_python = not opener.native and opener.body in ("keywords", "python")
            return Attempt(
                opener.start, end, run.calls, run.overruns, True, is_bare_python, place.fresh
            )
        role = Role.EXAMPLE if is_quoted or opener.native else Role.WORDS
        return Passage(opener.start, run.end, role, overruns=run.overruns, is_final=True)

    def _fenced_reply(self, opener: Opener, place: Quoting) -> Segment:
        """A fence is an attempt only if the reply is nothing else, or more fences like it."""
        text, fence = self.source.text, opener.fence
        words = Passage(opener.start, opener.start + len(fence), Role.WORDS)
        if prose_follows_fence(text, opener):
            return replace(words, is_final=True)
        last = text.rfind(fence, opener.body_start)
        is_closed = last >= 0 and self.source.is_the_end(last + len(fence))
        inside = replace(self, source=replace(self.source, text=text[:last] if is_closed else text))
        between = re.compile(rf"\s*+(?:{fence}\s++(?={fence}))?")
        whole = Attempt(opener.start, len(text), ())
        found: object = opener
        while isinstance(found, Opener) and len(whole.calls) <= MAX_CALLS:
            segment = inside.segment(replace(found, fence=""), place)
            if isinstance(segment, Passage):
                tool = self.source.tool(found.name) if found.body == "keywords" else None
                if tool and is_closed and is_positional_call(text[found.body_start : last]):
                    return Passage(found.start, last, Role.UNREAD, tool.name)
                return segment if segment.role is Role.UNREAD else words
            whole = replace(whole, calls=whole.calls + segment.calls)
            pos = skip(between, inside.source.text, segment.end)
            if pos == len(inside.source.text):
                return whole
            found = self.openers.at(inside.source.text, pos)
        return words


def _is_list_before_words(opener: Opener, place: Quoting, following: str) -> bool:
    """Whether a list of Python calls opens the reply, and a new sentence follows it directly.

    Without its control tokens, LFM2.5 writes `[ls(dir="a")]Listing it now.` A space and a small
    letter continue a sentence about the call, as in `[ls(dir="a")] lists a folder.`
    """
    starts_a_sentence = following[:1].isalpha() or (following[:1] == " " and following.isupper())
    return opener.body == "python" and place.fresh and starts_a_sentence


def _is_a_sample(call: Written) -> bool:
    return any(map(is_placeholder, strings_in(call.arguments.values)))


def prose_follows_fence(text: str, opener: Opener) -> bool:
    closed = re.compile(rf"\n[ \t]*+{opener.fence}[ \t\r]*+\n\s*+[^`~<\s]")
    return closed.search(text, opener.body_start) is not None
