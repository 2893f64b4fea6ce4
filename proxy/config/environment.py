"""What comes from the environment and from URLs that the user types."""

import os
from pathlib import Path

from yarl import URL

from proxy.model.settings import DEFAULT_UPSTREAM

KILL_SWITCHES = ("TOOLMEND_REPAIR_DISABLE", "VEYYON_REPAIR_DISABLE")


def upstream_url(text: str) -> URL:
    """A server's root, from a URL with or without `/v1`.

    The error does not quote the URL, since that may hold a password.
    """
    try:
        url = URL(text.strip() if "://" in text else f"http://{text.strip()}")
        valid = url.scheme in ("http", "https") and url.host and " " not in url.host and url.port
    except ValueError:
        valid = False
    if not valid or url.query_string or url.fragment:
        raise ValueError(f"expected an http(s) URL without a query, such as {DEFAULT_UPSTREAM}")
    return url.with_path(url.raw_path.rstrip("/").removesuffix("/v1"), encoded=True)


def kill_switch() -> str | None:
    """The name of the variable that has turned all repairs off, if one has."""
    values = {name: os.environ.get(name, "").strip().lower() for name in KILL_SWITCHES}
    return next((name for name, value in values.items() if value in ("1", "true", "yes")), None)


def xdg_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{default}")) / "toolmend"


def default_store() -> Path:
    return xdg_folder("XDG_STATE_HOME", ".local/state") / "telemetry.db"
