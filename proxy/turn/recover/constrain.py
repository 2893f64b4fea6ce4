"""The last re-ask under `constrain`. It asks only for the faulty arguments, and forces their
schema."""

import json
from typing import Literal

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from proxy.model import Json, rules
from proxy.model.edits import Constrain, Edit, Force, Note
from proxy.model.reply import Answer
from proxy.model.verdict import Judged, Verdict
from proxy.turn.context import TurnContext
from proxy.turn.known.servers import Forcing
from proxy.turn.reply.judge import check_call
from proxy.turn.reply.pairing import Candidate
from proxy.turn.reply.readings import raw_text_of
from proxy.turn.wording import coaching_for, names
from repair import Unrepairable
from repair.internal import faulty_schema


class Narrowing(Struct, frozen=True):
    """A verdict's one refused call, with a schema for just its faulty arguments."""

    verdict: Verdict
    judged: Judged
    refusal: Unrepairable
    schema: Json

    def form(self, way: Forcing) -> tuple[Edit, ...]:
        keys = self.schema.get("properties")
        wanted = names(keys) if keys else "the arguments"
        if way == "format":
            note = f"{coaching_for(self.verdict)}\nAnswer with one JSON object that has {wanted}."
            return Note(note), Constrain(self.schema)
        demand: Literal["any", "named"] = "any" if way == "any tool" else "named"
        return Note(coaching_for(self.verdict)), Force(self.judged.tool, self.schema, demand)

    def merged(self, context: TurnContext, answer: Answer, new: Verdict) -> Verdict:
        """The old calls, with the refused one completed by the text or the one call of `new`."""
        texts = [each.call.arguments for each in new.judged if each.tool == self.judged.tool]
        text = texts[0] if len(texts) == len(new.judged) == 1 else _said(context, answer)
        arguments = None if new.cut else self._arguments(text)
        if arguments is None:
            return new
        call = replace(self.judged.call, name=self.judged.tool, namespace="", arguments=arguments)
        mended = check_call(context, Candidate(call, "stop"))
        judged = tuple(mended if each is self.judged else each for each in self.verdict.judged)
        return Verdict(new.reply, "", judged, rules=(rules.CONSTRAINED,))

    def _arguments(self, text: str) -> str | None:
        """The refused call's arguments: its valid old values, and the new ones in `text` for the
        rest."""
        try:
            new = msgspec.json.decode(text, type=dict[str, Raw])
        except ValueError:
            return None
        old = self.refusal.sound
        values = old | {key: bytes(raw).decode() for key, raw in new.items() if key not in old}
        return "{" + ",".join(f"{json.dumps(key)}:{value}" for key, value in values.items()) + "}"


def _said(context: TurnContext, answer: Answer) -> str:
    """The text of a forced answer, or else the object in its raw text.

    In a stream, vLLM's parser for Llama 3 takes any JSON object for a call, and drops one that has
    no name. The raw text still has it, followed by the token that ends the turn.
    """
    reply = answer.replies[0]
    if reply.text.strip() or reply.raw_may_lack_spaces:
        return reply.text
    raw = raw_text_of(context, answer, reply) or ""
    return raw[: raw.rfind("}") + 1]


def narrowing_of(context: TurnContext, verdict: Verdict) -> Narrowing | None:
    refused = [each for each in verdict.judged if each.status == "refused"]
    if len(refused) != 1 or verdict.problem or verdict.doubt:
        return None
    (refusal,) = verdict.refusals
    if refusal.tool not in context.allowed.tools:
        return None
    schema = faulty_schema(context.allowed.toolset, refusal, context.profile.posture)
    return None if schema is None else Narrowing(verdict, refused[0], refusal, schema)
