"""What an agent must be told, and ways to tell it that change no file of the user's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import json5

from proxy.cli.options import BadInput

PROVIDER = "toolmend"
NO_KEY = "toolmend-no-key"
_MAX_OUTPUT = 32_000

Config = dict[str, Any]


@dataclass(frozen=True)
class Session:
    """One run of an agent.

    `url` is the proxy's root, and `context` the window in tokens, if it is known. `arguments` and
    `environment` are the user's own. `scratch` is a folder that is removed when the run ends.
    """

    url: str
    model: str
    context: int | None
    arguments: Sequence[str]
    environment: Mapping[str, str]
    scratch: Path

    @property
    def max_output(self) -> int:
        """The token limit for one reply, which is a quarter of the window.

        An agent's own default may be most of a small window. The agent would keep that much free,
        and some servers reject a limit that does not fit beside the prompt.
        """
        return min(self.context // 4, _MAX_OUTPUT) if self.context else _MAX_OUTPUT


@dataclass(frozen=True)
class Launch:
    """How to start an agent: all its arguments, the variables to add, and the files to write."""

    arguments: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[Path, str] = field(default_factory=dict)


def parsed(text: str, source: str) -> Config:
    """Read the user's settings for an agent, so that ours can be added. They may have comments."""
    try:
        config = json5.loads(text) if text.strip() else {}
    except ValueError as error:
        raise BadInput(f"{source} is not valid JSON: {error}") from None
    if not isinstance(config, dict):
        raise BadInput(f"{source} is not a JSON object")
    return config


def read(path: Path) -> Config:
    try:
        return parsed(path.read_text("utf-8-sig", "replace"), str(path))
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}") from None


def merged(theirs: Config, ours: Config) -> Config:
    """The user's settings with ours laid over them, at every depth."""
    both = {
        key: merged(theirs[key], value)
        for key, value in ours.items()
        if isinstance(value, dict) and isinstance(theirs.get(key), dict)
    }
    return theirs | ours | both
