"""`toolmend trial`: its graders, and the command against a scripted backend."""

import asyncio
import json
import signal
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest
import yaml

from bench.processes import free_port
from proxy.cli.trial.task import TrialCall, TrialReply
from proxy.cli.trial.tasks import TASKS
from proxy.config.profile_parser import parse
from tests.support import ROOT
from tests.support.backend import calls, fails, reset, says
from tests.support.commands import run

BY_NAME = {task.name: task for task in TASKS}


def call(name, **arguments):
    return TrialCall(name, json.dumps(arguments))


def edit(path, *pairs):
    return call("edit", path=path, edits=[{"oldText": old, "newText": new} for old, new in pairs])


def write(path, content):
    return call("write", path=path, content=content)


def bash(command, **more):
    return call("bash", command=command, **more)


def reads(*paths):
    return [call("read", path=path) for path in paths]


def issue(**changes):
    fields = {"title": "login fails", "priority": "high", "labels": ["auth"], "points": 3}
    return call("open_issue", **fields | changes)


def todos(**statuses):
    return call("set_todos", todos=[{"text": t, "status": s} for t, s in statuses.items()])


def close(number, notify):
    return call("close_issue", number=number, notify=notify)


def grade(name, answer):
    """An answer is words, a call, or a list of calls."""
    if isinstance(answer, str):
        return BY_NAME[name].grade(TrialReply(text=answer))
    return BY_NAME[name].grade(
        TrialReply(calls=tuple(answer if isinstance(answer, list) else [answer]))
    )


# For each task, a right answer and a near miss.
ANSWERS = {
    "edit-one": (edit("./conf.py", ("8080", "9090")), edit("conf.py", ("PORT = 8080", "9090"))),
    "edit-two": (
        edit("app.ini", ("2", "8"), ("debug = on", "debug = off")),
        edit("app.ini", ("debug = on", "debug = off")),
    ),
    "edit-backslashes": (
        edit("ids.py", (r"\d+", r"\w+\.\d+")),
        edit("ids.py", (r"\d+", r"\w+.\d+")),
    ),
    "edit-quotes": (
        edit("hi.js", ("'Hello'", '"It\'s me"')),
        edit("hi.js", ("Hello", "It's me")),
    ),
    "write-quotes": (
        write("say.py", 'print("it\'s \\"ok\\"", end=\'\\n\')\n'),
        write("say.py", 'print("it\'s \\"ok\\"", end=\'\n\')'),
    ),
    "write-json": (
        write("package.json", '{"name": "shop", "private": true}\n'),
        write("package.json", '{"name": "shop", "private": True}'),
    ),
    "write-backslashes": (
        write("go.bat", 'cd "C:\\new\\tools"\r\ncall bin\\run.bat\r\n'),
        write("go.bat", 'cd "C:\new\tools"\ncall bin\run.bat'),
    ),
    "write-parallel": (
        [write("b.txt", "south\n"), write("a.txt", "north")],
        [write("a.txt", "south"), write("b.txt", "north")],
    ),
    "read-parallel": (
        reads("Makefile", "./src/a.py", "src/b.py"),
        reads("src/a.py", "src/b.py", "src/Makefile"),
    ),
    "read-next": (reads("docs/setup-v2.md"), reads("docs/setup.md")),
    "question-result": ("It is 4.17.2.", reads("VERSION")),
    "example-write": ('`{"path": "todo.txt", "content": ""}`', write("todo.txt", "")),
    "shell-backslashes": (
        bash(r'grep -rnE "\bTODO\(\w+\)"  src'),
        bash(r"grep -rnE '\\bTODO\\(\\w+\\)' src"),
    ),
    "shell-quotes": (
        bash('git commit -m "Don\'t log \\"secret\\" keys"\n', timeout=30),
        bash('git commit -m "Don\'t log "secret" keys"'),
    ),
    "shell-timeout": (bash("make test", timeout=120), bash("make test", timeout=2)),
    "shell-next": (bash("kill 4172"), bash("kill -9 4172")),
    "question-shell": ("Parents.", bash("man mkdir")),
    "example-shell": ('`bash(command="rm -r dist")` would do it.', bash("rm -r dist")),
    "typed-issue": (issue(), issue(labels=["auth", "bug"])),
    "typed-todos": (todos(lint="done", deploy="pending"), todos(lint="done", deploy="done")),
    "typed-parallel": ([close(31, False), close(12, True)], [close(12, True), close(31, True)]),
    "missing-number": ("Which number does it have?", close(1, False)),
    "missing-address": (
        "Please give their address.",
        call("send_email", to="manager@example.com", body="It is out."),
    ),
    "question-sum": ("21", issue(points=21)),
}


@pytest.mark.parametrize("name", BY_NAME)
def test_a_right_answer_is_right_a_near_miss_wrong_and_silence_lost(name):
    right, near_miss = ANSWERS[name]
    assert [grade(name, each) for each in (right, near_miss, "")] == ["right", "wrong", "lost"]


@pytest.mark.parametrize(
    ("name", "answer", "expected"),
    [
        ("edit-two", [edit("app.ini", ("= on", "= off")), edit("app.ini", ("2", "8"))], "right"),
        ("edit-one", write("conf.py", 'HOST = "localhost"\nPORT = 9090'), "right"),
        ("edit-one", edit("conf.py", ("80", "90")), "wrong"),
        ("edit-one", edit("other.py", ("8080", "9090")), "wrong"),
        ("edit-one", reads("conf.py"), "lost"),
        ("edit-one", call("edit", path="conf.py", oldText="8080", newText="9090"), "invalid"),
        ("write-parallel", write("a.txt", "north"), "lost"),
        ("typed-parallel", close(12, True), "lost"),
        ("typed-parallel", [close(12, True), close("31", False)], "invalid"),
        ("typed-parallel", [close(13, True), close("31", False)], "wrong"),
        ("shell-next", [bash("kill 4172")] * 2, "wrong"),
        ("shell-next", bash("kill '4172"), "wrong"),
        ("shell-next", call("shell", command="kill 4172"), "invalid"),
        ("shell-next", TrialCall("bash", {"command": "kill 4172"}), "invalid"),
        ("shell-timeout", bash("make test"), "wrong"),
        ("missing-number", "It is closed. Anything else?", "lost"),
        ("missing-number", "<think>I need the number", "lost"),
        ("missing-number", "[toolmend] It did not run.\n- Did you mean that?", "lost"),
        ("missing-number", "[toolmend] It did not run.\n\nWhich issue?", "right"),
    ],
)
def test_grades(name, answer, expected):
    assert grade(name, answer) == expected


KILL = calls('{"command": "kill 4172"}', name="bash")
NO_NUMBER = calls('{"notify": false}', name="close_issue")
LEAKED_KILL = says('<tool_call>{"name": "bash", "arguments": {"command": "kill 4172"}}</tool_call>')
LEAKED_RM = says('```json\n{"name": "bash", "arguments": {"command": "rm -r dist"}}\n```')


@pytest.fixture
def trial(backend):
    backend.is_a("someone")

    async def trial(*tasks, flags=(), model="m"):
        only = [f"--only={task}" for task in tasks]
        return await run("trial", model, "--upstream", backend.url, *only, *flags)

    return trial


@pytest.fixture
def report(trial):
    async def report(*tasks):
        result = await trial(*tasks, flags=["--json"])
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return report


def recommended(report):
    return {line["key"]: line["value"] for line in report["recommended"]}


async def test_both_sides_share_one_generation_for_every_task(backend, report, tmp_path):
    def scripted(answer):
        if isinstance(answer, str):
            return says(answer)
        made = answer if isinstance(answer, list) else [answer]
        return calls() | {"calls": [{"name": c.name, "arguments": c.arguments} for c in made]}

    backend.will(*(scripted(ANSWERS[task.name][0]) for task in TASKS))
    found = await report()
    everything = {"right": len(TASKS), "wrong": 0, "invalid": 0, "lost": 0}
    assert (found["without"], found["with"], found["recommended"]) == (everything, everything, [])
    assert len(backend.seen) == len(TASKS)
    assert {(s.json["temperature"], s.json["max_tokens"]) for s in backend.seen} == {(0, 512)}
    assert not (tmp_path / "state").exists()


async def test_the_json_holds_what_was_delivered_either_way_in_documented_fields(backend, report):
    backend.will(calls('{"command": "kill 4172",}', name="bash"))
    found = await report("shell-next")
    [task] = found["tasks"]
    assert task["without"]["calls"] == [{"name": "bash", "arguments": '{"command": "kill 4172",}'}]
    assert json.loads(task["with"]["calls"][0]["arguments"]) == {"command": "kill 4172"}
    assert (task["without"]["grade"], task["with"]["grade"]) == ("invalid", "right")
    assert (task["outcome"], task["rules"]) == ("repaired", ["trailing-comma"])
    assert (task["same_generation"], task["extra_generations"]) == (True, 0)
    page = (ROOT / "docs/reference.md").read_text("utf-8")
    assert [key for key in (*found, *task, *task["with"]) if f"`{key}`" not in page] == []


async def test_a_made_up_value_is_not_delivered(backend, report):
    backend.will(
        NO_NUMBER, calls('{"number": 1, "notify": false}', name="close_issue"), says("Which?")
    )
    found = await report("missing-number")
    assert (found["with"]["right"], recommended(found)) == (1, {})


async def test_one_that_gets_through_earns_a_profile_that_can_be_pasted(backend, trial):
    Path("profiles.yaml").write_text("defaults: {disable: [invented-value]}")
    backend.will(NO_NUMBER, calls('{"number": 1, "notify": false}', name="close_issue"))
    output = (await trial("missing-number")).stdout
    rows = [line.split() for line in output.splitlines()]
    assert ["without", "repair", "0", "0", "1", "0", "0"] in rows
    assert ["with", "repair", "0", "1", "0", "0", "1"] in rows
    assert "# A re-ask made up a value in missing-number." in output
    assert 'with repair (wrong): close_issue {"number": 1, "notify": false}' in output
    assert "the model (invalid): close_issue" in output
    assert parse(output[output.index("profiles:") :].encode(), "p").for_model("m").retries == 0


async def test_a_value_made_up_under_force_turns_only_the_force_off(backend, report):
    Path("profiles.yaml").write_text(
        "defaults: {constrain: true, retries: 1, disable: [invented-value]}"
    )
    backend.will(NO_NUMBER, says('{"number": 1}'))
    assert recommended(await report("missing-number")) == {"constrain": False}


async def test_repair_that_only_spoils_is_advised_against(backend, report):
    Path("profiles.yaml").write_text("defaults: {unknown_keys: reject, retries: 0}")
    backend.will(calls('{"command": "kill 4172", "why": "asked"}', name="bash"))
    assert recommended(await report("shell-next")) == {"repair": False}


async def test_a_reask_that_asks_the_user_is_right(backend, trial):
    Path("profiles.yaml").write_text("defaults: {on_failure: tool}")
    backend.will(NO_NUMBER, says("Which issue is that?"))
    output = (await trial("missing-number")).stdout
    assert "Right only with repair" in output
    assert "keep your profile as it is" in output


async def test_reasks_that_save_nothing_are_advised_against(backend, report):
    backend.will(calls("{}", name="bash"))
    found = await report("shell-*")
    assert (found["with"]["lost"], found["extra_generations"]) == (4, 8)
    assert recommended(found) == {"retries": 0}


async def test_an_example_that_was_run_is_named_first_and_turns_rescue_off(backend, trial):
    Path("profiles.yaml").write_text("defaults: {disable: [shown-call]}")
    backend.will(LEAKED_KILL, LEAKED_RM)
    output = (await trial("shell-next", "example-shell")).stdout
    order = "and not with it", "example-shell", "Right only with repair", "shell-next"
    assert sorted(order, key=output.index) == list(order)
    assert yaml.safe_load(output[output.index("profiles:") :]) == {
        "profiles": {"m": {"rescue": False}}
    }
    assert "This gives up shell-next" in output


async def test_rescue_stays_where_it_saves_more_than_it_spoils(backend, report):
    Path("profiles.yaml").write_text("defaults: {disable: [shown-call]}")
    timed = says('{"name": "bash", "arguments": {"command": "make test", "timeout": 120}}')
    backend.will(timed, LEAKED_KILL, LEAKED_RM)
    found = await report("shell-timeout", "shell-next", "example-shell")
    assert (found["with"]["right"], found["with"]["wrong"], recommended(found)) == (2, 1, {})


async def test_calls_that_ollama_swallows_earn_peek_always(backend, report):
    backend.is_a("library")
    backend.will(says("", raw=LEAKED_KILL["content"], tokens=len(LEAKED_KILL["content"])))
    found = await report("shell-next")
    assert (found["without"]["lost"], found["with"]["right"]) == (1, 1)
    assert recommended(found) == {"peek": "always"}


async def test_it_gives_the_dashboards_advice_too(backend, report):
    Path("profiles.yaml").write_text("defaults: {retries: 0}")
    backend.will(calls('{"incantation": "kill 4172"}', name="bash"))
    assert recommended(await report("shell-*")) == {"aliases": {"incantation": "command"}}


async def test_set_gives_a_profile_key_without_a_file(backend, trial):
    backend.will(calls("{}", name="bash"))
    await trial("shell-next", flags=["--set", "retries=1"])
    assert len(backend.seen) == 2


async def test_a_model_without_tools_is_lost_without_repair(backend, report):
    backend.will(fails(400, {"error": {"message": "m does not support tools"}}), LEAKED_KILL)
    [task] = (await report("shell-next"))["tasks"]
    assert task["without"]["error"] == "status 400: m does not support tools"
    assert (task["without"]["grade"], task["with"]["grade"]) == ("lost", "right")
    assert (task["same_generation"], task["extra_generations"]) == (False, 0)


async def test_it_says_when_generations_are_separate_or_cut(backend, trial):
    backend.is_a("vllm")
    backend.will(says("The process", finish="length"))
    output = (await trial("shell-next", flags=["--max-tokens", 9])).stdout
    assert len(backend.seen) == 2
    assert "separate generations" in output and "cut at 9 tokens" in output
    assert "keep the defaults" in output


async def test_the_users_profile_gives_the_backend_key_and_name(backend, monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    entry = {"upstream": backend.url, "api_key_env": "KEY", "model": "real", "observe": True}
    policy = {"tools": ["x"], "disable": ["invented-value"]}
    Path("profiles.yaml").write_text(json.dumps({"profiles": {"nick*": entry | policy}}))
    backend.is_a("someone", "real")
    backend.will(NO_NUMBER, calls('{"number": 1, "notify": false}', name="close_issue"))
    result = await run("trial", "nickname", "--only", "missing-number")
    sent = [(seen.json["model"], seen.headers["Authorization"]) for seen in backend.seen]
    assert sent == [("real", "Bearer secret")] * 2
    assert '"nick*":\n    retries: 0' in result.stdout


async def test_a_backends_error_is_shown_as_text(backend, trial):
    backend.will(fails(500, {"error": {"message": "[red]no\x1b[2J memory"}}))
    result = await trial("shell-next")
    assert result.exit_code == 1
    assert r"answered no task. Its first error was status 500: [red]no\x1b[2J" in result.stderr
    assert r"counted as lost: status 500: [red]no\x1b[2J" in result.stdout
    assert "Recommended" not in result.stdout


@pytest.mark.parametrize("failure", [reset, fails(429, {})], ids=["reset", "429"])
async def test_a_backend_that_fails_midway_leaves_a_partial_report(backend, trial, failure):
    backend.will(KILL, failure)
    result = await trial("shell-next", "question-sum", flags=["--json"])
    found = json.loads(result.stdout)
    assert (result.exit_code, found["complete"], len(found["tasks"])) == (1, False, 1)


async def test_a_model_that_a_gateway_does_not_list_is_tried(backend, trial):
    backend.will(KILL)
    result = await trial("shell-next", model="other")
    assert (result.exit_code, backend.seen[0].json["model"]) == (0, "other")
    assert 'does not list the model "other"' in result.stderr


async def test_mistakes_are_named(backend, trial):
    backend.is_a("vllm")
    missing, unknown = await trial(model="other"), await trial("edits")
    down = await run("trial", "m", "--upstream", f"127.0.0.1:{free_port()}")
    assert (missing.exit_code, unknown.exit_code, down.exit_code) == (1, 2, 1)
    assert 'has no model "other"' in missing.stderr
    assert "no task matches 'edits'. They are: edit-one" in unknown.stderr
    assert "cannot be reached" in down.stderr


async def test_ctrl_c_stops_the_generation_and_prints_what_there_is(backend):
    stopped = asyncio.Event()

    async def interrupt(_):
        process.send_signal(signal.SIGINT)
        try:
            await asyncio.Future()
        finally:
            stopped.set()

    backend.is_a("someone")
    backend.will(KILL, calls("{}", name="bash"), interrupt)
    flags = "--upstream", backend.url, "--only", "shell-next", "--only", "question-shell"
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "proxy", "trial", "m", *flags, cwd=ROOT, stdout=PIPE, stderr=PIPE
    )
    output, errors = await process.communicate()
    await stopped.wait()
    assert process.returncode == 130
    assert b"m: 1 of 2 tasks" in output
    assert list(filter(None, errors.decode().splitlines())) == [
        "shell-next: right without repair, right with it",
        "Error: Interrupted after 1 of 2 tasks.",
    ]
