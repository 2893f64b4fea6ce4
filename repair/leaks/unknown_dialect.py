"""Calls in a dialect that we cannot read: lines that are no sentence, name a tool and give a value.

What it catches is never run. It earns a re-ask, so it errs toward letting words through.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from repair import tokens
from repair.dialects.source import unescaped
from repair.dialects.templates import branches, either
from repair.schema.tool import Tool
from repair.tokens import QUOTATIONS

_MAX_SUSPECTS = 16
_MAX_GROWING = 4
_MAX_LINES = 12

# Inline code, bold marks, and a comment after a bracket: ls(dir="a")  # first
_CODE_AND_COMMENTS = re.compile(r"(?:(`++).*?\1|\*\*)+|(?<=[)\]}]) ++#.*")
_NAME_ENDS, _NAME_GOES_ON = re.compile(r"(?<=[\w.\-])"), re.compile(r"[.\-]*+\w")
_EDGE_TOKENS = re.compile(rf"\A(?:{tokens.STRAY_PATTERN})++|(?:{tokens.STRAY_PATTERN}){{1,8}}+$")
_QUOTED = re.compile(rf"{either(branches(QUOTATIONS))}.*?(?=[.!?。]?\s*+\Z)")
_WORD = r"[^\W\d_]++"
# A list item, a heading, a quotation or three words: "- ls(a=1)", "Now I will ls(a=1)"
_PROSE_START = re.compile(
    rf"\s*+(?:(?:[-+*•]|#++|\d++[.)])\s|[“‘„«「]|(?:{_WORD}[,'’]? ?){{3}}(?<= ))"
)
# A full stop, or words after the last bracket: "ls(a=1).", "ls(a=1) - lists files"
_PROSE_END = re.compile(
    r"(?:[\w)\]}>\"'”][.!?]|[。！？]|[)\]}]:"
    rf"|[)\]}}][^\w\"'=]{{1,4}}(?:(?:{_WORD}[,'’]? ){{1,64}}{_WORD}|[^\x00-\x7f]{{2,64}}+))\s*+\Z"
)
# A line that ends in a call's closing token is markup, even if it begins like a sentence: `I called
# ls with: {"dir": "a"}<|close|>call<|sep|>`. So is a line that ends in Kimi K3's closers with some
# of their tokens dropped, such as `argumentcalltoolsmessage`.
_CLOSED_BY_A_TOKEN = re.compile(
    r"(?:[})]<[|｜]{1,2}(?:close|[\w▁]{0,24}?call)[^\s]*+"
    r"|argument(?:<\|\w{1,8}\|>|call|tools|message){2,16}+)[ \t\r]*+$",
    re.MULTILINE,
)
_NAME = re.compile(
    r"(?<![\w.\-])(?<!\S/)(?:(?:functions|tools?|\w*api)\.)?(\w(?:[\w.\-]*\w)?)(?!/)"
)
# A word that stands free, and so is no part of some markup.
_FREE_WORD = re.compile(rf"(?<![^\s(，]){_WORD}(?=[\s:：,，.]|\Z)")
_LABELS = {"action", "call", "calling", "command", "execute", "function", "invoke", "name", "tool"}
_LABELS |= {"调用", "工具", "函数", "调用工具"}
_TYPE = r"(?:str|string|int|integer|float|number|bool|boolean|list|array|dict|object)\b"
# What a signature or a template has in place of a value: ls(dir: str), ls(dir=<dir>)
_NO_VALUE = rf"{_TYPE}|\.\.\.|…|<[\w ]++>(?!.*</)|\{{\s*+[\"']?type\b"
_SCHEMA = re.compile(
    r"""type["']?: ?["']?(?:object|dict)\b[^{}]{0,64}?properties["']?:"""
    r"""|properties["']?:\s*+\{\s*+["']?\w++["']?:\s*+\{\s*+["']?(?:type|description)\b"""
)
_KEY = r"\w[\w\-]{0,63}+"
# A key with its value: --dir a, dir=a, "dir": "a", dir "a", name="dir" value="a", <dir>a, [dir] a
_KEY_WITH_VALUE = re.compile(
    rf"(?<![\w\-])(?:--({_KEY})(?=[ =]\S)"
    rf"|({_KEY})(?=[\"']?[ \t]*+(?:=>|->|:=|[=:：→])[ \t]*+(?:\n\s++- )?(?!{_NO_VALUE})\S| [\"']\w)"
    rf"|(?<==[\"'])({_KEY})(?=[\"'] \w++=[\"'](?!{_NO_VALUE}|true|false)[^\"'])"
    # Without its control tokens, a typed tag runs into its value: key="dir" type="string"a
    rf"|(?<==\")({_KEY})(?=\" (?:type|string)=\"\w++\"(?:<\|sep\|>)?[^\s<>])"
    rf"|(?<=[<\[=>\"'])({_KEY})(?=[\"']?(?: [^<>\n]{{0,32}})?[>\]]\s*+[^\s<\]]|<[/|｜]))"
)


@dataclass(frozen=True, slots=True)
class Suspect:
    """A line that names `tool`, and all the `lines` that go with it."""

    tool: Tool
    line: str
    lines: tuple[str, ...]
    words_before: str

    @property
    def text(self) -> str:
        return "".join(self.lines)

    def gives_a_parameter(self) -> bool:
        """Whether the lines give a value to one of the tool's parameters.

        This compiles the tool's schema, so it is asked only at the end of the reply.
        """
        given = {"".join(groups) for groups in _KEY_WITH_VALUE.findall(self.text)}
        # `description` does not count, since a text that only describes a tool has that key too.
        declared = self.tool.schema().root.declared - {"description"}
        return not (is_definition(self.text) or given.isdisjoint(declared))


@dataclass(slots=True)
class UnknownDialects:
    tools: Mapping[str, Tool]
    caught: tuple[Suspect, ...] = ()
    growing: tuple[Suspect, ...] = ()
    recent: tuple[str, ...] = ()  # the last lines, if they were no sentences

    def see(self, line: str, words_before: str) -> None:
        """Read a line that is not quoted. It may begin a suspect, or add to the ones before it."""
        is_closed = _CLOSED_BY_A_TOKEN.search(line) is not None
        if is_closed:
            line = _plain_line(line)
        elif _PROSE_START.match(line) or _is_sentence(line := _plain_line(line)):
            self.close()
            return
        self._grow(line)
        self._begin(line, words_before, _any_words if is_closed else _is_label)
        self.recent = (*self.recent, line)[-_MAX_LINES:] if line.strip() else ()

    def see_indented(self, line: str, words_before: str) -> None:
        """Indented lines are code, unless they go on from the line before."""
        if (self.growing and self.recent) or self._is_in_object():
            self.see(line, words_before)
        else:
            self.close()

    def close(self) -> None:
        """End the suspects that are still growing, and keep those that give some key a value."""
        self.recent = ()
        if self.growing:
            whole = (suspect for suspect in self.growing if _KEY_WITH_VALUE.search(suspect.text))
            self.caught, self.growing = (*self.caught, *whole)[-_MAX_SUSPECTS:], ()

    def forget(self) -> None:
        self.caught = self.growing = self.recent = ()

    def could_catch(self, text: str) -> bool:
        """A quick test. If it is False, there will be no suspect after `text` has been read too."""
        if self.caught or self.growing or self._is_in_object():
            return True
        text = unescaped(text)
        named = [tool for name, tool in self.tools.items() if name in text]
        if not named:
            return False
        if not _CLOSED_BY_A_TOKEN.search(text):
            text = "\n".join(line for line in text.split("\n") if not _PROSE_START.match(line))
        keys = (key for tool in named if tool.name in text for key in tool.schema().root.declared)
        return any(key in text for key in keys)

    def _begin(self, line: str, words_before: str, may_precede: Callable[[str], bool]) -> None:
        """Start a suspect for each declared tool that `line` names, unless a sentence leads to
        the name."""
        seen: set[str] = set()
        # In an object, the name may come after the arguments.
        lines = (*self.recent, line) if self._is_in_object() else (line,)
        for found in _NAME.finditer(line):
            name = found[1]
            if name in self.tools and name not in seen and len(self.growing) < _MAX_GROWING:
                seen.add(name)
                if may_precede(line[: found.start()]):
                    self.growing += (Suspect(self.tools[name], line, lines, words_before),)

    def _is_in_object(self) -> bool:
        return bool(self.recent) and self.recent[0].strip() == "{"

    def _grow(self, line: str) -> None:
        if self.growing and len(self.growing[0].lines) >= _MAX_LINES:
            self.close()
        self.growing = tuple(replace(each, lines=(*each.lines, line)) for each in self.growing)


def is_definition(text: str) -> bool:
    """Whether `text` holds a JSON schema. A tool's definition names the tool and its parameters,
    as a call does, but is none."""
    return _SCHEMA.search(text) is not None


def _plain_line(line: str) -> str:
    """A line without its code and its tokens, and with a stand-in for what it quotes."""
    bare = _EDGE_TOKENS.sub("", unescaped(line))
    return _QUOTED.sub('"quoted"', _CODE_AND_COMMENTS.sub(_replacement, bare))


def _replacement(removed: re.Match[str]) -> str:
    """What replaces removed inline code: a space if the words around it would otherwise join."""
    line = removed.string
    joins = _NAME_ENDS.match(line, removed.start()) and _NAME_GOES_ON.match(line, removed.end())
    return " " if joins else ""


def _is_sentence(line: str) -> bool:
    return bool(_PROSE_START.match(line) or _PROSE_END.search(line))


def _any_words(before: str) -> bool:
    return True


def _is_label(before: str) -> bool:
    """Whether what stands before a tool's name is markup or a label, and not a sentence's start."""
    words = _FREE_WORD.findall(before)
    in_a_sentence = [word for word in words if word.istitle() or not word.isascii()]
    if in_a_sentence:
        return all(word.lower() in _LABELS for word in words)
    return sum(map(str.islower, words)) <= 2
