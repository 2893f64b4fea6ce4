"""Options and errors that several commands share."""

import ssl
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click
from yarl import URL

from proxy.config.environment import default_store, upstream_url
from proxy.config.profile_file import ProfileFile
from proxy.config.profile_parser import Overrides, ProfileError, Use, parse_overrides
from proxy.model.settings import DEFAULT_UPSTREAM

F = TypeVar("F", bound=Callable[..., Any])


class BadInput(click.ClickException):
    exit_code = 2


def setting(flag: str, *names: str, **attributes: Any) -> Callable[[F], F]:
    """An option that a variable can also set: TOOLMEND_MAX_BODY for --max-body."""
    variable = "TOOLMEND_" + flag.removeprefix("--").upper().replace("-", "_")
    attributes.setdefault("show_default", "default" in attributes)
    return click.option(flag, *names, envvar=variable, show_envvar=True, **attributes)


def model_name(_: click.Context, __: click.Parameter, name: str | None) -> str | None:
    if name is not None and not (name.strip() and name.isprintable()):
        raise click.BadParameter("expected a model's name")
    return name


def _url(_: click.Context, __: click.Parameter, text: str | None) -> URL | None:
    try:
        return upstream_url(text) if text else None
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _certificates(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    try:
        if path:
            ssl.create_default_context(cafile=path)
    except OSError:
        raise click.BadParameter(f"{path} is not a readable file of PEM certificates") from None
    return path


def _overrides(_: click.Context, __: click.Parameter, assignments: Sequence[str]) -> Overrides:
    try:
        return parse_overrides(assignments)
    except ProfileError as error:
        raise BadInput(str(error)) from None


FILE = click.Path(dir_okay=False, path_type=Path)
upstream = setting(
    "--upstream",
    metavar="URL",
    callback=_url,
    show_default=DEFAULT_UPSTREAM,
    help="The backend, with or without /v1.",
)
profiles = setting(
    "--profiles",
    type=FILE,
    show_default="./profiles.yaml, then $XDG_CONFIG_HOME/toolmend/profiles.yaml",
    help="Settings for each model.",
)
overrides = setting(
    "--set",
    "overrides",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_overrides,
    help="A profile key for every model, as in retries=1. It wins over the file. Repeatable.",
)
ca_file = setting(
    "--ca-file", type=FILE, callback=_certificates, help="A private CA to trust for HTTPS backends."
)
store = setting(
    "--store",
    type=FILE,
    default=default_store,
    show_default="$XDG_STATE_HOME/toolmend/telemetry.db",
    help="The telemetry store.",
)
capture = setting(
    "--capture", is_flag=True, help="Store the latest faulty calls, with their values."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def load_profiles(
    path: Path | None,
    upstream: URL | None = None,
    overrides: Overrides | None = None,
    use: Use = "with backends",
) -> ProfileFile:
    try:
        return ProfileFile(path, upstream, use, overrides)
    except ProfileError as error:
        raise BadInput(str(error)) from None
