"""A request's tokens, for a server that does not count them."""

from proxy.model import Json

# Code takes about 3.5 bytes a token, and prose more. An agent compacts too late on a low guess.
_BYTES_A_TOKEN = 3
_AN_IMAGE = 1600


def estimated_tokens(value: Json) -> int:
    if isinstance(value, list):
        return sum(map(estimated_tokens, value))
    if not isinstance(value, dict):
        return 1 + len(str(value).encode("utf-8", "replace")) // _BYTES_A_TOKEN
    if value.get("type") == "image":
        return _AN_IMAGE
    return sum(1 + estimated_tokens(each) for each in value.values())
