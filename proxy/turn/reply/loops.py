"""Whether a text ends in one block that is said again and again."""

_LONGEST_BLOCK = 8000
_LEAST_LAPS = 8
_LEAST_CHARS = 2000
MOST_CHARS = _LONGEST_BLOCK * _LEAST_LAPS  # that it takes to tell


def loop_at_the_end(text: str) -> str:
    """At least the later half of its laps, or "" if there is none.

    The end of a loop also stands one block earlier, so only such places are tried.
    """
    probe = _LEAST_CHARS - _LEAST_CHARS // _LEAST_LAPS
    while len(text) >= max(probe, _LEAST_CHARS):
        # Backwards, since `rfind` can take quadratic time and `find` cannot.
        end = text[: -probe - _LONGEST_BLOCK - 1 : -1]
        if (block := end.find(end[:probe], 1)) < 0:
            return ""
        span = max(block * _LEAST_LAPS, _LEAST_CHARS)
        if _repeats(text, block, span):
            while _repeats(text, block, 2 * span):
                span *= 2
            return text[-span:]
        probe = span - block  # that was a repeat within the block, if there is a block
    return ""


def _repeats(text: str, block: int, span: int) -> bool:
    return span <= len(text) and text.endswith(text[-span:-block])
