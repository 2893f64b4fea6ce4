"""Pointing pi at the proxy, with an extension. The only other way is to edit its models.json."""

import json

from proxy.cli.agents.launch import NO_KEY, PROVIDER, Launch, Session

# An extension must give a size. This is the one that pi assumes if models.json gives none.
_DEFAULT_CONTEXT = 128_000


def launch(session: Session) -> Launch:
    model = {
        "id": session.model,
        "name": session.model,
        "reasoning": False,
        "input": ["text"],
        "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0},
        "contextWindow": session.context or _DEFAULT_CONTEXT,
        "maxTokens": session.max_output,
    }
    provider = {
        "baseUrl": f"{session.url}/v1",
        "api": "openai-completions",
        "apiKey": NO_KEY,
        "models": [model],
    }
    # If the name ended in .js, pi would compile the file and leave the result behind.
    extension = session.scratch / "toolmend.mjs"
    source = f'export default (pi) => pi.registerProvider("{PROVIDER}", {json.dumps(provider)});\n'
    flags = ["--extension", str(extension), "--provider", PROVIDER, "--model", session.model]
    return Launch([*flags, *session.arguments], files={extension: source})
