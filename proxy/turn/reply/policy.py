"""The allowlist and `tool_choice`. They come before any give-up mode, so none can undo them."""

from msgspec.structs import replace

from proxy.model import rules
from proxy.model.verdict import Forbidden, Judged, Verdict
from proxy.turn.context import TurnContext
from proxy.turn.wording import ERROR_TOOL, forbidden, names, refusal
from repair import Unrepairable


def permitted(context: TurnContext, verdict: Verdict) -> Verdict:
    choice = context.request.tool_choice
    if context.profile.tools is None and choice.mode == "auto" and choice.names is None:
        return verdict
    judged = tuple(_permitted(context, each) for each in verdict.judged)
    verdict = replace(verdict, judged=judged)
    has_calls = judged or "server call" in verdict.reply.outputs
    if choice.mode == "required" and not (has_calls or verdict.problem):
        text = _demand(choice.names) if choice.names else "Answer with a tool call, not in words."
        return replace(verdict, problem=refusal(rules.TOOL_CHOICE, text), doubt=None)
    return verdict


def within_the_allowlist(context: TurnContext, verdict: Verdict) -> Verdict:
    """Apply the allowlist to a reply that another toolmend has settled. Its error call may pass."""

    def checked(judged: Judged) -> Judged:
        is_an_error = judged.tool == ERROR_TOOL and ERROR_TOOL not in context.allowed.withheld
        reason = None if is_an_error else _against_the_allowlist(context, judged)
        return replace(judged, outcome=reason, calls=()) if reason else judged

    return replace(verdict, judged=tuple(map(checked, verdict.judged)))


def _permitted(context: TurnContext, judged: Judged) -> Judged:
    reason = _against_the_allowlist(context, judged) or _against_the_choice(context, judged)
    return replace(judged, outcome=reason, calls=()) if reason else judged


def _against_the_allowlist(context: TurnContext, judged: Judged) -> Forbidden | None:
    allowlist, allowed = context.profile.tools, context.allowed
    if allowlist is None:
        return None
    # A call to a withheld `Read` is refused, even if the cascade took it for an allowed `read`.
    is_withheld = judged.call.full_name in allowed.withheld
    if not is_withheld and (judged.tool in allowed.tools or judged.tool in allowlist):
        return None
    if isinstance(judged.outcome, Unrepairable) and not is_withheld:
        return Forbidden(judged.outcome.reason, judged.outcome.coaching)
    text = f"There is no such tool. The tools are: {names(allowed.tools)}."
    return forbidden(rules.NOT_ALLOWED, text, judged.call.name)


def _against_the_choice(context: TurnContext, judged: Judged) -> Forbidden | None:
    choice = context.request.tool_choice
    if choice.mode == "none":
        text = "No tool may be called now. Answer in words."
        return forbidden(rules.TOOL_CHOICE, text, judged.call.name)
    tool = context.allowed.tools.get(judged.tool)
    if choice.names is None or judged.tool in choice.names or (tool and tool.name in choice.names):
        return None
    return forbidden(rules.TOOL_CHOICE, _demand(choice.names), judged.call.name)


def _demand(tools: tuple[str, ...]) -> str:
    return f"Call {'the tool' if len(tools) == 1 else 'one of the tools'} {names(tools)} now."
