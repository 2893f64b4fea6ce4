"""Whether a text ends in one block that is said again and again."""

_LONGEST_BLOCK = 8000
_LEAST_LAPS = 8
# How many characters the repeats must cover. A reply that met its token limit is known to have
# gone wrong, so less will do there than in one that may yet end by itself.
LEAST_CHARS_AT_THE_LIMIT, LEAST_CHARS = 2000, 8000
MOST_CHARS = _LONGEST_BLOCK * _LEAST_LAPS  # that it takes to tell


def loop_at_the_end(text: str, least_chars: int = LEAST_CHARS) -> str:
    """At least the later half of its laps, or "" if there is none.

    The end of a loop also stands one block earlier, so only such places are tried.
    """
    probe = least_chars - least_chars // _LEAST_LAPS
    while len(text) >= max(probe, least_chars):
        # Backwards, since `rfind` can take quadratic time and `find` cannot.
        end = text[: -probe - _LONGEST_BLOCK - 1 : -1]
        if (block := end.find(end[:probe], 1)) < 0:
            return ""
        span = max(block * _LEAST_LAPS, least_chars)
        if _repeats(text, block, span):
            while _repeats(text, block, 2 * span):
                span *= 2
            return text[-span:]
        probe = span - block  # that was a repeat within the block, if there is a block
    return ""


def _repeats(text: str, block: int, span: int) -> bool:
    return span <= len(text) and text.endswith(text[-span:-block])
