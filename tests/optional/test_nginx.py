"""Two replicas behind real nginx, with the documented configuration. Run by `make test-nginx`."""

import asyncio
import contextlib
from pathlib import Path

from bench.processes import started, toolmend
from tests.support import wire
from tests.support.backend import SEVEN, TIMER, calls, streams
from tests.support.clients import Clients

SITE = (Path(__file__).parents[2] / "deploy" / "nginx.conf").read_text()
TEMPORARY = "".join(
    f"{kind}_temp_path .;" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
)
MAIN = "daemon off; pid nginx.pid; events {} http { access_log off; %s include site.conf; }"


async def test_two_replicas_share_the_load_and_cover_for_each_other(backend, tmp_path, cleanup):
    with contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(toolmend(backend.url)) for _ in range(2)]
        site = SITE
        for port, (url, _) in zip((8787, 8788), replicas, strict=True):
            site = site.replace(f"127.0.0.1:{port}", url.removeprefix("http://"))
        Path("template.conf").write_text(site)
        Path("nginx.conf").write_text(MAIN % TEMPORARY)
        launch = "sed s/:8080/:{port}/ template.conf >site.conf; "
        launch += f"exec nginx -e stderr -p {tmp_path} -c nginx.conf"
        sdk = Clients(stack.enter_context(started("sh", "-c", launch))[0])
        cleanup.push_async_callback(sdk.close)

        backend.will(calls('{"minutes": "7",}'))
        for stream in (False, True) * 2:
            assert (await sdk.ask("chat", stream, [TIMER])).calls == SEVEN
        assert [Path(process.log).read_text().count(" repaired ") for _, process in replicas] == [
            2,
            2,
        ]

        replicas[0][1].terminate()
        replicas[0][1].wait()
        for stream in (False, True) * 2:
            assert (await sdk.ask("chat", stream, [TIMER])).calls == SEVEN

        heard = asyncio.Event()
        backend.will(
            streams(wire.chunk({"content": "Hi"}), lambda _: heard.wait(), wire.chunk({}, "stop"))
        )
        chunks = await sdk.openai.chat.completions.create(
            model="m", messages=[], tools=[TIMER], stream=True
        )
        async with asyncio.timeout(10):  # the rest comes only once the text is here
            async for _ in chunks:
                heard.set()
