"""One client request's traffic with its backend: the request, its mends, and its re-asks."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from msgspec.structs import replace
from multidict import CIMultiDict

from proxy.model.edits import BuildOn, Edit, Peek
from proxy.model.errors import ApiError, BackendError
from proxy.model.events import Failed
from proxy.model.reply import Answer, Reply
from proxy.server import offload
from proxy.server.backend_state import Services
from proxy.server.inspection import Plan
from proxy.server.relay import streams
from proxy.server.when_to_translate import Unserved, lack_shown_by
from proxy.turn.known.servers import is_parser_error
from proxy.turn.request import outbound, prompt_cut
from proxy.turn.request.outbound import Sending, Workarounds
from proxy.upstream.backends import FAILURES
from proxy.upstream.headers import REWRITTEN, end_to_end, with_a_bearer_key
from proxy.wire import chat_route_beside, rawjson
from proxy.wire.decoder import error_in_body
from repair.internal import Rule, clip

log = logging.getLogger("toolmend")
_DETOKENIZE_SECONDS = 5  # the reply is finished, and waits for it


@dataclass(slots=True)
class Sent:
    """`edits` are ours to the request that was answered. A rejection's `body` has been read,
    and of a stream perhaps the `first` bytes."""

    upstream: aiohttp.ClientResponse
    edits: Sequence[Edit]
    body: bytes | None = None
    first: bytes = b""
    error: BackendError | None = None


@dataclass(slots=True)
class _Prepared:
    body: bytes
    edits: Sequence[Edit]
    workarounds: Workarounds
    mended_by: Sequence[Rule] = ()


class Forwarder:
    def __init__(self, http: web.BaseRequest, plan: Plan, services: Services) -> None:
        self._http, self._plan, self._context = http, plan, plan.context
        self._backends, self._backend_state = services.backends, services.backend_state
        self._telemetry, self._profile = services.telemetry, plan.context.profile
        self._model = plan.editor.request.model
        self._workarounds = self._backend_state.workarounds(
            self._profile, self._model, plan.context.allowed
        )

    async def send(self, sending: Sending) -> Sent:
        """Send the client's request, and again with each mend that the server's errors call for.

        If none of them gets through, this is the first error.
        """

        def prepared(workarounds: Workarounds) -> Awaitable[_Prepared]:
            return self._request(workarounds, outbound.extras(self._context, workarounds, sending))

        request = await prepared(self._workarounds)
        first_error = None
        while True:
            sent = await self._send(request)
            if sent.error is None or is_parser_error(sent.error):
                self._got_through(request)
                return sent
            if lack := lack_shown_by(self._context, sent.error):
                raise Unserved(self._profile, self._http.path, lack)
            first_error = first_error or sent
            for workarounds in outbound.after(
                sent.error, self._context, request.workarounds, sent.edits
            ):
                if (mended := await prepared(workarounds)).body != request.body:
                    request = mended
                    break
            else:
                return first_error

    async def again(self, edits: Sequence[Edit]) -> Sent:
        """Send a re-ask, and read its answer unless that is a stream."""
        wanted = outbound.as_taken(edits, self._context, self._workarounds)
        sent = await self._send(await self._request(self._workarounds, wanted))
        if sent.body is None and not streams(sent.upstream):
            async with sent.upstream:
                sent.body = await self._backends.read(sent.upstream, self._profile)
        return sent

    async def completed(self, answer: Answer) -> Answer:
        """The answer with the text for its token ids. What it shows of the backend is noted."""
        server = self._context.server_of(answer)
        if server is not self._context.server:
            self._backend_state.saw(self._profile, self._model, server)
        if server.long_prompts == "cut" and not self._backend_state.has_warned(
            self._profile, self._model, "cut prompt"
        ):
            await self._warn_of_a_cut_prompt(answer)
        if not answer.replies[0].token_ids or Peek("token ids") in self._workarounds.refused:
            return answer
        return replace(answer, replies=tuple([await self._detokenized(r) for r in answer.replies]))

    async def _request(self, workarounds: Workarounds, own: Sequence[Edit]) -> _Prepared:
        context, editor = self._context, self._plan.editor
        edits = (*outbound.restriction(context), *self._redirection(), *own)
        mends = outbound.due_mends(context, workarounds)
        if not (edits or mends):
            return _Prepared(editor.body, edits, workarounds)

        def build() -> _Prepared:
            body, made = editor.edit(edits, [mend.edit(context) for mend in mends])
            return _Prepared(body, edits, workarounds, [mends[index].rule for index in made])

        # A mend parses all the history, and may check schemas.
        size = len(editor.body) if mends else len(editor.body) // offload.SKIM_DISCOUNT
        return await offload.run(size, build)

    def _redirection(self) -> tuple[Edit, ...]:
        named = self._context.request.builds_on
        replacement = named and self._backend_state.replacement(self._profile, named)
        return (BuildOn(replacement),) if replacement else ()

    async def _send(self, request: _Prepared) -> Sent:
        http = self._http
        headers, target = end_to_end(http.headers, REWRITTEN), http.rel_url.raw_path_qs
        if self._plan.writer:
            headers, target = with_a_bearer_key(headers), chat_route_beside(http.rel_url.raw_path)
        upstream = await self._backends.send(
            self._profile, "POST", target, headers, request.body, decompress=True
        )
        if upstream.status >= 400:
            async with upstream:
                body = await self._backends.read(upstream, self._profile)
            return Sent(upstream, request.edits, body, error=error_in_body(upstream.status, body))
        if self._context.server.rejects == "in the stream" and streams(upstream):
            return await self._opened(upstream, request.edits)
        return Sent(upstream, request.edits)

    async def _opened(self, upstream: aiohttp.ClientResponse, edits: Sequence[Edit]) -> Sent:
        """A stream whose first event may be a rejection."""
        try:
            first = await upstream.content.readany()
        except FAILURES as error:
            upstream.close()
            raise self._backends.explain(error, self._profile) from None
        except asyncio.CancelledError:
            upstream.close()
            raise
        match self._plan.protocol.decoder().feed(first):
            case [Failed(error=rejection), *_] if not is_parser_error(rejection):
                upstream.close()
                return Sent(upstream, edits, first, error=rejection)
        return Sent(upstream, edits, first=first)

    def _got_through(self, request: _Prepared) -> None:
        if request.workarounds is not self._workarounds:
            self._learn(request.workarounds)
        if request.mended_by:
            self._telemetry.mended(self._context.request.model, self._profile, request.mended_by)

    def _learn(self, workarounds: Workarounds) -> None:
        self._workarounds = workarounds
        self._backend_state.learn(self._profile, self._model, self._context.allowed, workarounds)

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
        state = self._backend_state
        is_exact = await state.tokenizer_keeps_spaces(self._profile, self._model, headers)
        return replace(reply, raw_may_lack_spaces=not is_exact)

    async def _warn_of_a_cut_prompt(self, answer: Answer) -> None:
        size = len(self._plan.editor.body)
        if await offload.run(size // 8, lambda: prompt_cut.seems_cut(self._context, answer, size)):
            self._backend_state.note_warning(self._profile, self._model, "cut prompt")
            log.warning(
                "Ollama seems to have cut the prompt for %s: it read %d tokens of %d KB. %s",
                json.dumps(clip(self._model)),
                answer.usage.prompt,
                size // 1000,
                prompt_cut.ADVICE,
            )
