"""One client request's traffic with its backend: the request itself, and our re-asks."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import aiohttp
from aiohttp import web
from msgspec.structs import replace
from multidict import CIMultiDict

from proxy.model.edits import BuildOn, Edit, Extra, Peek, Unstreamed
from proxy.model.errors import ApiError, BackendError
from proxy.model.events import Failed
from proxy.model.reply import Answer, Reply
from proxy.server import offload
from proxy.server.backend_state import ModelRecord, Services
from proxy.server.inspection import Plan
from proxy.server.when_to_translate import Unserved, lack_shown_by
from proxy.turn.known.servers import is_parser_error
from proxy.turn.request import outbound
from proxy.turn.request.outbound import Sending, Workarounds
from proxy.upstream.backends import FAILURES, is_a_stream
from proxy.upstream.headers import REWRITTEN, end_to_end, with_a_bearer_key
from proxy.wire import chat_route_beside, rawjson
from proxy.wire.decoder import error_in_body
from repair.internal import Rule

log = logging.getLogger("toolmend")
_DETOKENIZE_SECONDS = 5  # the reply is finished, and the client waits for this
_MAX_REJECTIONS = 24  # of one request, each followed by another workaround


@dataclass(slots=True)
class Streaming:
    """A response whose body is still to be read, apart from its `first` bytes.

    `edits` are ours to the request that it answers.
    """

    upstream: aiohttp.ClientResponse
    edits: Sequence[Edit]
    first: bytes = b""


@dataclass(slots=True)
class Whole:
    """A response that has been read to its end. It is a rejection if it has an `error`."""

    upstream: aiohttp.ClientResponse
    edits: Sequence[Edit]
    body: bytes
    error: BackendError | None = None


Sent = Streaming | Whole


@dataclass(slots=True)
class _Prepared:
    body: bytes
    edits: Sequence[Edit]
    workarounds: Workarounds
    mended_by: Sequence[Rule] = ()


# From a rejection and the request that got it, to the workarounds that are worth a try.
_NextTries = Callable[[BackendError, _Prepared], Iterator[Workarounds]]


class Forwarder:
    def __init__(
        self, http: web.BaseRequest, plan: Plan, services: Services, known: ModelRecord
    ) -> None:
        self._http, self._plan, self._context = http, plan, plan.context
        self._backends, self._state = services.backends, services.backend_state
        self._telemetry, self._profile = services.telemetry, plan.context.profile
        self._model = plan.editor.request.model
        self._known = known
        self._workarounds = known.workarounds(plan.context.allowed)
        if refused := self._state.known_refusals(self._profile):
            refused |= self._workarounds.refused
            self._workarounds = replace(self._workarounds, refused=refused)
        self._context.refused_extras = self._workarounds.refused
        self._open: aiohttp.ClientResponse | None = None

    async def send(self, sending: Sending) -> Sent:
        """Send the client's request. Raises `Unserved` if the backend lacks its protocol."""

        def next_tries(error: BackendError, request: _Prepared) -> Iterator[Workarounds]:
            if lack := lack_shown_by(self._context, error):
                raise Unserved(self._profile, self._http.path, lack)
            return chain(
                outbound.with_a_mend(error, self._context, request.workarounds),
                outbound.without_an_extra(error, request.edits, request.workarounds),
            )

        sent, mended_by = await self._until_accepted(
            outbound.extras(self._context, sending), next_tries
        )
        if mended_by:
            self._telemetry.mended(self._context.request.model, self._profile, mended_by)
        return sent

    async def send_again(self, edits: Sequence[Edit]) -> Sent:
        """Send a re-ask. A rejection may be about our own form, so it teaches no mend."""
        # A re-ask that says nothing new is made only to see the raw text, so it keeps its peek.
        is_unchanged = all(isinstance(edit, Extra | Unstreamed) for edit in edits)

        def next_tries(error: BackendError, request: _Prepared) -> Iterator[Workarounds]:
            optional = [e for e in request.edits if not (is_unchanged and isinstance(e, Peek))]
            return outbound.without_an_extra(error, optional, request.workarounds)

        return (await self._until_accepted(edits, next_tries))[0]

    def release(self) -> None:
        """Let go of the latest response. If it has not ended, the server stops generating."""
        if self._open:
            self._open.release()

    async def completed(self, answer: Answer) -> Answer:
        """The answer with its token ids turned into text. The server that it shows is noted."""
        server = self._context.server_of(answer)
        if server is not self._context.server:
            self._state.saw(self._profile, self._model, server)
        is_unwanted = (
            self._profile.peek == "never" or Peek("token ids") in self._workarounds.refused
        )
        if is_unwanted or not answer.replies[0].token_ids:
            return answer
        return replace(answer, replies=tuple([await self._detokenized(r) for r in answer.replies]))

    async def _until_accepted(
        self, own: Sequence[Edit], next_tries: _NextTries
    ) -> tuple[Sent, Sequence[Rule]]:
        """Send with the edits `own`, and after each rejection again with one more workaround.

        Returns the response, and the mends that its request had. Workarounds are remembered only
        once they have worked. If none does, the response is the first rejection.
        """
        request, rejections = await self._prepared(own, self._workarounds), list[Whole]()
        while True:
            sent = await self._post(request)
            if isinstance(sent, Streaming) or sent.error is None or is_parser_error(sent.error):
                self._learn(request.workarounds)
                return sent, request.mended_by
            rejections.append(sent)
            for workarounds in next_tries(sent.error, request):
                other = await self._prepared(own, workarounds)
                if other.body != request.body and len(rejections) < _MAX_REJECTIONS:
                    request = other
                    break
            else:
                return rejections[0], ()

    async def _prepared(self, own: Sequence[Edit], workarounds: Workarounds) -> _Prepared:
        context, editor = self._context, self._plan.editor
        wanted = (*outbound.for_every_request(context), *self._redirection(), *own)
        edits = outbound.without_the_refused(wanted, context, workarounds.refused)
        due = outbound.due_mends(context, workarounds)
        if not (edits or due):
            return _Prepared(editor.body, edits, workarounds)

        def build() -> _Prepared:
            mends = {m.rule: edit for m, error in due if (edit := m.make(context, error))}
            body, made = editor.edit(edits, list(mends.values()))
            return _Prepared(body, edits, workarounds, [list(mends)[index] for index in made])

        # A mend parses all the history, and may check schemas.
        size = len(editor.body) if due else len(editor.body) // offload.SKIM_DISCOUNT
        return await offload.run(size, build)

    def _redirection(self) -> tuple[Edit, ...]:
        """A client that builds on a response whose calls came from a re-ask gets that re-ask."""
        named = self._context.request.builds_on
        replacement = named and self._state.replacement(self._profile, named)
        return (BuildOn(replacement),) if replacement else ()

    async def _post(self, request: _Prepared) -> Sent:
        self.release()
        http, edits = self._http, request.edits
        headers, target = end_to_end(http.headers, REWRITTEN), http.rel_url.raw_path_qs
        if self._context.request.is_translated:
            headers, target = with_a_bearer_key(headers), chat_route_beside(http.rel_url.raw_path)
        upstream = self._open = await self._backends.send(
            self._profile, "POST", target, headers, request.body, decompress=True
        )
        if is_a_stream(upstream):
            may_reject = self._context.server.rejects == "in the stream"
            return (
                await self._first_event(upstream, edits)
                if may_reject
                else Streaming(upstream, edits)
            )
        if upstream.status < 400 and self._plan.is_only_relayed:  # it may be of any size
            return Streaming(upstream, edits)
        body = await self._backends.read(upstream, self._profile)
        if upstream.status >= 400:
            return Whole(upstream, edits, body, error_in_body(upstream.status, body))
        return Whole(upstream, edits, self._plan.protocol.decoder.trimmed(body, edits))

    async def _first_event(self, upstream: aiohttp.ClientResponse, edits: Sequence[Edit]) -> Sent:
        """Look at the start of a stream, where this server puts its rejections."""
        try:
            first = await upstream.content.readany()
        except FAILURES as error:
            raise self._backends.explain(error, self._profile) from None
        match self._plan.protocol.decoder().feed(first):
            case [Failed(error=rejection), *_] if not is_parser_error(rejection):
                upstream.close()
                return Whole(upstream, edits, first, rejection)
        return Streaming(upstream, edits, first)

    def _learn(self, workarounds: Workarounds) -> None:
        if workarounds is not self._workarounds:
            self._workarounds, self._context.refused_extras = workarounds, workarounds.refused
            self._known.learn(self._context.allowed, workarounds)

    async def _detokenized(self, reply: Reply) -> Reply:
        body = rawjson.dumps({"model": self._model, "tokens": reply.token_ids})
        headers = CIMultiDict(end_to_end(self._http.headers, REWRITTEN))
        try:
            async with asyncio.timeout(_DETOKENIZE_SECONDS):
                fetch = self._backends.fetch(self._profile, "/detokenize", headers, body)
                status, data = await fetch
            if status in (401, 403, 404, 405):  # a gateway may expose only /v1
                refused = self._workarounds.refused | {Peek("token ids")}
                self._learn(replace(self._workarounds, refused=refused))
            text: str = rawjson.loads(data)["prompt"]
            reply = replace(reply, raw_output=text.encode())
        except (ApiError, TimeoutError, *rawjson.UNREADABLE):
            log.warning("the backend's /detokenize gave no text")
            return reply
        is_exact = await self._state.tokenizer_keeps_spaces(self._profile, self._model, headers)
        return replace(reply, raw_may_lack_spaces=not is_exact)
