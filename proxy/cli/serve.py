"""`toolmend serve`: a standing proxy."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import click

from proxy.cli import options
from proxy.cli.options import setting
from proxy.config.environment import kill_switch
from proxy.config.profile_parser import Overrides
from proxy.model.settings import MIB, Settings, shown
from proxy.server import process
from proxy.telemetry import logs

log = logging.getLogger("toolmend")
_NAMED_KEY = re.compile(r"([\w.@-]{1,64})=([^=\s]\S*)")
_SECONDS: dict[str, Any] = {"type": click.FloatRange(min=0), "metavar": "SECONDS"}


def _named_keys(
    _: click.Context, __: click.Parameter, given: Sequence[str]
) -> tuple[tuple[str, str], ...]:
    pairs = [_NAMED_KEY.fullmatch(text.strip()) for text in given]
    if not all(pairs):  # The message does not quote the bad value, since it holds a key.
        raise click.BadParameter("expected NAME=KEY, with letters, digits and ._@- in the name")
    return tuple((pair[1], pair[2]) for pair in pairs if pair)


@click.command()
@options.upstream
@setting("--host", default=Settings.host, help="The address to listen on.")
@setting("--port", type=click.IntRange(0, 65535), default=Settings.port, help="0 picks a free one.")
@options.profiles
@options.overrides
@setting("--workers", type=click.IntRange(1, 256), default=1, help="Processes to run.")
@setting("--api-key", "api_keys", multiple=True, help="A key that clients must send. Repeatable.")
@setting(
    "--named-key",
    "named_keys",
    multiple=True,
    metavar="NAME=KEY",
    callback=_named_keys,
    help="Such a key, with a name for the log and the dashboard. Repeatable.",
)
@setting("--admin-key", help="The one key that opens the dashboard and captures.")
@setting("--allow-host", "allow_hosts", multiple=True, help="Another Host to accept. Repeatable.")
@options.ca_file
@setting(
    "--max-body",
    type=click.FloatRange(min=0, min_open=True),
    metavar="MIB",
    default=Settings.max_body // MIB,
    help="The largest request body that is inspected.",
)
@setting("--connect-timeout", default=Settings.connect_timeout, help="0: none.", **_SECONDS)
@setting(
    "--idle-timeout",
    default=Settings.idle_timeout,
    help="The longest silence from the backend. 0: none.",
    **_SECONDS,
)
@setting(
    "--drain-timeout",
    default=Settings.drain_timeout,
    help="How long open requests may go on after SIGTERM or SIGHUP. 0: until they end.",
    **_SECONDS,
)
@options.store
@setting("--no-store", is_flag=True, help="Keep no telemetry on disk.")
@setting(
    "--retention-days",
    type=click.IntRange(1, 36500),
    default=Settings.retention_days,
    help="How long the store keeps its rows.",
)
@options.capture
@setting("--access-log", is_flag=True, help="Log one line for each request.")
@setting("--log-format", type=click.Choice(["text", "json"]), default="text")
def serve(
    no_store: bool, log_format: str, max_body: float, overrides: Overrides, **flags: Any
) -> None:
    """Run the proxy. Point your client's base_url at http://HOST:PORT/v1.

    Exits with 1 if it cannot listen, and with 2 for a mistake in the flags or the profiles.
    """
    if no_store and flags["capture"]:
        raise options.BadInput("--capture needs the store; leave out --no-store")
    if not all(key.strip() for key in flags["api_keys"]):
        raise options.BadInput("--api-key is empty")
    if (admin_key := flags["admin_key"]) is not None:
        if not admin_key.strip():
            raise options.BadInput("--admin-key is empty")
        if admin_key in (*flags["api_keys"], *(key for _, key in flags["named_keys"])):
            raise options.BadInput("--admin-key must differ from the clients' keys")
    flags["store"] = None if no_store else flags["store"]
    settings = Settings(max_body=int(max_body * MIB), relay_only=bool(kill_switch()), **flags)
    profiles = options.load_profiles(settings.profiles, settings.upstream, overrides)
    logs.configure(log_format)
    try:
        listener = process.listen(settings.host, settings.port)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"http://{host}:{listener.getsockname()[1]}"
        log.info(
            "listening on %s/v1, in front of %s", url, shown(profiles.current.defaults.upstream)
        )
        log.info("profiles: %s; dashboard: %s/_toolmend/", profiles.path or "none", url)
        for note in profiles.notes:
            log.warning("%s", note)
        if settings.relay_only:
            log.warning("%s is set: relaying only, with no repairs", kill_switch())
        process.serve(settings, profiles, listener)
    except process.StartError as error:
        raise click.ClickException(str(error)) from None
