"""Values that a model makes up when it is told that one is missing.

Coached for an issue's number that nobody gave, a small model closes issue 12345. Without us that
call would have failed, so a re-ask's new value must have come from somewhere.
"""

import json
import re
from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from proxy.model import Json, rules
from proxy.model.verdict import Judged, Verdict
from proxy.turn import wording
from proxy.turn.context import TurnContext
from repair import Unrepairable
from repair.internal import Path, is_placeholder, strict_object

# A property whose name has one of these words is the model's to compose, so any value may be new.
_COMPOSED = re.compile(
    r"command|cmd|arg|script|code|sql|expression|quer|pattern|regex|glob|search|keyword|^q$"
    r"|content|text|body|message|title|subject|description|summary|reason|comment|note|string"
    r"|prompt|question|answer|result|thought|plan|task|input",
    re.IGNORECASE,
)
# A property with such a name points at one existing thing, whatever other words the name has.
_IDENTIFIER = re.compile(r"(?:^|[_\-])(?i:id|number)s?$|[a-z](?:Id|ID|Number)s?$")
_ADDRESS = re.compile(r"[^@\s]++@[^@\s]++")
# Chinese and Japanese put no spaces between words, so only a short text of theirs is one word.
_PHRASE = re.compile(r"\S\s++\S|[\u3040-\u9fff].{8}")
_NUMBER = re.compile(r"\d++(?:,\d{3}(?!\d))*+(?:\.\d++)?")
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)


def without_invented_values(context: TurnContext, first: Verdict, new: Verdict) -> Verdict:
    """`new` is a re-ask's verdict. Each of its calls that fills a gap from nowhere is refused."""
    if not context.allows(rules.INVENTED_VALUE):
        return new
    given = _Given(context, first)

    def checked(judged: Judged) -> Judged:
        keys = list(dict.fromkeys(_invented_keys(first, judged, given)))
        if not keys:
            return judged
        return replace(judged, outcome=wording.invented(judged.tool, keys), calls=())

    return replace(new, judged=tuple(map(checked, new.judged)))


def is_invented(refusal: Unrepairable) -> bool:
    return refusal.reason == rules.INVENTED_VALUE.id


def _invented_keys(first: Verdict, judged: Judged, given: "_Given") -> Iterator[str]:
    faults = [fault for each in first.refusals if each.tool == judged.tool for fault in each.faults]
    for call in judged.calls if faults else ():
        arguments = strict_object(call.arguments)
        for fault in faults:
            for key, value in _leaves(_value_at(arguments, fault.path), fault.path):
                # A value that was merely invalid may be corrected freely, as "twenty" is to 20.
                # An id or an address cannot be worked out, so there it was as good as absent.
                names_a_thing = _IDENTIFIER.search(key) or _ADDRESS.fullmatch(str(value))
                is_checked = fault.reason == "missing-required" or names_a_thing
                if is_checked and _is_from_nowhere(key, value, judged.tool, given):
                    yield key


def _is_from_nowhere(key: str, value: str | float, tool: str, given: "_Given") -> bool:
    if isinstance(value, str) and is_placeholder(value.strip()):
        return True
    is_composed = _COMPOSED.search(key) and not _IDENTIFIER.search(key)
    if is_composed or _PHRASE.search(str(value)) or given.may_hold_anything:
        return False
    return not given.holds(value, tool)


def _value_at(value: Json, path: Path) -> Json:
    for step in path:
        is_there = isinstance(value, dict) and step in value
        is_there |= isinstance(value, list) and isinstance(step, int) and step < len(value)
        value = value[step] if is_there else None
    return value if path else None


def _leaves(value: Json, path: Path) -> Iterator[tuple[str, str | float]]:
    """Each string and number in `value`, with the name of the nearest property that holds it."""
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, step))
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield next((step for step in reversed(path) if isinstance(step, str)), ""), value


class _Given:
    """All that the request and the model's first answer hold. It is read only when asked."""

    def __init__(self, context: TurnContext, first: Verdict) -> None:
        self._context, self._first = context, first

    @cached_property
    def may_hold_anything(self) -> bool:
        """We see neither a stored conversation nor what an image shows, so nothing is proven."""
        context = self._context
        return bool(context.request.builds_on) or any(m.has_media for m in context.conversation)

    def holds(self, value: str | float, tool: str) -> bool:
        definition = self._context.allowed.tools[tool].definition
        texts = self._text, json.dumps(definition, ensure_ascii=False).casefold()
        if not isinstance(value, str):
            return any(_has_number(text, abs(value)) for text in texts)
        # A path may be put together from a folder and a name that were given apart.
        parts = (part for part in re.split(r"[/\\]", value.casefold()) if re.search(r"\w", part))
        return all(any(_has_word(text, part.strip()) for text in texts) for part in parts)

    @cached_property
    def _text(self) -> str:
        conversation, reply = self._context.conversation, self._first.reply
        texts = [message.text for message in conversation] + [reply.text, reply.reasoning]
        calls = [call for message in conversation for call in message.calls]
        calls += [each.call for each in self._first.judged]
        written = "\n".join([*texts, *(call.arguments for call in calls)])
        # Results and arguments are often JSON, in which "\nname" and "Zo\u00eb" hide their words.
        return f"{written}\n{_unescaped(written)}".casefold()


def _unescaped(text: str) -> str:
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), text)
    return re.sub(r"\\[nrt]", " ", text)


def _has_word(text: str, word: str) -> bool:
    return (
        re.search(rf"{re.escape(word)}(?<![a-z0-9].{{{len(word)}}})(?![a-z0-9])", text) is not None
    )


def _has_number(text: str, number: float) -> bool:
    spelled = dict(enumerate(_NUMBER_WORDS.split())).get(int(number) if number % 1 == 0 else -1)
    if spelled and _has_word(text, spelled):
        return True
    # "1,200" may be one number or two, and so may "3.11".
    written = {each for found in _NUMBER.findall(text) for each in _readings(found)}
    return any(float(each) == float(number) for each in written)


def _readings(number: str) -> list[str]:
    return [number.replace(",", ""), *re.split("[.,]", number)]
