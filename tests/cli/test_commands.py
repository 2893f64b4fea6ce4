"""check, stats, doctor and demo, through the real command line."""

import json
from pathlib import Path

import pytest

from bench.processes import free_port
from proxy.config.profile_parser import parse
from proxy.server import process
from proxy.telemetry import logs
from tests.support import wire
from tests.support.backend import TIMER, calls, fails, says
from tests.support.commands import run

MODELS = fails(200, {"data": [{"id": "qwen3"}]})


@pytest.fixture(autouse=True)
def _tools():
    Path("tools.json").write_text(json.dumps([TIMER]))


@pytest.mark.parametrize("command", ["serve", "run", "demo", "check", "stats", "doctor", "trial"])
async def test_help_gives_the_exit_codes(command):
    assert "Exits with" in " ".join((await run(command, "--help")).output.split())


@pytest.mark.parametrize("command", [["serve"], ["run", "pi"], ["trial", "m"]])
async def test_a_mistake_in_set_is_bad_input(backend, command):
    result = await run(*command, "--upstream", backend.url, "--set", "retrys=1")
    assert result.exit_code == 2
    assert "--set: unknown key 'retrys'; did you mean 'retries'?" in result.stderr


async def test_serve_applies_set(backend, monkeypatch):
    served = []
    monkeypatch.setattr(logs, "configure", lambda *_: None)  # it would outlast the test
    monkeypatch.setattr(process, "serve", lambda *given: served.extend(given))
    await run("serve", "--upstream", backend.url, "--port", 0, env={"TOOLMEND_SET": "retries=7"})
    _, profiles, listener = served
    listener.close()
    assert profiles.current.for_model("m").retries == 7


async def test_check_shows_the_outcome_each_rule_and_a_diff():
    result = await run("check", "--tools", "tools.json", "--arguments", '{"minutes": "7",}')
    assert (result.exit_code, result.output.splitlines()) == (
        0,
        [
            "repaired: set_timer",
            "  trailing-comma at $: removed a trailing comma",
            "  string-to-number at $.minutes: unquoted a number",
            '  -set_timer {"minutes": "7",}',
            '  +set_timer {"minutes":7}',
        ],
    )


@pytest.mark.parametrize("key", ["input_schema", "inputSchema"])
async def test_check_reads_anthropics_and_mcps_definitions(key):
    Path("other.json").write_text(json.dumps([{"name": "t", key: {"required": ["n"]}}]))
    result = await run("check", "--tools", "other.json", "--arguments", "{}")
    assert (result.exit_code, "missing-required" in result.output) == (1, True)


async def test_check_fails_on_a_runaway():
    saved = wire.chat(says("I will check it again. " * 400, finish="length"), {})
    result = await run("check", "-", "--tools", "tools.json", input=saved)
    assert (result.exit_code, "runaway" in result.output) == (1, True)


async def test_check_fails_on_a_refusal_and_prints_no_escape_sequence():
    result = await run("check", "--tools", "tools.json", "--arguments", "\x1b[2J", color=True)
    assert result.exit_code == 1
    assert "\x1b[2J" not in result.output


@pytest.mark.parametrize("path", wire.BY_PATH)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
async def test_check_reads_saved_responses(path, stream, encoding, newline):
    saved = "".join(wire.BY_PATH[path](calls('{"minutes": "7"}'), {"stream": stream}))
    Path("tools.json").write_text(f"// typed by hand\n{TIMER['function']!r}", encoding)
    data = saved.replace("\n", newline).encode(encoding)
    result = await run("check", "-", "--tools", "tools.json", "--json", input=data)
    (call,) = json.loads(result.output)["calls"]
    assert call["after"] == [{"name": "set_timer", "arguments": '{"minutes":7}'}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "exactly one of"),
        (["--arguments", "{}"], "--tools FILE"),
        (["tools.json", "--tools", "tools.json"], "tools.json is not a whole response"),
        (["--arguments", "{}", "--tools", "junk.txt"], "junk.txt is not JSON"),
        (["--capture", "5"], "has no capture 5"),
    ],
)
async def test_check_names_bad_input(arguments, message):
    Path("junk.txt").write_text("junk")
    result = await run("check", *arguments)
    assert result.exit_code == 2
    assert message in result.output


async def test_stats_suggests_aliases_that_make_a_capture_pass(start, backend):
    rig = await start("defaults: {retries: 0}", capture=True)
    backend.will(*[calls('{"mins": 7}')] * 3, says("set_timer(minutes='7')"))
    for _ in range(4):
        await rig.ask(model="[b]m")
    await rig.proxy.telemetry.flush()
    store = "--store", "store.db"
    table = (await run("stats", *store)).output
    assert ["[b]m", "set_timer", "4", "0", "1", "0", "3"] in [
        line.split() for line in table.splitlines()
    ]
    assert (await run("check", "--capture", 4, *store)).exit_code == 0
    assert (await run("check", "--capture", 1, *store)).exit_code == 1
    pasted = table[table.index("profiles:\n") :]
    assert parse(pasted.encode(), "p").for_model("[b]m").posture.aliases == {"mins": "minutes"}
    Path("mine.yaml").write_text(pasted)
    assert (
        await run("check", "--capture", 1, *store, env={"TOOLMEND_PROFILES": "mine.yaml"})
    ).exit_code == 0
    assert json.loads((await run("stats", *store, "--json", "--model", "x*")).output)["tools"] == []


async def test_the_demo_shows_a_depth_repair_a_call_beside_prose_and_a_quotation(monkeypatch):
    monkeypatch.setattr(logs, "configure", lambda *_: None)  # it would outlast the test
    scenes = {row["title"]: row for row in json.loads((await run("demo", "--json")).stdout)}
    depth, prose = scenes["Keys at the wrong depth"], scenes["A call beside prose"]
    assert depth["after"] == 'edit_file {"path":"a.py","edits":[{"old":"x","new":"y"}]}'
    assert prose["after"] == 'I will read it first.\nread_file {"path":"a.py"}'
    quotation = scenes["A quotation is left alone"]
    assert (quotation["outcome"], quotation["after"]) == ("clean", quotation["before"])


async def test_stats_without_a_usable_store():
    assert "No calls in the last 7d" in (await run("stats")).output
    assert (await run("stats", "--store", "tools.json")).exit_code == 2
    assert (await run("stats", "--since", "then")).exit_code == 2


@pytest.mark.parametrize(
    ("reply", "status", "advice"),
    [
        (calls('{"city": "Oslo"}', name="get_weather"), "ok", "the call was valid"),
        (says("get_weather(city='Oslo')"), "warn", "--jinja"),
        (says("It is cold."), "fail", "trained on tools"),
        (
            fails(400, {"message": '"auto" tool choice requires --enable-auto-tool-choice'}),
            "fail",
            "Start vLLM with",
        ),
        (fails(401, {}), "fail", "api_key_env"),
    ],
)
async def test_doctor_tries_a_call_and_says_what_to_fix(backend, reply, status, advice):
    Path("profiles.yaml").write_text('profiles: {"q*": {}, "qwen*": {retries: 5}}')
    backend.own["/v1/models"] = MODELS
    backend.will(reply)
    result = await run("doctor", "qwen3", "--upstream", backend.url, "--json")
    checks = {check["check"]: check for check in json.loads(result.output)["checks"]}
    assert checks["profile"]["detail"] == '"qwen*" is the longest matching glob; it beats q*'
    assert (checks["tool call"]["status"], result.exit_code) == (status, status == "fail")
    assert advice in str(checks["tool call"])


async def test_doctor_reports_a_dead_backend_and_a_bad_file():
    upstream = "--upstream", f"127.0.0.1:{free_port()}"
    result = await run("doctor", *upstream)
    assert (result.exit_code, "cannot be reached" in result.output) == (1, True)
    Path("profiles.yaml").write_text("defaults: {retrys: 1}")
    assert "profiles.yaml:1: unknown key" in (await run("doctor", *upstream)).output


async def doctor(backend, *flags):
    result = await run("doctor", "m", "--upstream", backend.url, "--json", *flags)
    return {check["check"]: check for check in json.loads(result.output)["checks"]}


@pytest.mark.parametrize(("model", "advises"), [("qwen3", True), ("gemma-4", False)])
async def test_doctor_names_the_server_and_advises_strict_tools_on_vllm(backend, model, advises):
    backend.is_a("vllm", model)
    server = (await doctor(backend))["server"]
    assert server["detail"].startswith("vLLM")
    assert ("--tool-strict-level parameter" in str(server["fix"])) == advises


async def test_doctor_mends_a_request_that_the_backend_rejects(backend):
    backend.is_a("someone")
    backend.will(
        fails(400, {"error": "m does not support tools"}),
        says("get_weather(city='Oslo')"),
        fails(404, {}),
    )
    checks = await doctor(backend)
    assert "described the tools in the prompt" in checks["request"]["detail"]
    assert checks["tool call"]["status"] == "warn"


async def test_doctor_suggests_the_nearest_model(backend):
    backend.is_a("vllm", "mm")
    assert 'Did you mean "mm"?' in (await doctor(backend))["model"]["fix"]


async def test_check_and_doctor_name_an_unsound_schema(backend):
    Path("odd.json").write_text(
        '{"name": "t", "parameters": {"properties": {"a": {"required": true}}}}'
    )
    place = 'the schema of "t" is unsound at /properties/a/required'
    result = await run("check", "--tools", "odd.json", "--arguments", "{}")
    assert (result.exit_code, place in result.output) == (0, True)
    assert place in (await doctor(backend, "--tools", "odd.json"))["schema"]["detail"]


# The forms of the tools that Claude Code and Codex declare for a model that they do not know.
FUNCTION = {"type": "function", **TIMER["function"]}
GOALS = {"type": "namespace", "name": "goals", "tools": [FUNCTION | {"name": "get_goal"}]}
AGENT_REQUESTS = {
    "/v1/messages": {
        "messages": [{"role": "user", "content": "Hi"}],
        "max_tokens": 9,
        "tools": [{"name": "Read", "input_schema": {"type": "object"}}],
    },
    "/v1/responses": {
        "input": "Hi",
        "store": False,
        "tools": [FUNCTION, GOALS, {"type": "web_search"}],
    },
}


@pytest.mark.parametrize(
    ("owner", "profile", "translated"),
    [
        ("vllm", "", [True, False]),
        ("vllm", "repair: false", [False, False]),
        ("llamacpp", "", [False, True]),
        ("library", "", [False, True]),
        ("library", "protocol: chat", [True, True]),
    ],
)
async def test_doctor_names_the_route_that_each_agents_request_takes(
    start, backend, owner, profile, translated
):
    backend.is_a(owner)
    rig = await start(f"defaults: {{{profile}}}")
    lines = (await run("doctor", "--upstream", backend.url)).output.splitlines()
    assert ["translated" in line for line in lines if " route: " in line] == translated
    for (path, request), is_translated in zip(AGENT_REQUESTS.items(), translated, strict=True):
        backend.will(says("Hi"))
        async with rig.http.post(path, json={"model": "m", **request}):
            assert (backend.seen[0].target != path) == is_translated


async def test_doctor_says_that_agents_are_translated_if_their_routes_are_missing(backend):
    backend.is_a("someone")
    backend.own |= dict.fromkeys(AGENT_REQUESTS, fails(404, {}))
    output = (await run("doctor", "--upstream", backend.url)).output
    assert output.count("is translated to chat: the backend lacks its route") == 2
