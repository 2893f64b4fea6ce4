"""Serving a request on the route that suits it, with a translation at the edge if that is chat."""

import json
import logging
from collections.abc import Awaitable

from aiohttp import web

from proxy.model.errors import ApiError, BackendError, broken
from proxy.server import offload, when_to_translate
from proxy.server.backend_state import Services
from proxy.server.exchange import Exchange
from proxy.server.inspection import Inspector, Plan
from proxy.upstream.headers import REWRITTEN, end_to_end, with_a_bearer_key
from proxy.wire import rawjson
from proxy.wire.decoder import error_in_body
from proxy.wire.translation import ID_PREFIX, Untranslatable, Writer, late_system
from repair.internal import clip, listed

log = logging.getLogger("toolmend")
_NOT_STORED = (
    "That response was translated from chat, so no server has stored it. Send `store: true` from "
    "the first request on, or the whole conversation each time."
)


class Router:
    def __init__(self, inspector: Inspector, services: Services) -> None:
        self._inspector, self._services, self._state = inspector, services, services.backend_state

    async def serve(self, http: web.BaseRequest, plan: Plan) -> web.StreamResponse:
        context = plan.context
        if context.request.builds_on.startswith(ID_PREFIX):
            raise ApiError(400, "protocol_unsupported", _NOT_STORED)
        if not when_to_translate.may_translate(context):
            return await Exchange(http, plan, self._services).run()
        where = context.profile, context.request.model, http.path
        if when_to_translate.must_translate(context, self._state.lacks(*where)):
            return await self._as_chat(http, await self._translated_or_refused(http, plan))
        if when_to_translate.gain_from_chat(context) and (
            translated := await self._translated_if_it_can_be(http, plan)
        ):
            return await self._as_chat(http, translated)
        try:
            return await Exchange(http, plan, self._services).run()
        except when_to_translate.Unserved:
            return await self._as_chat(http, await self._translated_or_refused(http, plan))

    async def _translated(self, http: web.BaseRequest, plan: Plan) -> Plan:
        def translated(place: late_system.Place) -> Awaitable[Plan]:
            size = len(plan.editor.body) // 16
            return offload.run(size, lambda: self._inspector.translated(plan, place))

        profile, model = plan.context.profile, plan.editor.request.model
        if plan.protocol.name != "messages" or plan.context.server.late_system == "stays":
            return await translated("in place")
        if place := self._state.late_system_place(profile, model):
            return await translated(place)
        chat = await translated("in place")
        if not (chat.writer and late_system.has_any(chat.writer.request)):
            return chat
        headers = with_a_bearer_key(end_to_end(http.headers, REWRITTEN))
        place = await self._state.find_late_system_place(
            profile, model, http.rel_url.raw_path, headers
        )
        return await translated(place)

    async def _translated_if_it_can_be(self, http: web.BaseRequest, plan: Plan) -> Plan | None:
        try:
            return await self._translated(http, plan)
        except (Untranslatable, *rawjson.UNREADABLE):
            return None

    async def _translated_or_refused(self, http: web.BaseRequest, plan: Plan) -> Plan:
        try:
            return await self._translated(http, plan)
        except Untranslatable as error:
            text = f"The backend is spoken to in Chat Completions, which cannot carry {error}."
            raise ApiError(400, "protocol_unsupported", text) from None
        except rawjson.UNREADABLE:
            text = (
                "The request lacks a field or has one of a wrong type, so it cannot be translated."
            )
            raise ApiError(400, "invalid_request", text) from None

    async def _as_chat(self, http: web.BaseRequest, plan: Plan) -> web.StreamResponse:
        profile, model, writer = plan.context.profile, plan.context.request.model, plan.writer
        assert writer
        if writer.request.left_out and not self._state.has_warned(profile, model, "tools left out"):
            self._state.note_warning(profile, model, "tools left out")
            tools = json.dumps(listed([clip(each) for each in writer.request.left_out]))
            log.warning("only a server can run %s, so it is left out of translated requests", tools)
        response = await Exchange(http, plan, self._services).run()
        if isinstance(response, web.Response) and isinstance(body := response.body, bytes):
            status = response.status
            status, response.body = await offload.run(
                len(body) // 16, lambda: _plain(writer, status, body)
            )
            response.set_status(status)
            response.content_type = "application/json"
        return response


def _plain(writer: Writer, status: int, body: bytes) -> tuple[int, bytes]:
    if status != 200:
        return status, rawjson.dumps(writer.error(error_in_body(status, body)))
    try:
        return status, writer.whole(body)
    except rawjson.UNREADABLE:
        words = error_in_body(status, body).message or broken("cannot be read").message
        return 502, rawjson.dumps(writer.error(BackendError(words, status=502)))
