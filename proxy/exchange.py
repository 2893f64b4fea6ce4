"""One request with tools, in its phases: forward, read, settle, respond, record."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Generator

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy import offload, rawjson
from proxy.client_stream import ClientStream
from proxy.connections import salvage
from proxy.errors import ApiError
from proxy.protocols.stream import Stream
from proxy.protocols.whole import read_whole
from proxy.relay import pump
from proxy.reply import Answer, Result
from proxy.settings import MAX_HELD_BYTES
from proxy.telemetry.recorder import Telemetry
from proxy.turn.turn import Turn
from proxy.upstream import FAILURES, REWRITTEN, Upstreams, end_to_end

log = logging.getLogger("toolmend")
OUTCOME = "x-toolmend-outcome"


class Exchange:
    def __init__(
        self,
        http: web.BaseRequest,
        turn: Turn,
        upstreams: Upstreams,
        telemetry: Telemetry,
        heartbeat: float,
    ) -> None:
        self.http, self.turn, self.upstreams, self.telemetry = http, turn, upstreams, telemetry
        self.request, self.profile, self.heartbeat = turn.request, turn.profile, heartbeat
        self.hide_logprobs = turn.peeks and not self.request.wants_logprobs

    async def run(self) -> web.StreamResponse:
        async with await self._send(self.turn.body) as upstream:
            headers = end_to_end(upstream.headers, REWRITTEN)
            if self.profile.observe:
                return await self._observe(upstream, headers)
            if upstream.status not in (200, 500):
                return await pump(self.http, upstream, headers)
            if _streams(upstream):
                stream = self.request.stream(self.turn.new_reply, self.hide_logprobs)
                return await self._stream(stream, headers, upstream)
            body = await self.upstreams.read(upstream, self.profile)
        as_sent = web.Response(status=upstream.status, headers=headers, body=body)
        answer = await self._read(upstream, body)
        if answer is None:
            return as_sent
        if answer.parser_error and self.request.streamed:
            stream = self.request.stream(self.turn.new_reply)
            stream.answer = answer
            headers = CIMultiDict({"Content-Type": stream.content_type})
            return await self._stream(stream, headers, None, as_sent)
        return self._plain(answer, await self._settle(answer), as_sent)

    async def _send(self, body: bytes) -> aiohttp.ClientResponse:
        headers, target = end_to_end(self.http.headers, REWRITTEN), self.http.rel_url.raw_path_qs
        return await self.upstreams.send(
            self.profile, "POST", target, headers, body, decompress=True
        )

    async def _read(self, upstream: aiohttp.ClientResponse, body: bytes) -> Answer | None:
        status, streamed = upstream.status, _streams(upstream)
        return await offload.run(
            len(body), lambda: read_whole(self.request, status, streamed, body)
        )

    def _plain(self, answer: Answer, result: Result, response: web.Response) -> web.Response:
        response.headers[OUTCOME] = result.outcome
        if result.error:
            raise result.error
        if result.report:
            self.request.write(answer, result)
            answer.document["toolmend"] = result.report
            response.set_status(200)
        if self.hide_logprobs and not result.relay_error:
            self.request.without_logprobs(answer.document)
        if result.report or (self.hide_logprobs and not result.relay_error):
            response.body = rawjson.dumps(answer.document)
        return response

    async def _stream(
        self,
        stream: Stream,
        headers: CIMultiDict[str],
        upstream: aiohttp.ClientResponse | None,
        as_sent: web.Response | None = None,
    ) -> web.StreamResponse:
        """`upstream` is None when the backend's answer was the parser error in `as_sent`."""
        headers.setdefault("X-Accel-Buffering", "no")  # or nginx would hold the text back
        client = ClientStream(self.http, headers, stream, self.heartbeat)
        try:
            if upstream:
                await client.response.prepare(self.http)
                await self._pass_text(upstream, stream, client)
            if stream.error_event and not stream.answer.parser_error:
                last = stream.error_event
            else:
                client.waiting = True
                result = await self._settle(stream.answer)
                if result.relay_error and as_sent and not client.response.prepared:
                    return as_sent
                if result.error:
                    raise result.error
                last = _backends_error(stream) if result.relay_error else stream.close(result)
        except ApiError as error:
            if not client.response.prepared:
                raise
            log.warning("a stream ended in an error: %s", error.code)
            last, upstream = stream.fail(error), None
        finally:
            client.stop()
        if upstream and not upstream.content.at_eof():
            # The client need not wait for the backend to close, but we want the connection back.
            await client.write(last)
            last = b""
            with contextlib.suppress(*FAILURES):
                await asyncio.wait_for(upstream.content.readany(), 0.5)
        await client.response.prepare(self.http)
        await client.response.write_eof(last)
        return client.response

    async def _pass_text(
        self, upstream: aiohttp.ClientResponse, stream: Stream, client: ClientStream
    ) -> None:
        answer, pending, read = stream.answer, stream.framer.pending, upstream.content.readany
        while not (answer.complete or stream.failure):
            try:
                data = await read()
            except FAILURES as error:
                finished = answer.replies and all(r.finish for r in answer.replies.values())
                if not ((data := salvage(upstream)) or finished or stream.error_event):
                    raise self.upstreams.explain(error, self.profile) from None
            if not data:
                break
            if len(pending) > offload.HEAVY:
                client.busy = True
                out = await offload.run(len(pending), functools.partial(stream.feed, data))
                client.busy = False
            else:
                out = stream.feed(data)
            if out:
                await client.write(out)
        if out := await offload.run(answer.size, stream.end):
            await client.write(out)
        if stream.failure:
            raise stream.failure

    async def _settle(self, answer: Answer) -> Result:
        steps = self.turn.settle(answer)
        # A re-ask skims the request again, and a first call compiles its tool's schema.
        skimmed = len(self.turn.body) + 8 * len(self.request.tools)
        size = answer.size + skimmed // offload.SKIM_DISCOUNT
        step = await offload.run(size, lambda: _advance(steps, None))
        while isinstance(step, bytes):
            reply = await self._reask(step)
            work = functools.partial(_advance, steps, reply)
            step = await offload.run(size + (reply.size if reply else 0), work)
        self.telemetry.record(self.turn, step)
        return step

    async def _reask(self, body: bytes) -> Answer | None:
        try:
            async with await self._send(body) as upstream:
                data = await self.upstreams.read(upstream, self.profile)
        except ApiError as error:
            log.warning("a re-ask failed: %s", error)
            return None
        answer = await self._read(upstream, data)
        if answer is None:
            log.warning("a re-ask failed: the backend answered with status %d", upstream.status)
        return answer

    async def _observe(
        self, upstream: aiohttp.ClientResponse, headers: CIMultiDict[str]
    ) -> web.StreamResponse:
        """Relay the response, and only count what would have been done to it."""
        copy = bytearray()
        headers[OUTCOME] = "observed"

        async def judge() -> None:
            if len(copy) <= MAX_HELD_BYTES:
                answer = await self._read(upstream, bytes(copy))
                if answer and (answer.complete or upstream.content.at_eof()):
                    await self._settle(answer)

        def tap(data: bytes) -> None:
            if len(copy) <= MAX_HELD_BYTES:
                copy.extend(data)

        try:
            return await pump(self.http, upstream, headers, tap)
        finally:
            # A client may leave as soon as it has the last event.
            await asyncio.shield(judge())


def _backends_error(stream: Stream) -> bytes:
    """Its own event, or its 500 as an event if our heartbeats have already sent a 200."""
    error = ApiError(500, "upstream_error", stream.answer.parser_error or "")
    return stream.error_event or stream.fail(error)


def _streams(upstream: aiohttp.ClientResponse) -> bool:
    kind = upstream.headers.get("Content-Type", "").lower()
    return upstream.status == 200 and ("event-stream" in kind or "ndjson" in kind)


def _advance(
    steps: Generator[bytes, Answer | None, Result], answer: Answer | None
) -> bytes | Result:
    try:
        return steps.send(answer)
    except StopIteration as stop:
        result: Result = stop.value
        return result
