"""The reasons to refuse a call. Several steps share each of them."""

from repair.registry import Example, Table

_REFUSALS = Table("refusals", "refusal")


UNKNOWN_TOOL = _REFUSALS.declare(
    "unknown-tool",
    "no declared tool has this name",
    "No declared tool fits the name. The coaching lists the nearest.",
    Example("u {}"),
)
SYNTAX = _REFUSALS.declare(
    "syntax",
    "the arguments have no reading as JSON",
    "There is no reading.",
    Example('t {"count": 2*3}'),
)
AMBIGUOUS = _REFUSALS.declare(
    "ambiguous",
    "the arguments have more than one reading",
    "There is more than one reading.",
    Example(r't {"content": "\d\n"}'),
)
CUT_OFF = _REFUSALS.declare(
    "cut-off",
    "the call may be incomplete",
    "It ends in a string, number, key or array. At the token limit the last call is refused even "
    "if it parses, as some servers close it themselves.",
    Example('t {"content": "ha'),
)
NOT_AN_OBJECT = _REFUSALS.declare(
    "not-an-object",
    "the arguments are not an object",
    "The arguments are a bare value, so nothing says which property it is for.",
    Example("t [1, 2]"),
)
DUPLICATE_KEY = _REFUSALS.declare(
    "duplicate-key",
    "a key has two values",
    "A key is given twice, with different values.",
    Example('t {"count": 1, "count": 2}'),
)
TOO_LARGE = _REFUSALS.declare(
    "too-large",
    "the arguments are too large or too deep to repair",
    "It needs repair, and is over 1 MiB, over 64 levels deep, over 128 glued objects, or has "
    "such a number.",
    Example('t {"count": 1e99999,}'),
)
KEY_CONFLICT = _REFUSALS.declare(
    "key-conflict",
    "keys and properties do not pair up one to one",
    "There are two keys for one property, or one key for two.",
    Example('t {"path": "a", "Path": "b"}'),
)
UNKNOWN_KEY = _REFUSALS.declare(
    "unknown-key",
    "a key is not allowed",
    "The object is closed, and no rule finds a place for the key.",
    Example('t {"x": 1}', given="unknown_keys: reject"),
)
MISSING_REQUIRED = _REFUSALS.declare(
    "missing-required",
    "a required property is absent",
    "The coaching names the property, and each key that may have been meant for it.",
    Example('t {"to": {"city": "a"}}'),
)
INVALID_VALUE = _REFUSALS.declare(
    "invalid-value",
    "a value does not fit the schema",
    "No reading of the value fits its schema.",
    Example('t {"unit": "m"}'),
)
RULE_DISABLED = _REFUSALS.declare(
    "rule-disabled",
    "the repair that it needs is disabled",
    "It cannot be read without a step 1 rule that is off.",
    Example('t {"count": 1,}', given="disable: [trailing-comma]"),
)
