"""Who may use the proxy."""

import base64
import hmac
from collections.abc import Sequence
from functools import lru_cache

from aiohttp import web

from proxy.model.errors import ApiError
from proxy.model.settings import Settings, is_loopback
from proxy.telemetry.requests import REJECTED_KEY
from proxy.upstream.headers import without_credentials


@lru_cache(maxsize=64)
def _hostname(authority: str) -> str:
    authority = authority.strip().lower()
    if authority.startswith("["):
        return authority[1:].partition("]")[0]
    return authority.partition(":")[0].removesuffix(".")


class Access:
    def __init__(self, settings: Settings) -> None:
        self._local = is_loopback(settings.host)
        self._hosts = {_hostname(host) for host in settings.allow_hosts}
        self._needs_a_key = settings.needs_a_key
        self._admin_keys = [("admin", settings.admin_key)] if settings.admin_key else []
        unnamed = [("", key) for key in settings.api_keys]
        self._keys = [*self._admin_keys, *settings.named_keys, *unnamed]

    def check_host(self, request: web.BaseRequest) -> None:
        """Refuse a request for an unknown Host, to guard against DNS rebinding.

        The backend cannot do that itself, because we replace the Host header.
        """
        if not (self._local or self._hosts) or "*" in self._hosts:
            return
        host = _hostname(request.headers.get("Host", "localhost"))
        if not is_loopback(host) and host not in self._hosts:
            text = "This Host is not allowed. To allow it, start toolmend with --allow-host NAME."
            raise ApiError(403, "host_not_allowed", text)

    def check_key(self, request: web.BaseRequest) -> str:
        """Refuse a request without a valid key. Return the key's name, or "" if it has none."""
        # A browser's preflight never carries a key.
        if not self._needs_a_key or (request.method == "OPTIONS" and not request.body_exists):
            return ""
        return _name_of_the_key(request, self._keys, "Send one of toolmend's keys.")

    def check_operator(self, request: web.BaseRequest) -> str:
        """Refuse a request that may not see the dashboard, which shows every user's requests."""
        if self._admin_keys:
            return _name_of_the_key(request, self._admin_keys, "Send toolmend's --admin-key.")
        if not (self._local or self._keys):
            text = "Beyond loopback this page needs a key. Start toolmend with --admin-key KEY."
            raise ApiError(403, "key_required", text)
        if len({key for _, key in self._keys}) > 1:
            text = (
                "This page shows every user's requests, so with several keys it needs one of its "
                "own. Start toolmend with --admin-key KEY."
            )
            raise ApiError(403, "key_required", text)
        return self.check_key(request)

    def without_the_admin_key(self, request: web.BaseRequest) -> web.BaseRequest:
        """Remove the admin key from a request, so that it never reaches a backend.

        A browser that has opened the dashboard also sends it for other paths, such as /favicon.ico.
        """
        if not (self._admin_keys and _names_of_the_key(request, self._admin_keys)):
            return request
        return request.clone(headers=without_credentials(request.headers))


def _name_of_the_key(request: web.BaseRequest, keys: Sequence[tuple[str, str]], advice: str) -> str:
    if not (names := _names_of_the_key(request, keys)):
        raise ApiError(401, REJECTED_KEY, advice)
    return names[0]


def _names_of_the_key(request: web.BaseRequest, keys: Sequence[tuple[str, str]]) -> list[str]:
    offered = _offered_keys(request)
    return [n for n, key in keys for given in offered if hmac.compare_digest(key.encode(), given)]


def _offered_keys(request: web.BaseRequest) -> list[bytes]:
    """List what may be a key: a bearer token or a Basic password, and the `x-api-key` header."""
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    keys = [
        text.strip().encode("utf-8", "replace")
        for text in (token, request.headers.get("x-api-key", ""))
    ]
    if scheme.lower() == "basic":  # what a browser sends for the dashboard
        try:
            keys[0] = base64.b64decode(keys[0]).partition(b":")[2]
        except ValueError:
            keys[0] = b""
    return keys
