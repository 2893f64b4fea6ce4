"""What the command line sets, and the limits that it does not."""

import os
from dataclasses import dataclass
from pathlib import Path

from yarl import URL

MIB = 1 << 20
MAX_HELD_BYTES = 32 * MIB
MAX_EVENT_BYTES = 16 * MIB
DEFAULT_UPSTREAM = "http://127.0.0.1:11434"
KILL_SWITCHES = ("TOOLMEND_REPAIR_DISABLE", "VEYYON_REPAIR_DISABLE")


@dataclass(frozen=True)
class Settings:
    upstream: URL | None = None
    host: str = "127.0.0.1"
    port: int = 8787
    profiles: Path | None = None
    workers: int = 1
    api_keys: tuple[str, ...] = ()
    allow_hosts: tuple[str, ...] = ()
    ca_file: Path | None = None
    max_body: int = 64 * MIB
    connect_timeout: float = 10
    idle_timeout: float = 1800
    drain_timeout: float = 30
    heartbeat: float = 10
    store: Path | None = None
    retention_days: int = 30
    capture: bool = False
    relay_only: bool = False


def upstream_url(text: str) -> URL:
    """A server's root, from a URL with or without `/v1`. The error never repeats a password."""
    try:
        url = URL(text.strip() if "://" in text else f"http://{text.strip()}")
        valid = url.scheme in ("http", "https") and url.host and " " not in url.host and url.port
    except ValueError:
        valid = False
    if not valid or url.query_string or url.fragment:
        raise ValueError(f"expected an http(s) URL without a query, such as {DEFAULT_UPSTREAM}")
    return url.with_path(url.raw_path.rstrip("/").removesuffix("/v1"), encoded=True)


def shown(url: URL) -> str:
    return str(url.with_user(None)).rstrip("/")


def kill_switch() -> str | None:
    values = {name: os.environ.get(name, "").strip().lower() for name in KILL_SWITCHES}
    return next((name for name, value in values.items() if value in ("1", "true", "yes")), None)


def xdg_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{default}")) / "toolmend"


def default_store() -> Path:
    return xdg_folder("XDG_STATE_HOME", ".local/state") / "telemetry.db"
