"""What the command line sets, and the limits that it does not."""

import ipaddress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from yarl import URL

MIB = 1 << 20
MAX_HELD_BYTES = 32 * MIB
MAX_HEADER_BYTES = 64 << 10  # a JWT with many groups is over the usual 8 KB
MAX_EVENT_BYTES = 16 * MIB
CHARS_PER_TOKEN = 4  # where the backend gives no count
DEFAULT_UPSTREAM = "http://127.0.0.1:11434"


@dataclass(frozen=True)
class Settings:
    upstream: URL | None = None
    host: str = "127.0.0.1"
    port: int = 8787
    profiles: Path | None = None
    workers: int = 1
    api_keys: tuple[str, ...] = ()
    named_keys: tuple[tuple[str, str], ...] = ()
    admin_key: str | None = None
    allow_hosts: tuple[str, ...] = ()
    ca_file: Path | None = None
    max_body: int = 64 * MIB
    connect_timeout: float = 10
    idle_timeout: float = 1800
    drain_timeout: float = 30
    heartbeat: float = 10
    patience: float = 45  # for the backend's headers, before we open a stream ourselves
    store: Path | None = None
    retention_days: int = 30
    capture: bool = False
    access_log: bool = False
    relay_only: bool = False

    @property
    def needs_a_key(self) -> bool:
        return bool(self.api_keys or self.named_keys)


def shown(url: URL) -> str:
    """A backend's URL without its password."""
    return str(url.with_user(None)).rstrip("/")


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
