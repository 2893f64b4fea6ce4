"""Payloads that are JSON but for their punctuation. Strings are passed over as they are."""

import re

from repair import tokens

_QUOTE = re.escape(tokens.GEMMA_QUOTE)
# With a backslash in it, a string in backticks may or may not be escaped.
_BACKTICKS = re.compile(rf"{_QUOTE}.*?{_QUOTE}|(?<=:) ?`(?P<text>[^`\\]*+)`(?=\s*+[,}}])", re.S)
_STRING = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
_FLAG = r"(?P<first>[{,]\s{0,64})?--(?P<flag>\w[\w\-]*+)=?"
_ARROW_OR_FLAG = re.compile(f"{_STRING}|(?P<arrow>=>)|{_FLAG}", re.S)


def backtick_strings(payload: str) -> str:
    """Gemma may put a value between backticks instead of its own delimiters."""

    def respell(found: re.Match[str]) -> str:
        if found["text"] is None:
            return found[0]
        return tokens.GEMMA_QUOTE + found["text"] + tokens.GEMMA_QUOTE

    return _BACKTICKS.sub(respell, payload)


def arrows_and_flags(payload: str) -> str:
    """Turn `{tool => "read", args => {--path "a"}}` into an object with colons and commas."""

    def respell(found: re.Match[str]) -> str:
        if found["flag"]:
            return f'{found["first"] or ","}"{found["flag"]}":'
        return ":" if found["arrow"] else found[0]

    return _ARROW_OR_FLAG.sub(respell, payload)
