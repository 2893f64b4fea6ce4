"""The ways in which the reader departs from standard JSON. Each is a rule of step 1."""

from repair.registry import Example, Table

PARSE = Table("parse")


TRAILING_COMMA = PARSE.declare(
    "trailing-comma",
    "removed a trailing comma",
    "The closer follows it.",
    Example('t {"count": 1,}', 't {"count":1}'),
)
MISSING_COMMA = PARSE.declare(
    "missing-comma",
    "added a missing comma",
    "White space parts two whole members.",
    Example('t {"count": 1 "path": "a"}', 't {"count":1,"path":"a"}'),
)
JSON5 = PARSE.declare(
    "json5",
    "read JSON5 syntax",
    "JSON5 has one reading. `NaN`, `Infinity` and `007` are refused.",
    Example("t {count: 0x10 /* hex */}", 't {"count":16}'),
)
PYTHON_LITERAL = PARSE.declare(
    "python-literal",
    "read a Python literal",
    "Literals only. Nothing is evaluated.",
    Example("t {'force': True}", 't {"force":true}'),
)
KEY_QUOTE = PARSE.declare(
    "key-quote",
    "added a key's missing quote",
    "The colon marks the key's end.",
    Example('t {count": 1}', 't {"count":1}'),
)
KEY_EQUALS = PARSE.declare(
    "key-equals",
    "read = after a key as a colon",
    "The key is declared, and a value begins right after the sign.",
    Example('t {"path="a"}', 't {"path":"a"}'),
)
SPACED_KEY = PARSE.declare(
    "spaced-key",
    "quoted a key that has spaces",
    "The colon marks the key's end. After a value in quotes or a bare word, whose own text the "
    "words may be, the key must be declared.",
    Example("t {result: {two words: 1}}", 't {"result":{"two words":1}}'),
)
BARE_WORD = PARSE.declare(
    "bare-word",
    "quoted a one-word value",
    "A string is declared there, and a closer or a comma marks the word's end. `undefined` and "
    "its like are refused.",
    Example('t {"path": src/a.py}', 't {"path":"src/a.py"}'),
)
ESCAPED_QUOTES = PARSE.declare(
    "escaped-quotes",
    "read escaped quotes as a string's own",
    "Both quotes are escaped, and no other backslash leaves in doubt how often the rest is.",
    Example(r't {"path": \"a b\"}', 't {"path":"a b"}'),
)
OPENING_BRACE = PARSE.declare(
    "opening-brace",
    "added the opening brace",
    "The closing brace is there.",
    Example('t "count": 1}', 't {"count":1}'),
)
CLOSING_BRACE = PARSE.declare(
    "closing-brace",
    "added closing braces",
    "Only braces are missing, after a whole value, and the model stopped by itself.",
    Example('t {"path": "a"', 't {"path":"a"}'),
)
RAW_CONTROL = PARSE.declare(
    "raw-control",
    "escaped raw newlines or tabs",
    "The character is kept.",
    Example('t {"content": "a\nb"}', r't {"content":"a\nb"}'),
)
INVALID_ESCAPE = PARSE.declare(
    "invalid-escape",
    "read an invalid escape literally",
    r"The backslash is kept, and `\'` is a quote. See [Escapes](#escapes) for what is refused.",
    Example(r't {"content": "\d+"}', r't {"content":"\\d+"}'),
)
INNER_QUOTES = PARSE.declare(
    "inner-quotes",
    "escaped quotes inside a string",
    'The quotes pair up, and no other split gives declared keys. `"a" + "b"` is refused.',
    Example('t {"content": "f("a")"}', r't {"content":"f(\"a\")"}'),
)
SURROUNDING_JUNK = PARSE.declare(
    "surrounding-junk",
    "removed fences, tokens or closers around the object",
    "Only fences, control tokens and closers go. Words are refused.",
    Example('t {"count": 1}}</tool_call>', 't {"count":1}'),
)
REPEATED = PARSE.declare(
    "repeated",
    "removed a repeat",
    "A leading `{}`, a second copy or the start of one, or an equal duplicate key adds nothing.",
    Example('t {"count": 1}{"count": 1}', 't {"count":1}'),
)
# Step 2 declares this rule, since it also takes such tokens out of valid JSON.
STRING_DELIMITER_ID = "string-delimiter"
