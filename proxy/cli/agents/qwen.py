"""Pointing Qwen Code at the proxy.

A provider in the user's settings wins over flags and variables, and only the system-wide settings
file wins over that. So the run gets a temporary copy of the system's file, with our provider added.
"""

import json
import sys
from pathlib import Path

from proxy.cli.agents.launch import NO_KEY, Launch, Session, merged, read

_SETTINGS = "QWEN_CODE_SYSTEM_SETTINGS_PATH"
_DEFAULTS = "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
_OTHER_PROVIDERS = ("openai-responses", "anthropic", "gemini", "vertex-ai")
_SIDE_MODELS = ("fastModel", "compactionModel", "advisorModel", "visionModel", "modelFallbacks")
_SYSTEM_FOLDER = Path(
    "/Library/Application Support/QwenCode" if sys.platform == "darwin" else "/etc/qwen-code"
)


def launch(session: Session) -> Launch:
    url = f"{session.url}/v1"
    # Qwen Code expands variables in its settings once. Giving the name through a variable keeps
    # any $ in it from being expanded.
    model = "$OPENAI_MODEL"
    limits = {"contextWindowSize": session.context} if session.context else {}
    entry = {"id": model, "baseUrl": url, "envKey": "OPENAI_API_KEY", "generationConfig": limits}
    ours = {
        "security": {"auth": {"selectedType": "openai"}},
        "modelProviders": {"openai": [entry], **{other: [] for other in _OTHER_PROVIDERS}},
        "model": {"name": model, "baseUrl": url},
        **dict.fromkeys(_SIDE_MODELS, ""),
    }
    system = Path(session.environment.get(_SETTINGS) or _SYSTEM_FOLDER / "settings.json")
    theirs = read(system) if system.exists() else {}
    copy = session.scratch / "settings.json"
    defaults = session.environment.get(_DEFAULTS) or system.with_name("system-defaults.json")
    variables = {
        _SETTINGS: str(copy),
        _DEFAULTS: str(defaults),  # otherwise Qwen Code looks for it beside our copy
        "OPENAI_BASE_URL": url,
        "OPENAI_API_KEY": NO_KEY,
        "OPENAI_MODEL": session.model,
    }
    if session.context and "QWEN_CODE_MAX_OUTPUT_TOKENS" not in session.environment:
        variables["QWEN_CODE_MAX_OUTPUT_TOKENS"] = str(session.max_output)
    return Launch(session.arguments, variables, {copy: json.dumps(merged(theirs, ours))})
