"""Pointing OpenCode at the proxy, with a config in a variable that overrides its files."""

import contextlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import yaml

from proxy.cli.agents.launch import NO_KEY, PROVIDER, Config, Launch, Session, merged, parsed, read
from proxy.cli.options import BadInput

_VARIABLE = "OPENCODE_CONFIG_CONTENT"
_BUILT_IN_AGENTS = ("build", "plan", "general", "explore", "title", "summary", "compaction")
_CONFIG_NAMES = ("opencode.json", "opencode.jsonc")
_FRONT_MATTER = re.compile(r"---\s*\n(.*?)\n---", re.DOTALL)


def launch(session: Session) -> Launch:
    # OpenCode would expand {env:…} and {file:…} in a model's name, so it gets one without braces.
    # The proxy sends every request to the real name anyway.
    name = re.sub("[{}]", "_", session.model)
    model = f"{PROVIDER}/{name}"
    limit = {"context": session.context or 0, "output": session.max_output}  # 0: not known
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{session.url}/v1", "apiKey": NO_KEY},
        "models": {name: {"limit": limit}},
    }
    theirs = parsed(session.environment.get(_VARIABLE, ""), _VARIABLE)
    # Each of OpenCode's agents may name its own model, so all of them are found and given ours.
    # A plugin could do that more simply, but without a network any plugin delays the start by a
    # minute.
    agents = (*_BUILT_IN_AGENTS, *_agents_in(theirs), *_agents_in_files(session.environment))
    ours = {
        "provider": {PROVIDER: provider},
        "enabled_providers": [PROVIDER],
        "model": model,
        "small_model": model,
        "agent": {agent: {"model": model} for agent in agents},
    }
    return Launch(session.arguments, {_VARIABLE: json.dumps(merged(theirs, ours))})


def _agents_in(config: Config) -> list[str]:
    agents = config.get("agent")
    return list(agents) if isinstance(agents, dict) else []


def _agents_in_files(environment: Mapping[str, str]) -> Iterator[str]:
    """The names of the agents that the user has defined, in every place where OpenCode looks.

    A file that cannot be read is skipped, because OpenCode will report it.
    """
    project = list(_up_to_the_repository(Path.cwd()))
    folders = [
        Path(environment.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "opencode",
        *(folder / ".opencode" for folder in (*project, Path.home())),
        *_path_in(environment, "OPENCODE_CONFIG_DIR"),
    ]
    configs = [folder / name for folder in (*folders, *project) for name in _CONFIG_NAMES]
    for path in (*configs, *_path_in(environment, "OPENCODE_CONFIG")):
        with contextlib.suppress(BadInput):
            yield from _agents_in(read(path))
    for root in (folder / name for folder in folders for name in ("agent", "agents")):
        for path in root.rglob("*.md"):
            yield str(_front_matter(path).get("name") or path.relative_to(root).with_suffix(""))


def _up_to_the_repository(start: Path) -> Iterator[Path]:
    for folder in (start, *start.parents):
        yield folder
        if (folder / ".git").exists():
            return


def _path_in(environment: Mapping[str, str], variable: str) -> list[Path]:
    return [Path(environment[variable])] if environment.get(variable) else []


def _front_matter(path: Path) -> Config:
    try:
        found = _FRONT_MATTER.match(path.read_text("utf-8-sig"))
        fields = found and yaml.safe_load(found[1])
    except (OSError, ValueError, yaml.YAMLError):
        return {}
    return fields if isinstance(fields, dict) else {}
