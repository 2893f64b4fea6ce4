"""Which arguments hold text that is copied from or into a file, and so may hold any markup.

`</arg_value>` at the end of a path is a parser's mistake. At the end of an edit's new text it may
be the very thing that the edit adds. A schema does not say which is which, so the names decide.
"""

import re
from enum import Enum, auto

from repair.schema.tool import Tool
from repair.values import fold


class Verbatim(Enum):
    FILE_TEXT = auto()  # a file's content, or the text that an edit removes or adds
    PATTERN = auto()  # what a search looks for


# All of these are matched against folded names.
_TEXT = r"(?:str|string|text|contents?|source|code|lines?|body|data|block|snippet)"
_EDIT_KEY = re.compile(
    rf"(?:old|new|original|updated|search|find|replace|replacement|insert|append){_TEXT}?"
    rf"|(?:file|target){_TEXT}|replacewith|codeedit|patch|diff"
)
_TEXT_KEY = re.compile(rf"{_TEXT}|input|before|after")
_PATTERN_KEY = re.compile(r"\w*(?:pattern|regexp?)s?|needle|substring")
_QUERY_KEY = re.compile(r"q|\w*(?:query|term|text|expression)")
_FILE_WORD = re.compile(r"path|file|edit|patch|write")
_CODE_SEARCH = re.compile(r"grep|regex|(?:search|find)(?:in)?(?:code|file)|(?:code|file)\w*search")


def verbatim_kind(key: str, tool: Tool) -> Verbatim | None:
    """What the property `key` of `tool` holds, or None for an ordinary value such as a path."""
    key, name = fold(key), fold(tool.name)
    if _PATTERN_KEY.fullmatch(key):
        return None if "glob" in name + key else Verbatim.PATTERN  # a glob is a path
    if _QUERY_KEY.fullmatch(key) and _CODE_SEARCH.search(name):
        return Verbatim.PATTERN
    if _EDIT_KEY.fullmatch(key):
        return Verbatim.FILE_TEXT
    # The `content` of a chat message is no file's, so the tool must have to do with files.
    is_file_text = _TEXT_KEY.fullmatch(key) and any(
        map(_FILE_WORD.search, (name, *tool.schema().keys))
    )
    return Verbatim.FILE_TEXT if is_file_text else None
