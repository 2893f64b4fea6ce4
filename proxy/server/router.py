"""Serving a request on the route that suits it: its own, or chat with a translation."""

import asyncio
import json
import logging
from collections.abc import Awaitable

from aiohttp import web
from msgspec.structs import replace

from proxy.model.errors import ApiError
from proxy.server import offload, when_to_translate
from proxy.server.backend_state import Services
from proxy.server.exchange import Exchange, asked_pause
from proxy.server.inspection import Inspector, Plan
from proxy.server.responder import Responder
from proxy.server.when_to_translate import Unserved
from proxy.telemetry.requests import current_request
from proxy.upstream.headers import REWRITTEN, end_to_end, with_a_bearer_key
from proxy.wire import rawjson
from proxy.wire.translation import TRANSLATIONS, late_system
from proxy.wire.translation.chat_request import ChatRequest, Untranslatable
from repair.internal import clip, listed

log = logging.getLogger("toolmend")
_PAUSE_MARGIN = 0.25  # seconds, since Retry-After is rounded to whole ones
_TRANSLATION_DISCOUNT = 16  # how much cheaper it is than the cascade, for each byte


class Router:
    """For one request. Whichever route serves it, the client has one responder."""

    def __init__(
        self, http: web.BaseRequest, plan: Plan, inspector: Inspector, services: Services
    ) -> None:
        self._http, self._plan, self._inspector, self._services = http, plan, inspector, services
        self._responder = Responder(http, plan, services.settings)
        self._known = services.backend_state.record_of(
            plan.context.profile, plan.editor.request.model
        )

    async def serve(self) -> web.StreamResponse:
        try:
            return await self._on_the_best_route()
        except ApiError as error:
            return await self._responder.fail(error)
        finally:
            self._responder.stop_heartbeats()

    async def _on_the_best_route(self) -> web.StreamResponse:
        context, path = self._plan.context, self._http.path
        if context.request.protocol not in TRANSLATIONS:
            return await self._exchange(self._plan)
        lacks = self._known.lacks.get(path, frozenset())
        when_to_translate.check_the_stored_response(context, lacks)
        if when_to_translate.must_translate(context, lacks):
            return await self._in_chat(*await self._translated())
        if when_to_translate.gain_from_chat(context):
            try:
                translated = await self._translated()
            except ApiError:  # its own route may carry what chat cannot
                pass
            else:
                return await self._in_chat(*translated)
        try:
            return await self._exchange(self._plan)
        except Unserved as unserved:
            if not when_to_translate.may_translate(context):
                raise
            response = await self._in_chat_after_a_404()
            # While a server restarts, its gateway answers 404 on every route. So the lack is
            # remembered only if chat has worked.
            if response.status == 200 and not current_request.get().error:
                self._known.note_lack(path, unserved.lack)
            return response

    async def _in_chat_after_a_404(self) -> web.StreamResponse:
        """LiteLLM takes its server's 404 for a failure, and answers 429 for the next five seconds.

        A client's own retry would meet the 404 again and never get through, so we wait that out.
        """
        chat, plan = await self._translated()
        response = await self._in_chat(chat, plan)
        if response.status != 429 or not (pause := asked_pause(response.headers)):
            return response
        current_request.get().error = ""
        await asyncio.sleep(pause + _PAUSE_MARGIN)
        return await self._exchange(plan)

    def _exchange(self, plan: Plan) -> Awaitable[web.StreamResponse]:
        return Exchange(self._http, plan, self._services, self._known, self._responder).run()

    async def _in_chat(self, chat: ChatRequest, plan: Plan) -> web.StreamResponse:
        if chat.tools.left_out and "tools left out" not in (warned := self._known.warned):
            warned.add("tools left out")
            tools = json.dumps(listed([clip(each) for each in chat.tools.left_out]))
            log.warning("only a server can run %s, so it is left out of translated requests", tools)
        try:
            self._responder.translate(chat)
        except rawjson.UNREADABLE as error:
            raise _malformed(error) from None
        return await self._exchange(plan)

    async def _translated(self) -> tuple[ChatRequest, Plan]:
        """Raises an ApiError if the request cannot be put into chat."""
        plan, style = self._plan, self._plan.context.server.chat_style
        to_chat, size = (
            TRANSLATIONS[plan.protocol.name].to_chat,
            len(plan.editor.body) // _TRANSLATION_DISCOUNT,
        )
        try:
            chat = await offload.run(size, lambda: to_chat(plan.editor, style))
            if style.late_system == "ask the server" and late_system.has_any(chat):
                style = replace(style, late_system=await self._late_system_place())
            chat = late_system.placed(chat, style)
            return chat, await offload.run(size // 4, lambda: self._inspector.in_chat(plan, chat))
        except Untranslatable as error:
            text = f"The backend is spoken to in Chat Completions, which cannot carry {error}."
            raise ApiError(400, "protocol_unsupported", text) from None
        except rawjson.UNREADABLE as error:
            raise _malformed(error) from None

    async def _late_system_place(self) -> late_system.Place:
        http, plan = self._http, self._plan
        if plan.protocol.name != "messages":  # only that route can count a prompt's tokens
            return "in place"
        headers = with_a_bearer_key(end_to_end(http.headers, REWRITTEN))
        return await self._services.backend_state.late_system_place(
            plan.context.profile, plan.editor.request.model, http.rel_url.raw_path, headers
        )


def _malformed(error: Exception) -> ApiError:
    rawjson.log_unreadable("a request to translate", error)
    text = "The request lacks a field or has one of a wrong type, so it cannot be translated."
    return ApiError(400, "invalid_request", text)
