"""Noticing that Ollama has cut a prompt, which it does without a word."""

import asyncio
import json
import logging

import msgspec
from aiohttp import web

from proxy.model.errors import ApiError
from proxy.model.reply import Answer
from proxy.server import offload
from proxy.server.backend_state import ModelRecord
from proxy.server.inspection import Plan
from proxy.turn.known import clients
from proxy.turn.request import window
from proxy.upstream.backends import Backends
from proxy.upstream.headers import REWRITTEN, end_to_end, with_a_bearer_key
from repair.internal import clip

log = logging.getLogger("toolmend")
# A request has some 4 bytes of JSON for each token. Below this many, it is not looked at closely.
_SUSPECT_BYTES_A_TOKEN = 5
_SMALLEST_CUT = 1024  # tokens. Without Ollama's word on its window, no shorter prompt is suspect
_ASK_SECONDS = 2


class _Loaded(msgspec.Struct):
    name: str
    context_length: int | None = None


class _Running(msgspec.Struct):
    models: list[_Loaded]


class CutWatch:
    """A cut is proven if a count that the prompt surely exceeds is over Ollama's loaded window.

    Both methods then raise an ApiError for an agent that compacts. Other clients get their reply,
    and the log gets one warning.
    """

    def __init__(
        self, http: web.BaseRequest, plan: Plan, backends: Backends, known: ModelRecord
    ) -> None:
        self._http, self._plan, self._backends, self._known = http, plan, backends, known

    async def before_sending(self) -> None:
        """Spare the generation, if the window at which Ollama has cut before is still in force.

        The loaded window alone proves nothing yet, since another client may have chosen it.
        """
        size = self._known.window
        if not (size and (tokens := await self._tokens_if_over(size))):
            return
        if self._tells_the_agent() and await self._loaded_window() == size:
            raise window.after_a_cut(self._plan.context, tokens, size)

    async def after(self, answer: Answer) -> None:
        context, read = self._plan.context, answer.usage.prompt
        has_no_use = "cut prompt" in self._known.warned and context.client is clients.UNKNOWN
        if not read or context.server_of(answer).long_prompts != "cut" or has_no_use:
            return
        if not (tokens := await self._tokens_if_over(read)):
            return
        size = await self._loaded_window()
        if tokens <= (size or max(read * 3 // 2, _SMALLEST_CUT)):
            return
        if size and context.request.protocol != "ollama":  # there a request may set its own size
            self._known.window = size
            if self._tells_the_agent():
                raise window.after_a_cut(context, tokens, size)
        if "cut prompt" not in self._known.warned:
            self._known.warned.add("cut prompt")
            text = "Ollama seems to have cut the prompt for %s: it read %d tokens of over %d. %s"
            model = json.dumps(clip(self._plan.editor.request.model))
            log.warning(text, model, read, tokens, window.OLLAMA_ADVICE)

    def _tells_the_agent(self) -> bool:
        context = self._plan.context
        return context.request.protocol != "ollama" and window.tells_the_agent(context)

    async def _tokens_if_over(self, limit: int) -> int | None:
        size = len(self._plan.editor.body)
        if size <= limit * _SUSPECT_BYTES_A_TOKEN or size <= _SMALLEST_CUT:
            return None
        tokens = await offload.run(size // 2, lambda: window.least_tokens(self._plan.context))
        return tokens if tokens > limit else None

    async def _loaded_window(self) -> int | None:
        profile, model = self._plan.context.profile, self._plan.editor.request.model.lower()
        headers = with_a_bearer_key(end_to_end(self._http.headers, REWRITTEN))
        try:
            async with asyncio.timeout(_ASK_SECONDS):
                _, body = await self._backends.fetch(profile, "/api/ps", headers)
            loaded = msgspec.json.decode(body, type=_Running).models
        except (ApiError, TimeoutError, ValueError):
            return None
        names = model, f"{model}:latest"
        return next((each.context_length for each in loaded if each.name.lower() in names), None)
