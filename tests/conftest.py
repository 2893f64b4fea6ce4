import contextlib
import gc
import os
import shutil
import signal
from dataclasses import dataclass

import aiohttp
import pytest
from aiohttp import web
from hypothesis import settings as hypothesis_settings
from yarl import URL

from proxy.config.profile_file import ProfileFile
from proxy.model.settings import Settings
from proxy.server.app import Proxy, serving
from proxy.server.process import listen
from proxy.telemetry.batch import Batch
from proxy.telemetry.store import Store
from tests.support.backend import MODES, PROMPT, TIMER, Backend

hypothesis_settings.register_profile(
    "quick", max_examples=150, derandomize=True, deadline=None, database=None
)
hypothesis_settings.register_profile("deep", max_examples=5_000, deadline=None, database=None)
hypothesis_settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
gc.set_threshold(50_000)  # the SDKs define so many models that collections would dominate
# A shell's background job ignores Ctrl-C, and so would the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # likewise under nohup


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    """No test sees the user's profiles, store or variables."""
    for name in [name for name in os.environ if name.startswith(("TOOLMEND_", "VEYYON_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
async def cleanup():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def new_backend(cleanup):
    async def start(ssl_context=None):
        backend, listener = Backend(), listen("127.0.0.1", 0)
        app = web.Application(client_max_size=1 << 27)
        app.router.add_route("*", "/{path:.*}", backend.handle)
        runner = web.AppRunner(
            app,
            auto_decompress=False,
            handler_cancellation=True,
            access_log=None,
            max_field_size=1 << 16,
            shutdown_timeout=0.1,
        )
        await runner.setup()
        cleanup.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener, ssl_context=ssl_context, backlog=4096).start()
        scheme = "https" if ssl_context else "http"
        backend.url = f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"
        return backend

    return start


@pytest.fixture
async def backend(new_backend):
    return await new_backend()


@dataclass
class Rig:
    url: str
    proxy: Proxy
    http: aiohttp.ClientSession
    sdk: object

    def post(self, headers=None, **fields):
        body = {"model": "m", "messages": [{"role": "user", "content": PROMPT}], "tools": [TIMER]}
        return self.http.post("/v1/chat/completions", json=body | fields, headers=headers)

    async def ask(self, mode=("chat", False), tools=(TIMER,), **more):
        return await self.sdk.ask(*mode, list(tools), **more)

    async def get(self, route):
        async with self.http.get(f"/_toolmend/{route}") as response:
            return await (response.text() if route == "metrics" else response.json())


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """To copy this is quicker than to let each test's proxy create its tables."""
    path = tmp_path_factory.mktemp("empty") / "store.db"
    with contextlib.closing(Store(path, retention_days=1)) as store:
        assert store.write(Batch())
    return path


@pytest.fixture
def start(backend, cleanup, tmp_path, empty_store):
    """Start the proxy in this process, in front of `backend`, with these profiles and settings."""
    # Late, because the SDKs take seconds to import, and xdist's controller needs none.
    from tests.support.clients import Clients

    async def start(profiles="", upstream=None, **fields):
        path = tmp_path / "profiles.yaml"
        path.write_text(profiles)
        if "store" not in fields and not (tmp_path / "store.db").exists():
            shutil.copy(empty_store, tmp_path)
        settings = Settings(**{"store": tmp_path / "store.db", "drain_timeout": 0.2, **fields})
        listener = listen("127.0.0.1", 0)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        file = ProfileFile(path, URL(upstream or backend.url))
        proxy = await cleanup.enter_async_context(serving(settings, file, listener))
        http = aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0))
        sdk = Clients(url)
        cleanup.push_async_callback(sdk.close)
        return Rig(url, proxy, await cleanup.enter_async_context(http), sdk)

    return start


@pytest.fixture
async def rig(start):
    return await start()


@pytest.fixture(
    params=MODES,
    ids=lambda mode: f"{mode[0]}-{'streamed' if mode[1] else 'plain'}",
)
def mode(request):
    return request.param


@pytest.fixture(params=[("chat", False), ("chat", True)], ids=["plain", "streamed"])
def chat_mode(request):
    return request.param
