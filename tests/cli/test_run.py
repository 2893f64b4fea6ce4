"""`toolmend run` with a fake agent. `make test-agents` runs the real ones."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import ssl
import sys
import tomllib
from asyncio.subprocess import DEVNULL, PIPE
from pathlib import Path

import psutil
import pytest
import trustme
from yarl import URL

from proxy.cli.agents import AGENTS
from proxy.cli.agents.launch import Session
from proxy.cli.options import BadInput, load_profiles
from proxy.cli.run import Order, profiles_for_the_run, resuming
from proxy.config.profile_parser import parse
from proxy.turn.known.clients import BY_NAME
from tests.support import ROOT, fake_agent
from tests.support.backend import calls, says
from tests.support.commands import COMMAND, run, until
from tests.support.listings import VLLM, Ollama, listing, routes

ON_A_TERMINAL = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


@pytest.fixture
def variables(tmp_path, backend):
    """An environment with the fake agent on its PATH, as claude and as pi."""
    programs, temp = tmp_path / "bin", tmp_path / "temp"
    temp.mkdir()
    programs.mkdir()
    for name in ("claude", "pi"):
        script = f"#!{sys.executable} -S\n{Path(fake_agent.__file__).read_text()}"
        (programs / name).write_text(script)
        (programs / name).chmod(0o755)
    backend.own.clear()  # here the script answers our own requests
    backend.will(routes(VLLM))
    paths = {"PATH": programs, "HOME": tmp_path, "TMPDIR": temp, "PYTHONPATH": ROOT}
    flags = {"TOOLMEND_UPSTREAM": backend.url, "TOOLMEND_MODEL": "m"}
    return {name: str(value) for name, value in (paths | flags).items()}


@pytest.fixture
def launch(variables, cleanup):
    async def launch(code, *flags, agent="claude", terminal=None, **more):
        command = *COMMAND, "run", agent, *flags, "--", code
        if terminal is None:
            streams = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE, "start_new_session": True}
        else:
            command, streams = (sys.executable, "-c", ON_A_TERMINAL, *command), {"stdin": terminal}
        process = await asyncio.create_subprocess_exec(*command, env=variables | more, **streams)
        cleanup.push_async_callback(stop, process)
        return process

    return launch


async def stop(process):
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.communicate()  # the pipes close when the watchdog has ended too


async def finish(process):
    """The status, the agent's last report, and toolmend's lines."""
    out, err = await process.communicate()
    report = json.loads(out.splitlines()[-1]) if out else None
    return process.returncode, report, err.decode().splitlines()


def is_listening(url):
    with socket.socket() as probe:
        return probe.connect_ex((URL(url).host, URL(url).port)) == 0


async def test_a_run_repairs_calls_sums_them_up_and_leaves_only_its_state(launch, backend):
    broken, missing, good = calls('{"minutes": 7,}'), calls("{}"), calls('{"minutes": 7}')
    backend.will(routes(VLLM, broken, missing, good, good))
    before = set(Path().rglob("*"))
    process = await launch("report(made=[ask() for _ in range(3)]); sys.exit(3)")
    status, report, lines = await finish(process)

    assert (status, report["made"]) == (3, [["set_timer"]] * 3)
    assert lines == [
        "toolmend: 3 tool calls: 1 clean, 1 repaired, 1 re-asked, 0 refused "
        "(trailing-comma, missing-required)"
    ]
    assert report["variables"]["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "65536"
    assert not is_listening(report["variables"]["ANTHROPIC_BASE_URL"])
    state = Path(".local/state/toolmend")
    assert {path for path in set(Path().rglob("*")) - before if path.is_file()} == {
        state / "run.log",
        state / "telemetry.db",
    }
    assert "trailing-comma" in (state / "run.log").read_text()


async def test_every_request_goes_to_the_profiles_model_without_the_users_key(
    launch, backend, new_backend
):
    other, web_proxy = await new_backend(), await new_backend()
    other.own.clear()
    other.will(routes(listing("org/big"), says("Hi")))
    Path("profiles.yaml").write_text(
        f"profiles: {{m: {{upstream: '{other.url}', model: org/big}}}}"
    )
    process = await launch(
        "ask('claude-haiku-4-5', 'sk-real')", http_proxy=web_proxy.url, TOOLMEND_UPSTREAM=""
    )
    status, _, lines = await finish(process)

    assert (status, backend.seen, web_proxy.seen) == (0, [], [])
    assert other.seen[-1].json["model"] == "org/big"
    assert "sk-real" not in other.seen[-1].headers["Authorization"]
    assert lines[0] == f"toolmend: using {Path('profiles.yaml').absolute()}"
    assert "--context" in lines[1]


@pytest.mark.parametrize("flags", [(), ("--profiles", "profiles.yaml")], ids=["found", "named"])
async def test_only_a_named_file_overrules_the_upstream_flag(launch, backend, new_backend, flags):
    other = await new_backend()
    other.own.clear()
    for each in (backend, other):
        each.will(routes(VLLM, says("Hi")))
    Path("profiles.yaml").write_text(
        f"profiles: {{m: {{upstream: '{other.url}', api_key_env: SECRET}}}}"
    )
    status, _, lines = await finish(await launch("ask()", *flags, SECRET="hush"))
    used, unused = (other, backend) if flags else (backend, other)
    assert (status, unused.seen) == (0, [])
    assert ("hush" in used.seen[-1].headers["Authorization"]) == bool(flags)
    assert any("--profiles" in line for line in lines) != bool(flags)


def found_profile():
    file = load_profiles(None)
    return file.current.defaults, file.notes


def test_a_found_file_may_not_name_a_backend_beyond_loopback():
    Path("profiles.yaml").write_text("defaults: {upstream: 'https://llm.invalid'}")
    with pytest.raises(BadInput, match=r"llm\.invalid.* add --profiles profiles\.yaml"):
        found_profile()
    own = Path(os.environ["XDG_CONFIG_HOME"], "toolmend")
    own.mkdir(parents=True)
    Path("profiles.yaml").rename(own / "profiles.yaml")
    assert found_profile()[0].upstream.host == "llm.invalid"


@pytest.mark.parametrize(
    "text",
    ["shop:\n  target: dev\n", "profiles:\n  dev: {region: north}\n", "- a\n- b\n", "{{ x }}"],
)
def test_another_programs_file_is_passed_over(text):
    Path("profiles.yaml").write_text(text)
    assert "is not used" in found_profile()[1][0]


def test_a_mistake_in_a_found_file_of_ours_is_not_passed_over():
    Path("profiles.yaml").write_text("defaults:\n  tools: [read]\n  retires: 1\n")
    with pytest.raises(BadInput, match="retries"):
        found_profile()


async def test_a_model_that_a_gateway_does_not_list_is_tried(launch, backend):
    backend.will(routes(listing("x")))
    status, _, lines = await finish(await launch("pass"))
    assert (status, "Going on" in lines[0]) == (0, True)


def test_the_hint_to_resume_keeps_our_flags_and_drops_the_agents(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["t", "run", "codex", "--model", "a b", "--", "exec", "Hi"])
    hint = resuming(Order(AGENTS["codex"], "a b", None, ("exec", "Hi")))
    assert hint == "toolmend run codex --model 'a b' -- resume --last"


@pytest.mark.parametrize(("client", "made"), [("auto", ["toolmend_error"]), ("cline-yolo", [])])
async def test_an_agent_gets_its_row_unless_the_profile_names_one(launch, backend, client, made):
    backend.will(routes(VLLM, calls("{}")))
    flags = "--context", "9000", "--set", f"client={client}", "--set", "retries=0"
    _, report, _ = await finish(await launch("report(made=ask())", *flags, agent="pi"))
    assert report["made"] == made
    assert '"contextWindow": 9000' in report["files"]["toolmend.mjs"]


@pytest.mark.parametrize(
    ("agent", "model", "status", "words"),
    [
        ("codex", "m", 127, "codex is not on PATH. Install it with: npm install -g @openai/codex"),
        ("claude", "anothr", 1, 'has no model "anothr". Did you mean "another"?'),
        ("claude", "a\nb", 2, "expected a model's name"),
    ],
)
async def test_nothing_starts_if_something_is_missing(variables, agent, model, status, words):
    result = await run("run", agent, "--model", model, "--", "open('ran', 'w')", env=variables)
    assert (result.exit_code, Path("ran").exists()) == (status, False)
    assert words in result.stderr


@pytest.mark.parametrize(
    ("number", "send", "status"),
    [
        (signal.SIGINT, os.kill, 130),
        (signal.SIGTERM, os.killpg, 143),
        (signal.SIGKILL, os.killpg, -signal.SIGKILL),
    ],
)
async def test_nothing_outlives_a_signal_to_toolmend(launch, backend, number, send, status):
    backend.will(ollama := Ollama())
    process = await launch("ask(); report(); signal.pause()", agent="pi")
    assert json.loads(await process.stdout.readline())["files"]
    assert len(ollama.models) == 2
    children = psutil.Process(process.pid).children()
    send(process.pid, number)
    assert await process.wait() == status
    await until(lambda: not any(map(is_alive, children)))
    assert not any(Path("temp").iterdir())
    assert list(ollama.models) == ["m:latest"]


async def test_two_runs_each_get_a_derived_model_and_remove_only_their_own(launch, backend):
    backend.will(ollama := Ollama())
    first = await launch("report(); signal.pause()")
    second = await launch("ask(); report()", "--context", "40000")
    await first.stdout.readline()
    status, report, lines = await finish(second)

    (used,) = (seen.json["model"] for seen in backend.seen if "chat" in seen.target)
    assert (status, report["variables"]["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]) == (0, "40000")
    assert lines[0] == (
        f"toolmend: Ollama gives m:latest 4,096 tokens of context, so this run uses {used}, "
        "with 40,000 tokens, and removes it at the end"
    )
    assert (ollama.deleted, list(ollama.models.values())) == ([used], [None, 32768])
    first.terminate()
    await first.wait()
    assert list(ollama.models) == ["m:latest"]


async def test_a_model_that_is_created_after_toolmend_was_killed_is_removed(launch, backend):
    backend.will(ollama := Ollama())
    ollama.may_create.clear()
    process = await launch("pass")
    await until(lambda: any(seen.target == "/api/create" for seen in backend.seen))
    process.kill()
    await until(lambda: any(seen.method == "DELETE" for seen in backend.seen))
    ollama.may_create.set()
    await until(lambda: ollama.deleted)
    assert list(ollama.models) == ["m:latest"]


async def test_an_ollama_whose_window_is_enough_is_left_alone(launch, backend):
    backend.will(Ollama(default=24000))
    _, report, lines = await finish(await launch("ask(); report()"))
    assert report["variables"]["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "24000"
    assert {"/api/create", "/api/delete"}.isdisjoint(seen.target for seen in backend.seen)
    assert (backend.seen[-1].json["model"], len(lines)) == ("m", 1)


@pytest.mark.parametrize(
    ("edit", "model"),
    [("retries: 1", "derived"), ("model: other", "other"), ("upstream: '127.0.0.1:1'", "m")],
)
def test_the_derived_model_outlasts_an_edit_unless_that_names_another(edit, model):
    order = Order(AGENTS["pi"], "m", None, ())
    edited = parse(f"defaults: {{{edit}}}".encode(), "p")
    pinned = profiles_for_the_run(order, parse(b"", "p"), "derived", edited)
    assert pinned.for_model("any").model == model


async def test_an_imitation_of_ollama_that_tells_no_window_is_still_used(launch, backend):
    backend.will(Ollama(refuses={"/api/generate": 404, "/api/create": 404}))
    status, _, lines = await finish(await launch("ask()"))
    assert (status, backend.seen[-1].json["model"]) == (0, "m")
    assert "Going on with a window of unknown size" in lines[0]


@pytest.mark.parametrize(
    ("make", "words", "deletions"),
    [
        (lambda: Ollama(limit=8192), "hold only 8,192 tokens of context, and claude needs 22,", 0),
        (lambda: Ollama(memory=30000), "more system memory. Free some memory", 1),
        (lambda: Ollama(memory=30000, shrinks=True), "it gave only 30,000", 1),
        (lambda: Ollama(refuses={"/api/create": 403}), "OLLAMA_CONTEXT_LENGTH=32768", 0),
        (lambda: routes(listing(max_model_len=8192, owned_by="vllm")), "--max-model-len", 0),
    ],
)
async def test_without_a_window_to_work_in_the_fix_is_named_and_nothing_starts(
    variables, backend, make, words, deletions
):
    backend.will(make())
    result = await run("run", "claude", "--", "open('ran', 'w')", env=variables)
    assert (result.exit_code, Path("ran").exists()) == (1, False)
    assert words in result.stderr
    deleted = [seen.json["model"] for seen in backend.seen if seen.method == "DELETE"]
    assert [name.startswith("m:latest-toolmend-") for name in deleted] == [True] * deletions


@pytest.mark.parametrize(
    ("user", "flags", "header"),
    [("", ("--set", "api_key_env=SECRET"), "Bearer hush"), ("a:b@", (), "Basic YTpi")],
)
async def test_the_removal_is_signed_and_a_failed_one_is_reported(
    variables, backend, user, flags, header
):
    backend.will(ollama := Ollama(memory=30000, refuses={"/api/delete": 500}))
    upstream = "--upstream", backend.url.replace("//", f"//{user}")
    result = await run("run", "claude", *upstream, *flags, env=variables | {"SECRET": "hush"})
    assert (backend.seen[-1].method, backend.seen[-1].headers["Authorization"]) == (
        "DELETE",
        header,
    )
    assert f"Run: ollama rm {list(ollama.models)[-1]}" in result.stderr


async def test_the_removal_trusts_the_private_ca(variables, new_backend):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path("ca.pem")
    secure = await new_backend(context)
    secure.own.clear()
    secure.will(ollama := Ollama(memory=30000))
    await run("run", "claude", "--upstream", secure.url, "--ca-file", "ca.pem", env=variables)
    assert (len(ollama.deleted), list(ollama.models)) == (1, ["m:latest"])


async def test_without_a_model_the_backends_are_listed(variables, backend):
    backend.will(ollama := Ollama())
    ollama.models["m:latest-toolmend-0123456789ab"] = 32768
    Path("profiles.yaml").write_text("profiles: {nickname: {model: m}}")
    result = await run("run", "codex", env=variables | {"TOOLMEND_MODEL": None})
    assert result.exit_code == 2
    assert result.stderr.splitlines()[1:] == [
        f"Error: Choose a model with --model. The backend at {backend.url} serves:",
        "  m:latest",
        "The profiles add:",
        "  nickname",
    ]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_ctrl_c_reaches_the_agent_once_and_the_proxy_goes_on(launch, backend, cleanup):
    keyboard, terminal = os.openpty()
    cleanup.callback(os.close, keyboard)
    cleanup.callback(os.close, terminal)
    backend.will(routes(VLLM, *[says("Hi", tokens=2)] * 2))
    code = "ask(); wait_for_interrupt(); ask(); sys.exit(len(signal.sigpending()))"
    process = await launch(code, terminal=terminal)
    await until(Path("waiting").exists)
    os.write(keyboard, b"\x03")
    assert await process.wait() == 0
    assert [seen.method for seen in backend.seen].count("POST") == 2


def launch_of(agent, model="m", **environment):
    session = Session("http://127.0.0.1:1", model, 40000, ["--x"], environment, Path("scratch"))
    return AGENTS[agent].launch(session)


@pytest.mark.parametrize("agent", AGENTS)
def test_each_agent_is_told_the_proxy_and_the_context_and_keeps_its_arguments(agent):
    launch = launch_of(agent)
    told = " ".join([*launch.arguments, *launch.variables.values(), *launch.files.values()])
    assert "http://127.0.0.1:1" in told
    assert "40000" in told
    assert launch.arguments[-1] == "--x"
    assert BY_NAME[agent].last_resort == "tool"


def test_a_models_name_stays_text():
    name = 'a"b\\$HOME{file:x}😀'
    assert tomllib.loads("\n".join(launch_of("codex", name).arguments[1:-1:2]))["model"] == name
    assert "{file:" not in launch_of("opencode", name).variables["OPENCODE_CONFIG_CONTENT"]
    assert "$HOME" not in "".join(launch_of("qwen", name).files.values())


def test_opencode_keeps_the_users_inline_config_and_gives_their_agents_the_model(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    for name, text in {
        ".git/HEAD": "",
        "opencode.jsonc": '{"agent": {"in-json": {}}} // mine',
        ".opencode/opencode.json": "{broken",
        ".opencode/agents/team/in-project.md": "Review.",
        "home/.config/opencode/agent/file.md": "---\nname: renamed\nmodel: a/b\n---\nHelp.",
    }.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    theirs = '{"permission": "ask", "agent": {"inline": {"model": "a/b", "steps": 3}},}'
    launch = launch_of("opencode", OPENCODE_CONFIG_CONTENT=theirs)
    config = json.loads(launch.variables["OPENCODE_CONFIG_CONTENT"])
    assert config["permission"] == "ask"
    assert config["agent"]["inline"] == {"model": "toolmend/m", "steps": 3}
    for agent in ("in-json", "team/in-project", "renamed"):
        assert config["agent"][agent] == {"model": "toolmend/m"}


def test_qwen_keeps_the_administrators_settings():
    system = Path("etc.json").absolute()
    system.write_text('{"security": {"folderTrust": {"enabled": true}}} // policy')
    launch = launch_of("qwen", QWEN_CODE_SYSTEM_SETTINGS_PATH=str(system))
    settings = json.loads(launch.files[Path(launch.variables["QWEN_CODE_SYSTEM_SETTINGS_PATH"])])
    assert settings["security"]["folderTrust"] == {"enabled": True}
    assert Path(launch.variables["QWEN_CODE_SYSTEM_DEFAULTS_PATH"]).parent == system.parent

    system.write_text("{broken")
    with pytest.raises(BadInput, match=r"etc\.json is not valid JSON"):
        launch_of("qwen", QWEN_CODE_SYSTEM_SETTINGS_PATH=str(system))
