"""A place for a real agent to run: an empty home, and none of the caller's variables."""

import asyncio
import json
import os
import subprocess
from pathlib import Path

PROGRAMS = Path(__file__).with_name("node_modules") / ".bin"
# Telemetry, updates and downloads.
QUIET = {
    "DO_NOT_TRACK": "1",
    "npm_config_offline": "true",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLINE_NO_AUTO_UPDATE": "1",
    "CLINE_SESSION_BACKEND_MODE": "local",  # no daemon
    "CLINE_TELEMETRY_DISABLED": "1",
    "DISABLE_AUTOUPDATER": "1",
    "OPENCODE_DISABLE_AUTOUPDATE": "1",
    "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
    "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
    "OPENCODE_DISABLE_MODELS_FETCH": "1",
    "OPENCODE_DISABLE_SHARE": "1",
    "PI_OFFLINE": "1",
    "PI_TELEMETRY": "0",
    "QWEN_CODE_SKIP_UPDATE_CHECK_ONCE": "true",
    "QWEN_USAGE_STATISTICS_ENABLED": "false",
}


class Sandbox:
    def __init__(self, root):
        self.home, self.work, self.temp = root / "home", root / "work", root / "temp"
        for folder in (self.home, self.work, self.temp):
            folder.mkdir()

    @property
    def environment(self):
        return QUIET | {
            "PATH": f"{PROGRAMS}{os.pathsep}{os.defpath}",
            "HOME": str(self.home),
            "PWD": str(self.work),
            "TMPDIR": str(self.temp),
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
        }

    def save(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    async def run(self, *command, variables=None):
        return await asyncio.to_thread(
            subprocess.run,
            command,
            cwd=self.work,
            env=self.environment | (variables or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
