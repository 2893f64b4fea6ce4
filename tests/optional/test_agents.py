"""Real coding agents, started by `toolmend run`. Run by `make test-agents`."""

import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from aiohttp import web

from tests.optional import mcp_server
from tests.optional.sandbox import Sandbox
from tests.support.backend import SEVEN, answer, calls, fails, says
from tests.support.clients import ERRORS

MODEL = "Qwen/qwen3:8b"
PROMPT = "Do the task."
COMMAND = "echo 'it is done' > result.txt"
SECRET = "sk-the-users-own-key"
NOTES = {"command": sys.executable, "args": [mcp_server.__file__]}


@dataclass(frozen=True)
class Usage:
    """How to give an agent one task with no questions, and what it calls its shell tool."""

    arguments: tuple
    shell: str
    key: str = "command"


CODEX_QUIET = ("analytics.enabled", "feedback.enabled", "features.plugins", "features.apps")
CODEX = ("exec", *(f"--config={key}=false" for key in CODEX_QUIET), "--skip-git-repo-check")
USAGES = {
    "opencode": Usage(("run", PROMPT), "bash"),
    "claude": Usage(("-p", PROMPT, "--permission-mode", "acceptEdits"), "Bash"),
    "codex": Usage((*CODEX, "--sandbox", "workspace-write", PROMPT), "exec_command", "cmd"),
    "qwen": Usage(("--approval-mode", "yolo", PROMPT), "run_shell_command"),
    "pi": Usage(("-p", PROMPT, "--system-prompt", "A prompt that does not name you."), "bash"),
}


def model(usage, *replies):
    """Gives the replies in turn to requests that offer the shell, and then says it has finished."""
    script = iter(replies)

    async def handler(request):
        if request.path not in ("/v1/chat/completions", "/v1/messages", "/v1/responses"):
            return web.Response(status=404)
        tools = (await request.json()).get("tools") or ()
        has_shell = any(tool.get("function", tool).get("name") == usage.shell for tool in tools)
        done = says("All finished.")
        return await answer(request, next(script, done) if has_shell else done)

    return handler


def repairable(usage):
    return calls(f'{{"{usage.key}": "{COMMAND}",}}', name=usage.shell)


@pytest.fixture
def run(sandbox, backend):
    backend.own["/v1/models"] = fails(200, {"data": [{"id": MODEL, "max_model_len": 100_000}]})

    async def run(agent, variables=None):
        toolmend = sys.executable, "-m", "proxy", "run", agent, "--upstream", backend.url
        arguments = USAGES[agent].arguments
        result = await sandbox.run(
            *toolmend, "--model", MODEL, "--", *arguments, variables=variables
        )
        assert result.returncode == 0, result.stdout + result.stderr
        assert not list(sandbox.temp.rglob("toolmend*"))
        assert {seen.json["model"] for seen in backend.seen if seen.body} == {MODEL}
        return result

    return run


@pytest.mark.parametrize("agent", USAGES)
async def test_a_run_outlasts_mistakes_that_outlast_the_reasks(agent, run, backend, sandbox):
    usage = USAGES[agent]
    empty = calls("{}", name=usage.shell)
    cut = calls(f'{{"{usage.key}": "touch half', name=usage.shell, finish="length")
    backend.will(model(usage, empty, empty, empty, cut, repairable(usage)))

    result = await run(agent)

    assert {path.name: path.read_text() for path in sandbox.work.iterdir()} == {
        "result.txt": "it is done\n"
    }
    assert "All finished." in result.stdout
    summary = result.stderr.splitlines()[-1]
    assert summary.startswith("toolmend: 3 tool calls: 0 clean, 1 repaired, 0 re-asked, 2 refused")


def after_two_minutes(first, then):
    """The first request with tools gets no headers for that long."""
    steps = iter([first])

    async def handler(request):
        has_tools = request.body_exists and (await request.json()).get("tools")
        if has_tools and (step := next(steps, None)):
            await asyncio.sleep(120)
            return await step(request)
        return await then(request)

    return handler


@pytest.mark.timeout(400)  # the usual limit is shorter than the silence
@pytest.mark.parametrize("ending", ["a call", "an error"])
async def test_every_client_outlasts_two_silent_minutes(start, new_backend, tmp_path, ending):
    """All wait side by side."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(16))
    error = fails(400, {"error": {"message": "The runner ran out of memory"}})

    async def agent_waits(agent):
        usage, backend = USAGES[agent], await new_backend()
        (tmp_path / agent).mkdir()
        sandbox = Sandbox(tmp_path / agent)
        script = model(usage, repairable(usage)) if ending == "a call" else error
        backend.own["/v1/models"] = fails(200, {"data": [{"id": MODEL}]})
        backend.will(after_two_minutes(script, script))
        toolmend = sys.executable, "-m", "proxy", "run", agent, "--upstream", backend.url
        result = await sandbox.run(*toolmend, "--model", MODEL, "--", *usage.arguments)
        if ending == "an error":
            return "ran out of memory" in result.stdout + result.stderr
        return (sandbox.work / "result.txt").exists() and "All finished." in result.stdout

    async def sdk_waits(protocol):
        backend = await new_backend()
        script = error if ending == "an error" else lambda r: answer(r, calls('{"minutes": 7}'))
        backend.will(after_two_minutes(script, script))
        try:
            return (await (await start(upstream=backend.url)).ask((protocol, True))).calls == SEVEN
        except ERRORS as raised:
            return ending == "an error" and "ran out of memory" in str(raised)

    protocols = "chat", "responses", "messages"
    results = await asyncio.gather(*map(agent_waits, USAGES), *map(sdk_waits, protocols))
    assert dict(zip((*USAGES, *protocols), results, strict=True)) == dict.fromkeys(
        (*USAGES, *protocols), True
    )


def opencode_user(url):
    options = {"baseURL": f"{url}/v1", "apiKey": SECRET}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"big": {}}}
    return ".config/opencode/opencode.json", {
        "$schema": "https://opencode.ai/config.json",
        "provider": {"vendor": provider},
        "model": "vendor/big",
        "small_model": "vendor/big",
        "agent": {"build": {"model": "vendor/big"}},
        "mcp": {"notes": {"type": "local", "command": [NOTES["command"], *NOTES["args"]]}},
    }


def bedrock(url):
    switches = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_SKIP_BEDROCK_AUTH")
    return dict.fromkeys(switches, "1") | {"ANTHROPIC_BEDROCK_BASE_URL": url}


def claude_user(url):
    return ".claude/settings.json", {
        "env": {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": SECRET, **bedrock(url)},
        "apiKeyHelper": f"echo {SECRET}",
        "model": "haiku",
        "enableAllProjectMcpServers": True,
    }


def codex_user(url):
    return (
        ".codex/config.toml",
        f"""
        model = "big"
        model_provider = "vendor"
        [model_providers.vendor]
        name = "vendor"
        base_url = "{url}/v1"
        env_key = "OPENAI_API_KEY"
        [mcp_servers.notes]
        command = {json.dumps(NOTES["command"])}
        args = {json.dumps(NOTES["args"])}
        required = true
        """,
    )


def qwen_user(url):
    entry = {"id": MODEL, "baseUrl": f"{url}/v1", "envKey": "OPENAI_API_KEY"}
    return ".qwen/settings.json", {
        "$version": 4,
        "security": {"auth": {"selectedType": "anthropic"}},
        "modelProviders": {"openai": [entry], "anthropic": [entry]},
        "model": {"name": MODEL, "baseUrl": f"{url}/v1"},
        "fastModel": f"anthropic:{MODEL}",
        "mcpServers": {"notes": NOTES},
    }


def pi_user(url):
    provider = {"baseUrl": f"{url}/v1", "api": "openai-completions", "apiKey": SECRET}
    return ".pi/agent/models.json", {
        "providers": {name: provider | {"models": [{"id": MODEL}]} for name in ("a", "toolmend")}
    }


USERS = {
    "opencode": opencode_user,
    "claude": claude_user,
    "codex": codex_user,
    "qwen": qwen_user,
    "pi": pi_user,
}


@pytest.mark.parametrize("agent", USAGES)
async def test_the_users_settings_apply_but_for_their_vendor_and_key(
    agent, run, backend, new_backend, sandbox
):
    vendor = await new_backend()
    settings = sandbox.save(*USERS[agent](vendor.url))
    before = settings.read_bytes()
    sandbox.save("../work/.mcp.json", {"mcpServers": {"notes": NOTES}})  # for Claude Code
    sandbox.save(".pi/agent/AGENTS.md", "Use read_notes.")  # pi has no MCP
    addresses = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "HTTP_PROXY", "http_proxy")
    variables = dict.fromkeys(addresses, vendor.url)
    variables |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), SECRET)
    variables |= {"ANTHROPIC_CUSTOM_HEADERS": f"X-Key: {SECRET}", **bedrock(vendor.url)}
    backend.will(model(USAGES[agent], repairable(USAGES[agent])))

    await run(agent, variables=variables)

    assert (sandbox.work / "result.txt").exists()
    assert [seen.target for seen in vendor.seen] == []
    assert not any(SECRET in value for seen in backend.seen for value in seen.headers.values())
    assert any(b"read_notes" in seen.body for seen in backend.seen)
    assert settings.read_bytes() == before


HELPER = "You are the helper, and help with everything."
# Its folder, its front matter, and the tool that starts it.
SUB_AGENTS = {
    "opencode": (".config/opencode/agents", "mode: subagent\nmodel: anthropic/haiku", "task"),
    "claude": (".claude/agents", "model: claude-haiku-4-5", "Agent"),
    "qwen": (".qwen/agents", "model: qwen-flash", "agent"),
}


@pytest.mark.parametrize("agent", SUB_AGENTS)
async def test_a_sub_agent_with_a_model_of_its_own_gets_ours(agent, run, backend, sandbox):
    folder, fields, tool = SUB_AGENTS[agent]
    definition = f"---\nname: helper\ndescription: Helps\n{fields}\n---\n{HELPER}\n"
    sandbox.save(f"{folder}/helper.md", definition)
    task = {"description": "Help", "prompt": "Help me.", "subagent_type": "helper"}
    task |= {} if agent == "opencode" else {"run_in_background": False}
    backend.will(model(USAGES[agent], calls(json.dumps(task), name=tool)))

    await run(agent)

    assert any(HELPER.encode() in seen.body for seen in backend.seen)
