"""Finding a model on a backend, and its context window."""

import pytest
from yarl import URL

from bench.processes import free_port
from proxy.model.profile import Profile
from proxy.model.settings import Settings
from proxy.upstream.backends import Backends
from proxy.upstream.discovery import Discovery, DiscoveryError, Listing, Unlisted
from tests.support.backend import fails
from tests.support.listings import VLLM, listing, routes


@pytest.fixture
def discover(backend, cleanup):
    backend.own.clear()  # here the script answers our own requests

    async def discover(model, url=None):
        backends = Backends(Settings())
        cleanup.push_async_callback(backends.close)
        discovery = Discovery(backends, Profile(upstream=URL(url or backend.url)))
        return await discovery.context_window(await discovery.find(model))

    return discover


NOT_LOADED = listing("M:latest") | {"/api/ps": {"models": []}}
LOADED = {"key": "m", "loaded_instances": [{"id": "m:2", "config": {"context_length": 8000}}]}
PROPS = {"/props": {"default_generation_settings": {"n_ctx": 4096}}}


@pytest.mark.parametrize(
    ("bodies", "context"),
    [
        (VLLM, 65536),
        (listing("file.gguf", owned_by="llamacpp", meta={"n_ctx": 8192}), 8192),
        (listing("x", aliases=["m"], meta={"n_ctx_train": 131072}) | PROPS, 4096),
        (NOT_LOADED | {"/api/show": {"parameters": 'stop "x"\nnum_ctx     32768'}}, 32768),
        (NOT_LOADED | {"/api/show": {"model_info": {"llama.context_length": 131072}}}, None),
        (listing(max_input_tokens=9000), 9000),
        (listing() | {"/api/v1/models": {"models": [LOADED]}}, 8000),
        (listing("x", meta={"llamaswap": {"aliases": ["m"]}}), None),
        (listing(max_model_len=None), None),
        (listing(max_model_len="large", meta=[]), None),
    ],
)
async def test_the_context_window_is_the_one_that_is_served(discover, backend, bodies, context):
    backend.will(routes(bodies))
    assert await discover("m") == context


async def test_ollama_loads_the_model_to_learn_its_context(discover, backend):
    def running(context):
        return fails(200, {"models": [{"name": "m:latest", "context_length": context}]})

    backend.will(routes(listing("m:latest")), running(512), fails(200, {}), running(4096))
    assert await discover("m") == 4096
    load = backend.seen[2]
    assert (load.target, load.json) == ("/api/generate", {"model": "m:latest"})


@pytest.mark.parametrize(
    ("handler", "words"),
    [
        (fails(401, {}), "Set api_key_env"),
        (fails(200, b"<html>", "text/html"), "answered 200 at /v1/models, with no list"),
        (fails(200, {"data": None}), 'has no model "m". It serves none'),
        (routes(listing("x", owned_by="llamacpp", status={})), 'It serves "another", "x"'),
    ],
)
async def test_a_backend_without_the_model_is_explained(discover, backend, handler, words):
    backend.will(handler)
    with pytest.raises(DiscoveryError, match=words):
        await discover("m")


async def test_a_backend_that_is_down_is_explained(discover):
    with pytest.raises(DiscoveryError, match="cannot be reached"):
        await discover("m", f"http://127.0.0.1:{free_port()}")


@pytest.mark.parametrize(
    ("owner", "model", "error"),
    [
        ("vllm", "other", DiscoveryError),
        ("library", "other", DiscoveryError),
        ("library", "other:cloud", Unlisted),
        ("openai", "other", Unlisted),
        (None, "default_model", Unlisted),
    ],
)
async def test_only_some_lists_prove_that_a_model_is_missing(
    discover, backend, owner, model, error
):
    backend.will(fails(200, {"data": [{"id": "m", "owned_by": owner}]}))
    with pytest.raises(DiscoveryError) as raised:
        await discover(model)
    assert raised.type is error


async def test_a_backend_that_is_loading_is_waited_for(discover, backend):
    backend.will(fails(503, {"error": {"message": "Loading model"}}), routes(VLLM))
    assert await discover("m") == 65536


@pytest.mark.parametrize(
    ("entry", "bodies", "is_local"),
    [
        (Listing("m:latest"), {"/api/ps": {"models": []}, "/api/show": {}}, True),
        (Listing("m:cloud"), {"/api/ps": {"models": []}, "/api/show": {}}, False),
        (Listing("m:1"), {"/api/ps": {"models": []}, "/api/show": {"remote_host": "x"}}, False),
        (Listing("m"), {"/api/show": {}}, False),
    ],
)
async def test_only_a_model_that_ollama_runs_itself_can_be_derived_from(
    backend, cleanup, entry, bodies, is_local
):
    backend.will(routes(bodies))
    backends = Backends(Settings())
    cleanup.push_async_callback(backends.close)
    model = await Discovery(backends, Profile(upstream=URL(backend.url))).ollama_model(entry)
    assert (model is not None) == is_local
