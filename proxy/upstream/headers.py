"""Which headers cross the proxy."""

from collections.abc import Mapping

from multidict import CIMultiDict, CIMultiDictProxy

from proxy.model.profile import Profile

_HOP_BY_HOP = frozenset(
    ("connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "host", "expect")
) | {"proxy-authenticate", "proxy-authorization", "proxy-connection"}
# For a body that we read and may rewrite.
REWRITTEN = _HOP_BY_HOP | {"content-length", "content-encoding", "accept-encoding", "etag"}


def end_to_end(
    headers: CIMultiDictProxy[str], drop: frozenset[str] = _HOP_BY_HOP
) -> CIMultiDict[str]:
    kept = headers.copy()
    for name in headers:
        if name.lower() in drop:
            kept.popall(name, None)
    for value in headers.getall("Connection", ()):
        for name in value.split(","):
            kept.popall(name.strip(), None)
    return kept


def with_credentials(headers: CIMultiDict[str], profile: Profile) -> CIMultiDict[str]:
    """A backend that has a key or a password of its own never sees the client's."""
    if not (profile.api_key or profile.upstream.user):
        return headers
    signed = without_credentials(headers)
    if profile.api_key and "x-api-key" in headers:
        signed["x-api-key"] = profile.api_key
    if profile.api_key and not profile.upstream.user:
        signed["Authorization"] = f"Bearer {profile.api_key}"
    return signed


def with_a_bearer_key(headers: CIMultiDict[str]) -> CIMultiDict[str]:
    """A chat route does not read the header in which Anthropic's clients send their key."""
    if "Authorization" in headers or "x-api-key" not in headers:
        return headers
    return CIMultiDict(headers, Authorization=f"Bearer {headers['x-api-key']}")


def without_credentials(headers: Mapping[str, str]) -> CIMultiDict[str]:
    return CIMultiDict(
        pair for pair in headers.items() if pair[0].lower() not in ("authorization", "x-api-key")
    )
