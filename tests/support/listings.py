"""Backends that answer the routes by which a model and its window are found."""

import asyncio

from aiohttp import web

from tests.support.backend import answer, says


def routes(bodies, *replies):
    """A backend with a JSON body for each of these paths, and these replies in turn."""
    script = iter(replies)

    async def handler(request):
        if request.path == "/v1/chat/completions":
            return await answer(request, next(script))
        if request.path in bodies:
            return web.json_response(bodies[request.path])
        return web.Response(status=404)

    return handler


def listing(name="m", **fields):
    owner = "vllm" if fields.get("owned_by") == "vllm" else None
    return {"/v1/models": {"data": [{"id": "another", "owned_by": owner}, {"id": name, **fields}]}}


VLLM = listing(max_model_len=65536, owned_by="vllm")


class Ollama:
    """A handler that keeps models as Ollama does. `models` has each one's own `num_ctx`.

    A model without one gets the `default` window, and none gets more than `limit`. A window above
    `memory` fails to load, or with `shrinks` is lowered. `refuses` gives a status for some paths.
    """

    def __init__(self, default=4096, limit=131072, memory=1 << 20, shrinks=False, refuses=None):
        self.default, self.limit, self.memory, self.shrinks = default, limit, memory, shrinks
        self.refuses = refuses or {}
        self.models, self.loaded, self.deleted = {"m:latest": None}, {}, []
        self.may_create = asyncio.Event()
        self.may_create.set()

    async def __call__(self, request):
        if request.path in self.refuses:
            return web.json_response({"error": "no"}, status=self.refuses[request.path])
        if request.path == "/v1/chat/completions":
            return await answer(request, says("Hi"))
        body = await request.json() if request.body_exists else {}
        status, reply = await self._answer(request.path, body.get("model"), body)
        return web.json_response(reply, status=status)

    async def _answer(self, path, name, body):
        match path:
            case "/v1/models":
                return 200, {"data": [{"id": each, "owned_by": "library"} for each in self.models]}
            case "/api/ps":
                loaded = [{"name": k, "context_length": v} for k, v in self.loaded.items()]
                return 200, {"models": loaded}
            case "/api/create" if body["from"] in self.models:
                # Like the real one, it goes on when its client has left.
                await asyncio.shield(self._create(name, body["parameters"]["num_ctx"]))
                return 200, {"status": "success"}
            case "/api/show" if name in self.models:
                info = {"general.architecture": "llama", "llama.context_length": self.limit}
                return 200, {"model_info": info}
            case "/api/generate" if name in self.models:
                asked = body.get("options", {}).get("num_ctx") or self.models[name] or self.default
                if min(asked, self.limit) > self.memory and not self.shrinks:
                    return 500, {"error": "model requires more system memory"}
                self.loaded[name] = min(asked, self.limit, self.memory)
                return 200, {"done": True}
            case "/api/delete" if name in self.models:
                del self.models[name]
                self.deleted.append(name)
                return 200, {}
        return 404, {"error": "not found"}

    async def _create(self, name, tokens):
        await self.may_create.wait()
        self.models[name] = tokens
