"""Pointing Claude Code at the proxy, which takes only environment variables."""

from proxy.cli.agents.launch import NO_KEY, Launch, Session

_MODEL_VARIABLES = (
    "ANTHROPIC_MODEL",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_SMALL_FAST_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
)
# These are emptied, since each would choose another host or send the user's own credentials.
_CONFLICTING_VARIABLES = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_CUSTOM_HEADERS",
    "ANTHROPIC_UNIX_SOCKET",
    "CLAUDE_CODE_OAUTH_TOKEN",
)
_OTHER_PROVIDERS = tuple(
    f"CLAUDE_CODE_USE_{provider}"
    for provider in (
        *("BEDROCK", "VERTEX", "FOUNDRY", "MANTLE", "GATEWAY"),
        *("ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD"),
    )
)


def launch(session: Session) -> Launch:
    variables = {
        "ANTHROPIC_BASE_URL": session.url,
        "ANTHROPIC_AUTH_TOKEN": NO_KEY,
        # Without this, the `env` in one of the user's settings files overrides our variables.
        "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST": "1",
        **dict.fromkeys(_MODEL_VARIABLES, session.model),
        **dict.fromkeys((*_CONFLICTING_VARIABLES, *_OTHER_PROVIDERS), ""),
    }
    if session.context:
        variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(session.context)
        if "CLAUDE_CODE_MAX_OUTPUT_TOKENS" not in session.environment:
            variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(session.max_output)
    return Launch(session.arguments, variables)
