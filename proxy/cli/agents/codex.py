"""Pointing Codex at the proxy, with `-c` flags that override its config.toml."""

import json

from proxy.cli.agents.launch import PROVIDER, Launch, Session


def launch(session: Session) -> Launch:
    overrides: dict[str, str | int] = {
        "model": session.model,
        "model_provider": PROVIDER,
        f"model_providers.{PROVIDER}.name": PROVIDER,
        f"model_providers.{PROVIDER}.base_url": f"{session.url}/v1",
        f"model_providers.{PROVIDER}.wire_api": "responses",
    }
    if session.context:
        overrides["model_context_window"] = session.context
    # Codex reads each value as TOML. A JSON string is valid TOML unless it escapes a character as
    # a surrogate pair, so nothing beyond ASCII is escaped.
    pairs = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in overrides.items())
    flags = [word for pair in pairs for word in ("-c", pair)]
    return Launch([*flags, *session.arguments])
