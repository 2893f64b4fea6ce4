import logging
import ssl

import pytest
import trustme

from tests.support.backend import calls, fails


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("[::1]:1", 200),
        ("LLM.lan:80", 200),
        ("other.invalid", 403),
        ("localhost.other.invalid", 403),
    ],
)
async def test_on_loopback_a_foreign_host_is_refused(start, backend, host, status):
    rig = await start(allow_hosts=("llm.lan",))
    async with (
        rig.post({"Host": host}) as response,
        rig.http.get("/_toolmend/stats", headers={"Host": host}) as stats,
    ):
        assert (response.status, stats.status, len(backend.seen)) == (status, status, status == 200)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 401),
        ({"Authorization": "Bearer é"}, 401),
        ({"Authorization": "Basic !"}, 401),
        ({"Authorization": "Bearer two"}, 200),
        ({"x-api-key": "one"}, 200),
    ],
)
async def test_client_keys(start, backend, headers, status):
    async with (await start(api_keys=("one", "two"))).post(headers) as response:
        assert (response.status, len(backend.seen)) == (status, status == 200)


async def test_a_clients_key_stops_here_if_the_backend_has_its_own(
    start, backend, monkeypatch, caplog
):
    monkeypatch.setenv("BACKEND_KEY", "theirs")
    caplog.set_level(logging.INFO)
    rig = await start("defaults: {api_key_env: BACKEND_KEY}", api_keys=("client-key",))
    backend.will(calls("{}"))
    async with rig.post(
        {"Authorization": "Bearer client-key", "x-api-key": "client-key"}
    ) as response:
        said = await response.text() + caplog.text
    assert {seen.headers["Authorization"] for seen in backend.seen} == {"Bearer theirs"}
    assert "client-key" not in str([seen.headers for seen in backend.seen]) + said
    assert "theirs" not in said


@pytest.mark.parametrize("route", ["", "stats", "captures"])
async def test_beyond_loopback_the_operators_pages_need_a_key(start, route):
    # `host` only sets the policy here: the test's own socket is on loopback.
    keyless, keyed = await start(host="0.0.0.0"), await start(host="0.0.0.0", api_keys=("k",))
    browser = {"Authorization": "Basic Oms="}
    for rig, headers, status in ((keyless, {}, 403), (keyed, {}, 401), (keyed, browser, 200)):
        async with rig.http.get(f"/_toolmend/{route}", headers=headers) as response:
            assert response.status == status
    assert await keyed.get("health") == {"status": "ok"}


async def test_https_is_verified_and_takes_a_private_ca(start, new_backend, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    secure = await new_backend(context)
    async with (await start(upstream=secure.url)).post() as response:
        assert (response.status, (await response.json())["error"]["code"]) == (502, "upstream_tls")
    assert (
        await (await start(upstream=secure.url, ca_file=tmp_path / "ca.pem")).ask()
    ).text == "Hi"


async def test_a_password_in_the_upstream_url_is_the_backends_key(start, backend):
    rig = await start(upstream=backend.url.replace("//", "//me:pw@"))
    backend.will(fails(200, {}))
    async with rig.post({"Authorization": "Bearer mine"}):
        assert backend.seen[0].headers["Authorization"] == "Basic bWU6cHc="  # me:pw


@pytest.mark.parametrize(
    ("keys", "status"),
    [
        ({"api_keys": ("ka",)}, 200),
        ({"named_keys": (("ann", "ka"), ("bob", "kb"))}, 403),
        ({"api_keys": ("ka", "kb")}, 403),
        ({"api_keys": ("kb", "kc"), "admin_key": "ka"}, 200),
    ],
)
async def test_one_users_key_does_not_open_what_others_sent(start, keys, status):
    rig = await start(**keys)
    for route in ("", "stats", "captures", "requests"):
        async with rig.http.get(f"/_toolmend/{route}", headers={"x-api-key": "ka"}) as response:
            assert response.status == status
            assert status == 200 or "--admin-key" in await response.text()


@pytest.mark.parametrize("api_keys", [(), ("ka",)])
@pytest.mark.parametrize(
    "headers",
    [
        {"Authorization": "Bearer root"},
        {"x-api-key": "root"},
        {"Authorization": "Basic dTpyb290"},
    ],
)
async def test_the_admin_key_goes_to_no_backend(start, backend, api_keys, headers):
    rig = await start(api_keys=api_keys, admin_key="root")
    async with rig.post(headers) as response:
        assert response.status == 200
    backend.script = [fails(404, {})]
    async with rig.http.get("/favicon.ico", headers=headers):
        pass
    assert [headers.keys() & set(seen.headers) for seen in backend.seen] == [set(), set()]
    async with rig.post({"Authorization": "Bearer ka"}):
        assert backend.seen[-1].headers["Authorization"] == "Bearer ka"
