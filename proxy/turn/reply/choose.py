"""The one place that decides what the model said.

First it decides how the reply ended, since a call that was cut must never run.

Then it takes the *reported* calls: the server's, and those in the text. If nothing else was said,
they are those that end the reasoning. They stand, unless the raw text shows one of these:

    A call was quoted, drafted or echoed, or      It does not run, and the model is asked to go on.
      came after an invented result.
    It was cut or malformed, or the reported      Our reading is used: repaired if it has only one
      one needs repair.                           meaning, and else refused. Text that we cannot
                                                  read counts only if it has a word that the
                                                  reported calls lack.
    A parameter or the end of a value was lost.   The reported call, with that part restored.
    A call that no words follow was lost.         It is restored, unless only one is allowed.
    Anything else.                                The reported call, byte for byte.

If no reading has a call, it decides whether the server swallowed one. Last, it marks the calls
that must be refused whatever their arguments are: garbled ones, halted ones, and floods.

One decision is left to `judge.py`. Two calls may be spelt differently and still be repeats, which
shows only after both have been repaired.
"""

import dataclasses
import re
from collections.abc import Sequence
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from proxy.model import Json, rules
from proxy.model.calls import takes_no_arguments
from proxy.model.events import CUTS, Finish
from proxy.model.reply import Answer, Reply
from proxy.model.verdict import Doubt
from proxy.turn import wording
from proxy.turn.context import TurnContext
from proxy.turn.known.servers import is_parser_error
from proxy.turn.reply import pairing, stalls
from proxy.turn.reply.pairing import Candidate, sources_of, values_of
from proxy.turn.reply.readings import Readings, calls_in_the_reasoning, readings_of
from repair import Ending, Unrepairable
from repair.internal import (
    MAX_CALLS,
    RULES,
    Document,
    Findings,
    Leak,
    RawCalls,
    Rule,
    only_shows_what_follows,
    strings_in,
)

# A server may count a few tokens past the limit. A reply that is further over has ignored it.
_LIMIT_SLACK = 8
# These refusals prove that a text is faulty. Any other says only that we could not read it.
_SURE_FAULTS = ("cut-off", "duplicate-key")
# What a parser leaves as text when it has closed a call too early: , "depth": 2}
_REST_OF_A_CALL = re.compile(r"""\s*(?:,?\s*"[^"]*"\s*:[^{\[]*)?[}\]][\s}\]]*""")
# An end token and an empty think block cost a few tokens. The shortest call costs more.
_SHORTEST_CALL_TOKENS = 8
_EMPTY_REPLY_TOKENS = 2  # an end token, and perhaps a line break before it


class Choice(Struct, frozen=True):
    """What the model is taken to have said.

    `prose` is the held text without the `calls`, and `rules` are those that chose them. A `problem`
    is a fault of the whole reply, and a `doubt` is a reason to ask again that proves no fault.
    """

    calls: tuple[Candidate, ...]
    prose: str
    rules: tuple[Rule, ...] = ()
    problem: Unrepairable | None = None
    doubt: Doubt | None = None
    stall: Rule | None = None
    finish: Finish | None = None
    is_cut: bool = False


def choose(context: TurnContext, answer: Answer, reply: Reply) -> Choice:
    if (finish := _finish(context, answer, reply)) is not reply.finish:
        reply = replace(reply, finish=finish)
    readings = readings_of(context, answer, reply, _ending(context, answer, reply))
    if reply.scanner:
        readings = replace(readings, text=_calls_in_the_text(context, readings))
    choice = _unless_stalled(context, readings, _among_the_readings(context, readings))
    calls = tuple(_with_its_faults(context, answer, reply, each) for each in choice.calls)
    # More room would not have helped a reply that stalled, so that one does not count as cut.
    is_cut = readings.ending == "length" and not choice.stall
    return replace(choice, calls=calls, finish=finish, is_cut=is_cut)


def _finish(context: TurnContext, answer: Answer, reply: Reply) -> Finish | None:
    if is_parser_error(answer.error):  # the finish is then the error's, and not the model's
        return None
    # vLLM's Messages route has no word for an abort, and ends such a reply with no stop reason.
    has_no_word = reply.finish is None and answer.complete
    is_aborted = has_no_word and context.server_of(answer).parser == "misreads"
    return Finish.HALTED if is_aborted else reply.finish


def _ending(context: TurnContext, answer: Answer, reply: Reply) -> Ending:
    if reply.finish in CUTS or _is_at_the_limit(context, answer):
        return "length"
    return "stop" if reply.finish in (Finish.STOP, Finish.CALLS) else "unknown"


def _is_at_the_limit(context: TurnContext, answer: Answer) -> bool:
    """Some servers report a normal finish for a reply that ran into the token limit."""
    request, limit = context.request, context.request.token_limit
    if limit is None:
        return False
    if context.server_of(answer).limit_keys == "max_tokens" and not request.limit_is_max_tokens:
        return False
    return 0 < limit <= (answer.output_tokens or 0) <= limit + _LIMIT_SLACK


def _calls_in_the_text(context: TurnContext, readings: Readings) -> Findings:
    found, bare = readings.text, readings.bare_arguments
    # We cannot write a call to a tool that has no schema, and the others may depend on that one.
    if any(context.is_opaque(leak.name) for leak in found.leaks):
        return Findings(readings.reply.held)
    if bare and not any(leak.name == bare.name for leak in found.leaks):
        return Findings("", (bare,))
    return found


def _calls_that_end_a_thought(context: TurnContext, readings: Readings) -> tuple[Leak, ...]:
    """A call in the reasoning counts only if nothing else was said, and nothing was cut."""
    reply = readings.reply
    if reply.calls or reply.text.strip() or readings.ending == "length":
        return ()
    if not (reply.reasoning and context.rescues) or context.only_to_see():
        return ()
    return calls_in_the_reasoning(context, reply)


def _unless_stalled(context: TurnContext, readings: Readings, choice: Choice) -> Choice:
    calls = stalls.up_to_a_flood(context, readings, choice.calls)
    if any(map(stalls.is_a_flood, calls)):
        return replace(choice, calls=tuple(calls), stall=rules.FLOOD)
    is_swallowed = choice.problem and choice.problem is not wording.TOO_MANY_CALLS
    if not is_swallowed and stalls.ran_away(context, readings, calls):
        return Choice((), choice.prose, doubt=wording.RUNAWAY, stall=rules.RUNAWAY)
    return choice


def _with_its_faults(
    context: TurnContext, answer: Answer, reply: Reply, candidate: Candidate
) -> Candidate:
    """Mark what the reply shows about a call, and its arguments alone do not."""
    call, ending = candidate.call, candidate.ending
    if candidate.fault or (ending == "stop" and not answer.garbled):
        return candidate
    if answer.garbled and "\ufffd" in call.arguments:
        text = "It held bytes that are not text. Send it again."
        return replace(candidate, fault=(rules.INVALID_UTF8, text))
    if reply.finish is Finish.HALTED and ending == "length":
        text = "The server ended the reply early, so it may be incomplete."
        return replace(candidate, fault=(RULES["cut-off"], text))
    if candidate.leak or ending == "stop":
        return candidate
    if call.kind != "function" or context.is_opaque(call.full_name):
        # Free text has no form that would show a cut, so only the finish reason can vouch for it.
        return replace(candidate, fault=(RULES["cut-off"], "It may be incomplete."))
    if ending == "unknown" and (call.is_unwritten or not call.arguments):
        # Empty arguments are whole for a tool that takes none. For another, they may not have
        # begun, so the `{}` that the protocol has put in their place is not checked.
        is_whole = takes_no_arguments(context.allowed.tools.get(call.full_name))
        return (
            replace(candidate, ending="stop") if is_whole else replace(candidate, has_begun=False)
        )
    return candidate


def _among_the_readings(context: TurnContext, readings: Readings) -> Choice:
    reported, raw = _reported(context, readings), readings.raw
    if len(reported) > MAX_CALLS:
        calls = stalls.up_to_a_flood(context, readings, reported)
        floods = tuple(filter(stalls.is_a_flood, calls))
        return Choice(
            floods, readings.text.prose, problem=None if floods else wording.TOO_MANY_CALLS
        )
    if raw is None:
        calls = _unconfirmed(reported, readings) if readings.may_be_misread else reported
        doubt = _unread(context, tuple(readings.text.unread), len(calls) + 1)
        choice = Choice(tuple(calls), readings.text.prose, doubt=doubt)
    else:
        choice = _Comparison(context, readings, reported, raw).choice()
    if choice.rules or (choice.calls and not readings.parser_failed):
        return choice
    if _was_swallowed(context, readings):
        is_an_example = not choice.calls and context.only_to_see()
        tools = context.allowed.tools
        problem = wording.swallowed_example() if is_an_example else wording.swallowed(tools)
        return Choice(choice.calls, choice.prose, problem=problem)
    return Choice((), choice.prose, doubt=choice.doubt or _doubt_without_a_call(context, readings))


def _reported(context: TurnContext, readings: Readings) -> list[Candidate]:
    """The server's calls, and then those in the text.

    If the reply was cut, its last call counts as cut, and the end of each earlier one as unknown.
    """
    leaks = readings.text.leaks or _calls_that_end_a_thought(context, readings)
    ending = readings.ending
    calls = [Candidate(c, "stop" if ending == "stop" else "unknown") for c in readings.reply.calls]
    if calls and ending == "length" and not (leaks and leaks[-1].arguments.refusal):
        calls[-1] = replace(calls[-1], ending=ending)
    return [*calls, *map(Candidate.of, leaks)]


def _unconfirmed(calls: Sequence[Candidate], readings: Readings) -> list[Candidate]:
    """The calls of a parser that misreads, when there is no raw text to check them against.

    Such a parser may end a call early, so a normal finish does not prove that a call is whole.
    """
    doubted = [
        replace(each, ending="unknown")
        if each.ending == "stop" and each.call.kind == "function" and not each.leak
        else each
        for each in calls
    ]
    if doubted and _REST_OF_A_CALL.fullmatch(readings.reply.text):
        doubted[-1] = replace(doubted[-1], fault=(RULES["ambiguous"], "Its braces do not match."))
    return doubted


def _unread(context: TurnContext, tools: tuple[str, ...], least_calls: int) -> Doubt | None:
    may_ask = tools and context.allows(rules.UNREAD_ATTEMPT)
    return wording.unread(tools, least_calls) if may_ask else None


@dataclasses.dataclass
class _Comparison:
    """Compares the reported calls with the calls in the raw text."""

    context: TurnContext
    readings: Readings
    reported: list[Candidate]
    raw: RawCalls

    def __post_init__(self) -> None:
        self._toolset, self._attempts = self.context.allowed.toolset, self.raw.found.leaks
        self._written = [*self._attempts, *(each.leak for each in self.raw.others)]
        self._sources = sources_of(self.reported, self._written, self._toolset)

    def choice(self) -> Choice:
        withheld = [number for number in self._sources if self._was_not_meant(number)]
        kept = {n: self._better(n) for n in range(len(self.reported)) if n not in withheld}
        lost = self._lost()
        calls = self._in_order(kept, lost) if lost else tuple(kept.values())
        used = [rules.QUOTED_CALL] if withheld else []
        if lost or any(call.leak is not self.reported[n].leak for n, call in kept.items()):
            used.append(rules.RECOVERED_CALL)
        # If every call in the text turned out to be a draft, the text goes out with them in it.
        is_all_text = withheld and not any(self.reported[number].leak for number in kept)
        prose = self.readings.reply.held if is_all_text else self.readings.text.prose
        parsed = [self.reported[n].call.name for n in withheld if not self.reported[n].leak]
        doubt = wording.quoted_call(parsed, len(calls)) if parsed else self._doubt(calls, lost)
        return Choice(calls, prose, tuple(used), doubt=doubt)

    def _was_not_meant(self, number: int) -> bool:
        at = self._sources[number] - len(self._attempts)
        is_passed_over = at >= 0 and self.raw.others[at].standing != "open"
        return is_passed_over and self.context.allows(rules.QUOTED_CALL)

    def _better(self, number: int) -> Candidate:
        """The reported call at `number`, corrected if its raw text shows that it is wrong."""
        call = self.reported[number]
        if number not in self._sources:
            return _unconfirmed([call], self.readings)[0] if self.readings.may_be_misread else call
        written = self._written[self._sources[number]]
        if call.ending == "length" and written.ending != "length":
            call = replace(call, ending=written.ending)  # the cut came after it
        arguments = self._better_arguments(number, written)
        if arguments is None:
            return call
        name = call.call.full_name if arguments.refusal else written.name
        leak = dataclasses.replace(written, name=name, arguments=arguments)
        return self._unless_inexact(Candidate(call.call, written.ending, leak))

    def _unless_inexact(self, restored: Candidate) -> Candidate:
        """A tokenizer may turn `git add .` into `git add.`, and then our copy has two readings.

        A word is still sure if the server's reading or the conversation has it too.
        """
        if not self.readings.reply.raw_may_lack_spaces:
            return restored
        texts = strings_in(restored.arguments.values)
        words = {word for text in texts for word in pairing.words_that_may_lack_a_space(text)}
        unsure = (word for word in words if word not in self._all_reported)
        if all(any(word in said for said in self.context.seen()) for word in unsure):
            return restored
        return replace(
            restored, fault=(RULES["ambiguous"], "It could not be read exactly. Make it again.")
        )

    def _better_arguments(self, number: int, written: Leak) -> Document | None:
        call, ours = self.reported[number], values_of(written.arguments)
        if ours is None:
            return written.arguments if self._counts(number, written) else None
        if call.call.kind != "function" or call.says_the_same(written, self._toolset):
            return None
        theirs = values_of(call.arguments) or {}
        if written.was_malformed or not call.is_valid(self._toolset):
            kept = {key for key in theirs.keys() & ours if pairing.agree(ours[key], theirs[key])}
        elif pairing.has_more(ours, theirs):
            kept = {k for k in theirs.keys() & ours if not pairing.has_more(ours[k], theirs[k])}
        else:
            return None
        # Where both readings have a value, the server's is used: a tokenizer may have tidied ours.
        return _merged(written.arguments, {key: theirs[key] for key in kept}, call.arguments)

    def _counts(self, number: int, written: Leak) -> bool:
        """Whether raw text that we cannot read still proves that the reported call is wrong."""
        refusal, at = written.arguments.refusal, self._sources[number]
        if (
            refusal and refusal.fault.reason == "cut-off"
        ):  # in a list of calls, only the last is cut
            return all(n <= number for n, source in self._sources.items() if source == at)
        return self._shows_more(written)

    def _shows_more(self, written: Leak) -> bool:
        refusal = written.arguments.refusal
        is_sure = refusal is not None and refusal.fault.reason in _SURE_FAULTS
        return is_sure or self._has_other_words(written.name, written.text)

    def _has_other_words(self, name: str, text: str) -> bool:
        tool = self._toolset.by_name.get(name)
        names = (name, *tool.schema().root.declared) if tool else ()
        return pairing.has_other_words(pairing.from_the_first(names, text), self._all_reported)

    @cached_property
    def _all_reported(self) -> str:
        calls = (f"{each.call.full_name} {each.call.arguments}" for each in self.reported)
        return " ".join([self.readings.reply.text, *calls])

    def _lost(self) -> dict[int, Candidate]:
        """The calls in the raw text that the server did not report, by their place in that text."""
        paired = set(self._sources.values())
        # If we found no raw text for some reported call, a call that seems lost may be that one.
        if len(self._sources) < len(self.reported) or "server call" in self.readings.reply.outputs:
            return {}
        unpaired = ((at, leak) for at, leak in enumerate(self._attempts) if at not in paired)
        restored = ((at, Candidate.of(leak)) for at, leak in unpaired if self._was_lost(leak))
        lost = [(at, self._unless_inexact(call)) for at, call in restored]
        if not self.context.request.parallel_calls:
            lost = [] if self.reported else lost[:1]
        return dict(lost)

    def _was_lost(self, written: Leak) -> bool:
        if written.words_follow or self.context.is_opaque(written.name):
            return False
        if written.arguments.refusal:
            return self._shows_more(written)
        return not any(call.says_the_same(written, self._toolset) for call in self.reported)

    def _in_order(
        self, kept: dict[int, Candidate], lost: dict[int, Candidate]
    ) -> tuple[Candidate, ...]:
        attempts = range(len(self._attempts))
        places = [(self._sources[number], call) for number, call in kept.items()]
        places = [(at if at in attempts else -1, call) for at, call in (*places, *lost.items())]
        return tuple(call for _, call in sorted(places, key=lambda place: place[0]))

    def _doubt(self, calls: Sequence[Candidate], lost: dict[int, Candidate]) -> Doubt | None:
        """A reason to ask again, if the model tried a call in a dialect that we cannot read."""
        recovered = {call.call.name for call in lost.values()}
        if in_the_text := tuple(t for t in self.readings.text.unread if t not in recovered):
            return _unread(self.context, in_the_text, len(calls) + 1)
        if calls and not self.context.request.parallel_calls:
            return None
        unread = self.raw.found.unread.items()
        tools = tuple(tool for tool, text in unread if self._has_other_words(tool, text))
        return _unread(self.context, tools, max(len(calls), 1))


def _merged(ours: Document, values: dict[str, Json], theirs: Document) -> Document:
    """Our reading of the arguments, with these `values` from the server's in place of ours."""
    return dataclasses.replace(
        ours, values=[ours.values[0] | values], sources=ours.sources | theirs.sources
    )


def _was_swallowed(context: TurnContext, readings: Readings) -> bool:
    reply = readings.reply
    if context.request.tool_choice.mode == "none":
        return False
    if readings.parser_failed or readings.stream_stopped:
        return True
    if reply.finish not in (None, Finish.STOP, Finish.CALLS) or reply.outputs:
        return False
    if reply.text.strip():  # mlx-lm drops a call after prose, and keeps the finish reason
        return reply.finish is Finish.CALLS and (readings.raw is None or _hides_a_call(readings))
    # A model may end its turn with its reasoning, or in silence after a tool's result. And the
    # count of its tokens may show that it wrote nothing at all.
    wrote_nothing = 0 < (readings.output_tokens or 0) <= _EMPTY_REPLY_TOKENS
    may_be_the_end = reply.reasoning.strip() or context.request.after_tool_result or wrote_nothing
    return reply.finish is Finish.CALLS or not may_be_the_end or _hides_a_call(readings)


def _doubt_without_a_call(context: TurnContext, readings: Readings) -> Doubt | None:
    reply = readings.reply
    if reply.outputs or readings.ending == "length":
        return None
    if not reply.text.strip():
        has_only_thought = reply.reasoning.strip() and context.allows(rules.NOTHING_SAID)
        return wording.nothing_said(reply.reasoning) if has_only_thought else None
    tools = _tools_attempted_unseen(context, readings)
    if not (tools and context.rescues and context.allows(rules.UNREAD_ATTEMPT)):
        return None
    is_shown = context.leaves_shown_calls and only_shows_what_follows(reply.text)
    return None if is_shown or context.only_to_see() else wording.unread(tools, 1)


def _tools_attempted_unseen(context: TurnContext, readings: Readings) -> tuple[str, ...]:
    """The tools that a reply of only words may have tried to call."""
    reply = readings.reply
    if takes_no_arguments(context.allowed.tools.get(name := reply.text.strip())):
        return (name,)
    # vLLM gives only the prose when the call after it is in another dialect than its parser's.
    is_unchecked = readings.may_be_misread and not (
        reply.raw_output or context.request.hides_reasoning
    )
    return tuple(context.allowed.tools) if is_unchecked and _hides_a_call(readings) else ()


def _hides_a_call(readings: Readings) -> bool:
    """Whether the model wrote a call that the reply lacks: by its raw text, or else its tokens."""
    if readings.raw is None:
        return readings.unseen_tokens >= _SHORTEST_CALL_TOKENS
    found, others = readings.raw
    is_shown = any(each.standing == "open" for each in others) and not readings.reply.text.strip()
    return bool(found.leaks or found.unread or is_shown)
