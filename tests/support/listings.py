"""Backends that answer the routes by which a model and its window are found."""

from aiohttp import web

from tests.support.backend import answer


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
