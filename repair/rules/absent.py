"""Step 5: the ways in which models and clients say that a property is left out."""

from repair.registry import Example
from repair.schema.shape import Shape
from repair.site import Object, Rewrite, Rewrites, Site
from repair.values import Json

PLACEHOLDERS = Rewrites("types")
NULLS = Rewrites("types")


@PLACEHOLDERS.rule(
    "drop-placeholder",
    "dropped a placeholder for an absent value",
    Example('t {"count": null}', "t {}"),
)
def drop_placeholder(value: Object, site: Site) -> Rewrite | None:
    """Models write `null`, `"null"` or `""` for an absent optional value. It is the one default
    rule that drops a value."""
    kept = {key: item for key, item in value.items() if not _is_placeholder(key, item, site.shape)}
    if len(kept) == len(value):
        return None
    return Rewrite(kept, [(key,) for key in value if key not in kept])


@NULLS.rule(
    "strict-null",
    "wrote null for an absent nullable property",
    Example('t {"to": {}}', 't {"to":{"address":null}}', given="strict: true"),
)
def strict_null(value: Object, site: Site) -> Rewrite | None:
    """Under `strict: true`, null is how a value is left out."""
    shape = site.shape
    if not shape.schema.strict or shape.leftover(value):  # a leftover key may hold the value
        return None
    nullable = [key for key in shape.missing(value) if shape.properties[key].accepts(None)]
    return Rewrite(value | dict.fromkeys(nullable), [(key,) for key in nullable])


def _is_placeholder(key: str, item: Json, parent: Shape) -> bool:
    if item not in (None, "", "null") or key in parent.required or key not in parent.properties:
        return False
    shape = parent.properties[key]
    return (item is None or "string" not in shape.kinds) and not shape.accepts(item)
