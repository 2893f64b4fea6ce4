"""Step 0: the declared tool that a call is for, and any arguments that ran into its name."""

from dataclasses import replace

from repair import names
from repair.dialects.blocks import arguments_in_name
from repair.draft import Draft
from repair.outcome import Refusal
from repair.refusals import AMBIGUOUS
from repair.registry import Example, Table

_NAME = Table("name")
NAME_VARIANT = _NAME.declare(
    "name-variant",
    "restored the tool's name",
    "One declared tool fits, ignoring case, separators, white space, a `functions.` prefix "
    "and its id (also squashed, as in `functionst1`), control tokens, doubling, or a dropped "
    "`mcp__server__` or `server__`. Typos are refused: `lock` is close to `block`.",
    Example("functions.T:1 {}", "t {}"),
)
NAME_ARGUMENTS = _NAME.declare(
    "name-arguments",
    "moved arguments out of the tool's name",
    "The call has no other arguments.",
    Example("t(count=1) {}", 't {"count":1}'),
)


def restore_name(draft: Draft) -> Draft:
    if draft.name in draft.tools:
        return draft
    bare, markup = names.split(draft.name)
    meant = names.resolve(bare, draft.tools) if draft.posture.allows(NAME_VARIANT) else None
    if meant is None:
        raise names.unknown(bare, draft.tools)
    draft.notes.hint(NAME_VARIANT)
    if markup.strip() in ("", "()"):
        return replace(draft, name=meant)
    if draft.arguments not in (None, "", "{}", {}):
        raise Refusal(AMBIGUOUS, "there are arguments both in the name and beside it")
    document = arguments_in_name(markup, draft.tools[meant])
    document.rules[NAME_ARGUMENTS.id] = None
    return replace(draft, name=meant, arguments=document)
