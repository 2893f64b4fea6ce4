"""The end of a text that comes in pieces, in bounded memory."""

from collections import deque
from collections.abc import Callable

from proxy.turn.reply.loops import MOST_CHARS, loop_at_the_end

# Text that has gone out is kept only as context for a re-ask, and reasoning for a call at its end.
_REMEMBERED_CHARS = 1 << 18
_BLOCK_CHARS = 500


class Tail:
    """Pieces are joined into blocks. After each, `on_loop` is called if the text ends in a loop."""

    __slots__ = ("_blocks", "_end", "_kept", "_on_loop", "_pieces", "_room", "_total")

    def __init__(self, on_loop: Callable[[], None]) -> None:
        self._on_loop = on_loop
        self._pieces: list[str] = []
        self._blocks: deque[str] = deque()
        self._end = ""
        self._room = _BLOCK_CHARS
        self._kept = self._total = 0

    def __len__(self) -> int:
        """Of all that has come."""
        return self._total + _BLOCK_CHARS - self._room

    def add(self, text: str, keep: int = 0) -> None:
        """`keep` says how much of the end must stay whole."""
        self._pieces.append(text)
        self._room -= len(text)
        if self._room < 0:
            self._join(_REMEMBERED_CHARS + keep)

    def text(self) -> str:
        return "".join((*self._blocks, *self._pieces))

    def _join(self, wanted: int) -> None:
        block, blocks = "".join(self._pieces), self._blocks
        self._pieces, self._room = [], _BLOCK_CHARS
        blocks.append(block)
        self._kept, self._total = self._kept + len(block), self._total + len(block)
        while self._kept - len(blocks[0]) >= wanted:
            self._kept -= len(blocks.popleft())
        self._end = (self._end + block[-MOST_CHARS:])[-MOST_CHARS:]
        if loop_at_the_end(self._end):
            self._on_loop()
