"""Asking the model again, inside the client's request."""

from collections.abc import Generator, Iterator, Sequence
from typing import Literal, TypeAlias, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from proxy.model import rules
from proxy.model.calls import ToolCall, new_id
from proxy.model.edits import CountTokens, Edit, Note, Replay, Streamed, Unstreamed
from proxy.model.errors import REJECTIONS, BackendError
from proxy.model.events import Finish, Usage
from proxy.model.reply import Answer
from proxy.model.request import turns_in
from proxy.model.verdict import Judged, Reask, Verdict
from proxy.turn.context import TurnContext
from proxy.turn.known.servers import is_parser_error
from proxy.turn.recover.constrain import Narrowing, narrowing_of
from proxy.turn.recover.invented import is_invented, without_invented_values
from proxy.turn.recover.siblings import with_siblings
from proxy.turn.reply.judge import judge
from proxy.turn.reply.pairing import same_call
from proxy.turn.reply.policy import permitted
from proxy.turn.reply.stalls import is_an_empty_200
from proxy.turn.request import outbound
from proxy.turn.wording import coaching_for
from repair import Unrepairable
from repair.internal import MARK, clip, safe_name, strict_object, waits_for_the_user

_WATCHED: tuple[Edit, ...] = (Streamed(), CountTokens())
_PLAIN: tuple[Edit, ...] = (Unstreamed(),)
T = TypeVar("T")
# A generator that asks the model again. It yields the edits for each request, and is sent the
# answer, or None if none came.
Asking: TypeAlias = Generator[Sequence[Edit], Answer | None, T]
_NOT_RUN = f"{MARK} This call did not run, because another one failed. Make it again."
_ALL_AGAIN = "None of your calls ran. Make them all again."
_INSIST = "Answer with the tool call and nothing else."


class Retried(Struct, frozen=True):
    """What came of the re-asks.

    `accepted` is the answer that ends the turn: it has good calls, or words where words will do.
    `words` are the last that an answer without calls said. `standing` are the calls for a last
    resort, if a re-ask replaced some of the first answer's without mending them all. `error` is the
    backend's, if that ended the asking.
    """

    reasks: tuple[Reask, ...] = ()
    accepted: Verdict | None = None
    words: str = ""
    waits_for_the_user: bool = False
    standing: tuple[Judged, ...] = ()
    error: BackendError | None = None


class _Form(Struct, frozen=True):
    name: Literal["constrained", "unchanged", "results", "note"]
    edits: tuple[Edit, ...]
    narrowing: Narrowing | None = None


def may_reask(context: TurnContext, answer: Answer) -> bool:
    request, profile = context.request, context.profile
    if not profile.retries or profile.observe or request.tool_choice.mode == "none":
        return False
    return len(answer.replies) == request.choices == 1 and not answer.is_settled


class Reasker:
    def __init__(self, context: TurnContext, answer: Answer, first: Verdict) -> None:
        self._context, self._answer, self._first = context, answer, first
        self._server = context.server_of(answer)
        self._notes = 0
        self._mode = self._mode_after(first, _WATCHED)
        self._rejected: set[str] = set()

    @property
    def _peek(self) -> tuple[Edit, ...]:
        return outbound.peek(self._context, self._server)

    def run(self) -> Asking[Retried]:
        context, latest, retried = self._context, self._first, Retried()
        for attempt in range(1, context.profile.retries + 1):
            answer, form = yield from self._ask(latest, attempt)
            if answer is None or form is None or not _can_be_judged(answer):
                reasks, error = (*retried.reasks, Reask()), answer.error if answer else None
                return Retried(reasks, standing=retried.standing, error=error)
            own = self._verdict(answer, form)
            self._mode = self._mode_after(own, self._mode)
            new = with_siblings(context, latest, own) if own.judged else own
            reask = Reask(
                replace(own, rules=new.rules), answer.usage, answer.stored_as, answer.was_stopped
            )
            retried = replace(retried, reasks=(*retried.reasks, reask))
            # A stored response must hold every call that the client will answer.
            is_whole = len(new.judged) == len(own.judged) or not context.request.stored
            if is_whole and self._is_acceptable(new, form):
                return Retried(retried.reasks, new)
            if new.judged and all(map(is_invented, own.refusals)) and not context.request.stored:
                retried = replace(retried, standing=new.judged if new.refusals else ())
            if words := _own_words(new, form):
                # Pressed further, a model invents the value that it has asked the user for.
                waits = waits_for_the_user(words) or any(map(is_invented, latest.refusals))
                retried = replace(retried, words=words, waits_for_the_user=waits)
            if (
                new.cut
                or self._first.cut
                or retried.waits_for_the_user
                or not self._may_insist(new)
            ):
                break
            latest = new if new.refusals and new.judged else latest
        return retried

    def _ask(self, verdict: Verdict, attempt: int) -> Asking[tuple[Answer | None, _Form | None]]:
        """Make one try. If the server rejects a form, the next is sent within the same try."""
        for form in self._forms(verdict, attempt):
            answer = yield (*form.edits, *self._mode, *self._peek)
            if not _is_rejection(answer):
                self._notes += form.name == "note"
                return answer, form
            self._rejected.add(form.name)
        return None, None

    def _forms(self, verdict: Verdict, attempt: int) -> Iterator[_Form]:
        """The best form for this attempt, and then what to fall back on."""
        context = self._context
        may_force = context.profile.constrain and not any(map(is_invented, verdict.refusals))
        if attempt == context.profile.retries and may_force:
            way = self._server.forcing_in.get(context.request.protocol, self._server.forcing)
            if way != "no way" and (narrowing := narrowing_of(context, verdict)):
                yield _Form("constrained", narrowing.form(way), narrowing)
        if attempt == 1 and _is_swallowed(verdict) and self._lacks_evidence(verdict):
            yield _Form("unchanged", ())
        has_only_calls = verdict.judged and not (verdict.problem or verdict.doubt)
        # A stored conversation would keep the refused calls for all its later turns.
        if attempt == 1 and has_only_calls and not context.request.stored:
            yield _Form("results", as_tool_results(verdict, self._answer))
        if "note" not in self._rejected:
            yield _Form("note", as_note(verdict, self._notes))

    def _mode_after(self, verdict: Verdict, mode: tuple[Edit, ...]) -> tuple[Edit, ...]:
        """Whether to stream the next re-ask.

        A stream can be stopped if it runs away. But Ollama leaves its parser's error out of a
        stream, so after a swallowed call it is asked for a plain reply.
        """
        return _PLAIN if self._server.parser == "swallows" and _is_swallowed(verdict) else mode

    def _lacks_evidence(self, verdict: Verdict) -> bool:
        """Whether the request is worth sending again unchanged, to see the raw text or a token
        count.

        That is tried before coaching. Coaching confuses a very small model, and presses a call out
        of a model that meant to stay silent.
        """
        if self._context.only_to_see():
            return False
        is_uncounted = not self._context.request.reports_usage and self._answer.usage == Usage()
        may_be_silent = is_uncounted and verdict.reply.finish is Finish.STOP
        return may_be_silent or (bool(self._peek) and not self._has_peeked(verdict))

    def _has_peeked(self, verdict: Verdict) -> bool:
        was_sent_again = is_an_empty_200(self._context, self._answer)
        is_usual = outbound.peeks_at_once(self._context, self._server)
        return is_usual or was_sent_again or bool(verdict.reply.raw_tokens)

    def _verdict(self, answer: Answer, form: _Form) -> Verdict:
        verdict = judge(self._context, answer, answer.replies[0])
        if form.narrowing:
            verdict = form.narrowing.merged(self._context, answer, verdict)
        verdict = without_invented_values(self._context, self._first, verdict)
        if self._first.doubt and self._first.doubt.rule is rules.NOTHING_SAID:
            verdict = _without_finished_calls(self._context, verdict)
        return permitted(self._context, verdict)

    def _is_acceptable(self, new: Verdict, form: _Form) -> bool:
        doubt, before = self._first.doubt, self._first.judged
        if new.refusals or (new.doubt and not (new.judged and new.doubt.rule is rules.QUOTED_CALL)):
            return False
        if _is_swallowed(self._first) and not before:
            if self._context.only_to_see():
                return not new.judged and bool(_own_words(new, form))
            # The same request, with its tokens counted, shows that the model had nothing to say.
            if form.name == "unchanged" and not (new.judged or new.reply.text or new.cut):
                return True
        if doubt is None or self._first.refusals:
            return bool(new.judged)
        if not new.judged:
            says_something = new.reply.text.strip() and MARK not in new.reply.text
            return bool(says_something) and not (doubt.tools or before or new.cut)
        if len(new.judged) < doubt.least_calls:
            return False
        # If the only doubt was a call that we could not read, the answer must make that call, and
        # may add none.
        called, unread = {each.tool for each in new.judged}, set(doubt.tools)
        is_within = called <= unread | {each.tool for each in before}
        return not unread or (is_within and bool(called & unread))

    def _may_insist(self, new: Verdict) -> bool:
        """Whether to ask once more. For a mere doubt, that is only if the answer's call was
        refused.

        A model that is pressed turns an example into a call.
        """
        doubt = self._first.doubt
        if doubt is None or self._first.refusals:
            return True
        refused = {each.tool for each in new.judged if each.status == "refused"}
        return bool(refused.intersection(doubt.tools) if doubt.tools else refused)


def _own_words(verdict: Verdict, form: _Form) -> str:
    """What an answer without calls said, unless it ran away or only echoed our coaching."""
    text = verdict.reply.text.strip()
    return "" if verdict.judged or verdict.stall or form.narrowing or MARK in text else text


def _without_finished_calls(context: TurnContext, verdict: Verdict) -> Verdict:
    """Drop the calls that repeat the last turn's.

    A model that is asked to go on when its task is done may send the same mail a second time.
    """
    if not context.request.after_tool_result:
        return verdict
    last_turn = turns_in(context.conversation)[-1:]
    done = [call for turn in last_turn for message in turn for call in message.calls]
    fresh = (
        each
        for each in verdict.judged
        if not any(same_call(call, earlier) for call in each.calls for earlier in done)
    )
    return replace(verdict, judged=tuple(fresh))


def _is_swallowed(verdict: Verdict) -> bool:
    return verdict.problem is not None and verdict.problem.reason == rules.SWALLOWED.id


def _is_rejection(answer: Answer | None) -> bool:
    error = answer.error if answer else None
    return error is not None and error.status in REJECTIONS and not is_parser_error(error)


def _can_be_judged(answer: Answer) -> bool:
    is_sound = answer.error is None and answer.replies[0].finish is not Finish.HALTED
    return is_sound or is_parser_error(answer.error)


def as_tool_results(verdict: Verdict, answer: Answer) -> tuple[Edit, ...]:
    """A re-ask as the agent would make it: the model's own turn, and an error result for each
    call."""
    text, results = verdict.reply.released + verdict.prose, tuple(map(_result, verdict.judged))
    return (Replay(text, results, verdict.reply.reasoning, answer.thought_fields or {}),)


def as_note(verdict: Verdict, earlier_notes: int) -> tuple[Edit, ...]:
    """The original request, with the coaching added to its last message."""
    lines = [coaching_for(verdict)]
    if any(map(is_invented, verdict.refusals)):  # it is to ask the user, so no call is demanded
        return (Note(lines[0]),)
    if len(verdict.judged) + bool(verdict.doubt) > 1:
        lines.append(_ALL_AGAIN)
    if earlier_notes:
        lines.append(
            _INSIST if earlier_notes == 1 else f"This is try {earlier_notes + 2}. {_INSIST}"
        )
    return (Note("\n".join(lines)),)


def _result(judged: Judged) -> tuple[ToolCall, str]:
    call, outcome = judged.call, judged.outcome
    result = outcome.coaching if isinstance(outcome, Unrepairable) else _NOT_RUN
    if call.kind != "function":
        return replace(call, id=new_id()), result
    arguments = call.arguments
    if strict_object(arguments) is None:
        # Servers reject history with broken arguments, so those are only quoted.
        arguments, result = "{}", f"{result}\nYou wrote: {clip(judged.markup or arguments, 400)}"
    name = call.name if safe_name(call.name) == call.name else "unknown"
    return ToolCall(new_id(), name, arguments, namespace=call.namespace), result
