"""The ways in which the reader departs from standard JSON. Each is a rule of step 1."""

from repair.registry import Example, Rule, declare


def leniency(id: str, detail: str, example: Example, reason: str) -> Rule:
    return declare(id, "repair", table="parse", detail=detail, reason=reason, example=example)


TRAILING_COMMA = leniency(
    "trailing-comma",
    "removed a trailing comma",
    Example('t {"count": 1,}', 't {"count":1}'),
    "The closer follows it.",
)
MISSING_COMMA = leniency(
    "missing-comma",
    "added a missing comma",
    Example('t {"count": 1 "path": "a"}', 't {"count":1,"path":"a"}'),
    "White space parts two whole members.",
)
JSON5 = leniency(
    "json5",
    "read JSON5 syntax",
    Example("t {count: 0x10 /* hex */}", 't {"count":16}'),
    "JSON5 has one reading. `NaN`, `Infinity` and `007` are refused.",
)
PYTHON_LITERAL = leniency(
    "python-literal",
    "read a Python literal",
    Example("t {'force': True}", 't {"force":true}'),
    "Literals only. Nothing is evaluated.",
)
KEY_QUOTE = leniency(
    "key-quote",
    "added a key's missing quote",
    Example('t {count": 1}', 't {"count":1}'),
    "The colon marks the key's end.",
)
BARE_WORD = leniency(
    "bare-word",
    "quoted a one-word value",
    Example('t {"path": src/a.py}', 't {"path":"src/a.py"}'),
    "A string is declared there, and a closer or a comma marks the word's end. `undefined` and "
    "its like are refused.",
)
ESCAPED_QUOTES = leniency(
    "escaped-quotes",
    "read escaped quotes as a string's own",
    Example(r't {"path": \"a b\"}', 't {"path":"a b"}'),
    "Both quotes are escaped, and no other backslash leaves in doubt how often the rest is.",
)
OPENING_BRACE = leniency(
    "opening-brace",
    "added the opening brace",
    Example('t "count": 1}', 't {"count":1}'),
    "The closing brace is there.",
)
CLOSING_BRACE = leniency(
    "closing-brace",
    "added closing braces",
    Example('t {"path": "a"', 't {"path":"a"}'),
    "Only braces are missing, after a whole value, and the model stopped by itself.",
)
RAW_CONTROL = leniency(
    "raw-control",
    "escaped raw newlines or tabs",
    Example('t {"content": "a\nb"}', r't {"content":"a\nb"}'),
    "The character is kept.",
)
INVALID_ESCAPE = leniency(
    "invalid-escape",
    "read an invalid escape literally",
    Example(r't {"content": "\d+"}', r't {"content":"\\d+"}'),
    r"The backslash is kept, and `\'` is a quote. See [Escapes](#escapes) for what is refused.",
)
INNER_QUOTES = leniency(
    "inner-quotes",
    "escaped quotes inside a string",
    Example('t {"content": "f("a")"}', r't {"content":"f(\"a\")"}'),
    'The quotes pair up, and no other split gives declared keys. `"a" + "b"` is refused.',
)
SURROUNDING_JUNK = leniency(
    "surrounding-junk",
    "removed fences, tokens or closers around the object",
    Example('t {"count": 1}}</tool_call>', 't {"count":1}'),
    "Only fences, control tokens and closers go. Words are refused.",
)
REPEATED = leniency(
    "repeated",
    "removed a repeat",
    Example('t {"count": 1}{"count": 1}', 't {"count":1}'),
    "A leading `{}`, a second copy or the start of one, or an equal duplicate key adds nothing.",
)
# Step 2 declares this rule, since it also takes such tokens out of valid JSON.
STRING_DELIMITER_ID = "string-delimiter"
