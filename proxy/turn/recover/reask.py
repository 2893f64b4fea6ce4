"""Asking the model again, inside the client's request."""

import re
from collections.abc import Generator, Iterator, Sequence
from typing import Literal, TypeAlias, TypeVar

from msgspec import Struct

from proxy.model import rules
from proxy.model.edits import CountTokens, Edit, Streamed, Unstreamed
from proxy.model.errors import REJECTIONS, BackendError
from proxy.model.events import Finish
from proxy.model.reply import Answer
from proxy.model.verdict import Reask, Verdict
from proxy.turn.context import TurnContext
from proxy.turn.known.servers import is_parser_error
from proxy.turn.recover import forms
from proxy.turn.recover.constrain import Narrowing, narrowing_of
from proxy.turn.recover.siblings import with_siblings
from proxy.turn.reply.judge import judge
from proxy.turn.reply.policy import permitted
from proxy.turn.reply.stalls import is_an_empty_200
from proxy.turn.request import outbound
from repair.internal import MARK

_QUESTION_MARKS = ("?", "\N{FULLWIDTH QUESTION MARK}", "\N{ARABIC QUESTION MARK}")
_WATCHED: tuple[Edit, ...] = (Streamed(), CountTokens())
_PLAIN: tuple[Edit, ...] = (Unstreamed(),)
T = TypeVar("T")
# It yields the edits for each request, and is sent the answer, or None if none came.
Asking: TypeAlias = Generator[Sequence[Edit], Answer | None, T]


class Retried(Struct, frozen=True):
    """`accepted` has good calls, or words that count. Other `words` are the last that were said.

    `error` is the backend's, if that ended the asking.
    """

    reasks: tuple[Reask, ...] = ()
    accepted: Verdict | None = None
    words: str = ""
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


def is_a_question(words: str) -> bool:
    """It is for the user. Pressed further, a model invents the value that it asked for."""
    return words.rstrip("*_").endswith(_QUESTION_MARKS)


class Reasker:
    def __init__(self, context: TurnContext, answer: Answer, first: Verdict) -> None:
        self._context, self._answer, self._first = context, answer, first
        self._server = context.server_of(answer)
        self._peek = outbound.peek(context, self._server)
        self._notes = 0
        self._mode = self._mode_after(first, _WATCHED)
        self._rejected: set[str] = set()

    def run(self) -> Asking[Retried]:
        reasks: list[Reask] = []
        latest, words = self._first, ""
        for attempt in range(1, self._context.profile.retries + 1):
            answer, form = yield from self._ask(latest, attempt)
            if answer is None or form is None or not _can_be_judged(answer):
                return Retried((*reasks, Reask()), error=answer.error if answer else None)
            own = self._verdict(answer, form)
            reasks.append(Reask(own, answer.usage, answer.stored_as, answer.was_stopped))
            self._mode = self._mode_after(own, self._mode)
            new = with_siblings(self._context, latest, own) if own.judged else own
            # A stored response must hold every call that the client will answer.
            if self._is_acceptable(new) and (new is own or not self._context.request.stored):
                return Retried(tuple(reasks), new)
            is_an_echo = MARK in new.reply.text
            if not (new.judged or new.stall or form.narrowing or is_an_echo):
                words = new.reply.text.strip() or words
            if new.cut or self._first.cut or is_a_question(words) or not self._may_insist(new):
                break
            latest = new if new.refusals and new.judged else latest
        return Retried(tuple(reasks), None, words)

    def _ask(self, verdict: Verdict, attempt: int) -> Asking[tuple[Answer | None, _Form | None]]:
        """A form that the server rejects costs no try."""
        for form in self._forms(verdict, attempt):
            answer = yield (*form.edits, *self._mode, *self._peek)
            if self._mode is _WATCHED and _is_rejection(answer, about="stream"):
                self._mode = _PLAIN
                answer = yield (*form.edits, *self._mode, *self._peek)
            if self._peek and self._server.parser == "swallows" and _is_rejection(answer):
                self._peek = ()  # Ollama has no logprobs beside tools for some models
                if form.name == "unchanged":
                    continue
                answer = yield (*form.edits, *self._mode)
            if not _is_rejection(answer):
                self._notes += form.name == "note"
                return answer, form
            self._rejected.add(form.name)
        return None, None

    def _forms(self, verdict: Verdict, attempt: int) -> Iterator[_Form]:
        """The best form for this attempt, and then what to fall back on."""
        context = self._context
        if attempt == context.profile.retries and context.profile.constrain:
            way = self._server.forcing_in.get(context.request.protocol, self._server.forcing)
            if way != "no way" and (narrowing := narrowing_of(context, verdict)):
                yield _Form("constrained", narrowing.form(way), narrowing)
        if attempt == 1 and self._peek and _is_swallowed(verdict) and not self._has_peeked(verdict):
            # Coaching derails a very small model, and the raw text is all that we lack.
            yield _Form("unchanged", ())
        has_only_calls = verdict.judged and not (verdict.problem or verdict.doubt)
        # A stored conversation would keep the refused calls for all its later turns.
        if attempt == 1 and has_only_calls and not context.request.stored:
            yield _Form("results", forms.as_tool_results(verdict, self._answer))
        if "note" not in self._rejected:
            yield _Form("note", forms.as_note(verdict, self._notes))

    def _mode_after(self, verdict: Verdict, mode: tuple[Edit, ...]) -> tuple[Edit, ...]:
        """A stream can be stopped if it runs away, but Ollama leaves its parser's error out."""
        return _PLAIN if self._server.parser == "swallows" and _is_swallowed(verdict) else mode

    def _has_peeked(self, verdict: Verdict) -> bool:
        was_sent_again = is_an_empty_200(self._context, self._answer)
        is_usual = outbound.peeks_at_once(self._context, self._server)
        return is_usual or was_sent_again or bool(verdict.reply.raw_tokens)

    def _verdict(self, answer: Answer, form: _Form) -> Verdict:
        verdict = judge(self._context, answer, answer.replies[0])
        if form.narrowing:
            verdict = form.narrowing.merged(self._context, verdict)
        return permitted(self._context, verdict)

    def _is_acceptable(self, new: Verdict) -> bool:
        doubt, before = self._first.doubt, self._first.judged
        if new.refusals or (new.doubt and not (new.judged and new.doubt.rule is rules.QUOTED_CALL)):
            return False
        if doubt is None or self._first.refusals:
            return bool(new.judged)
        if not new.judged:
            says_something = new.reply.text.strip() and MARK not in new.reply.text
            return bool(says_something) and not (doubt.tools or before or new.cut)
        if len(new.judged) < doubt.least_calls:
            return False
        # If nothing was wrong but text that we could not read, only that call may come of it.
        called, unread = {each.tool for each in new.judged}, set(doubt.tools)
        is_within = called <= unread | {each.tool for each in before}
        return not unread or (is_within and bool(called & unread))

    def _may_insist(self, new: Verdict) -> bool:
        """A model that is pressed turns an example into a call, so for a doubt we ask once."""
        doubt = self._first.doubt
        if doubt is None or self._first.refusals:
            return True
        refused = {each.tool for each in new.judged if each.status == "refused"}
        return bool(refused.intersection(doubt.tools) if doubt.tools else refused)


def _is_swallowed(verdict: Verdict) -> bool:
    return verdict.problem is not None and verdict.problem.reason == rules.SWALLOWED.id


def _is_rejection(answer: Answer | None, about: str = "") -> bool:
    error = answer.error if answer else None
    if error is None or error.status not in REJECTIONS or is_parser_error(error):
        return False
    return not about or bool(re.search(rf"\b{about}", error.text, re.IGNORECASE))


def _can_be_judged(answer: Answer) -> bool:
    is_sound = answer.error is None and answer.replies[0].finish is not Finish.HALTED
    return is_sound or is_parser_error(answer.error)
