from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import BinaryIO

import click
from yarl import URL

from proxy.cli import display, options, saved
from proxy.cli.doctor_visit import Finding, Visit, on_the_profile, on_the_schemas
from proxy.config.environment import kill_switch
from proxy.config.profile_file import ProfileFile
from proxy.config.profile_parser import ProfileError
from proxy.model.profile import Profiles
from proxy.model.settings import Settings
from proxy.server import process
from proxy.upstream.backends import Backends

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}


@click.command()
@click.argument("model", required=False)
@click.option(
    "--tools", type=click.File("rb"), help="A request or its tools, to check the schemas."
)
@options.upstream
@options.profiles
@options.ca_file
@options.as_json
def doctor(
    model: str | None,
    tools: BinaryIO | None,
    upstream: URL | None,
    profiles: Path | None,
    ca_file: Path | None,
    as_json: bool,
) -> None:
    """Check the profiles and the backends. With MODEL, show its profile and try one tool call.

    Exits with 0 if no check failed, and with 1 if one did.
    """
    schemas = list(on_the_schemas(saved.tools_of(saved.request_in(tools)).tools())) if tools else []
    settings = Settings(upstream=upstream, profiles=profiles, ca_file=ca_file, idle_timeout=300)
    findings = process.run_loop(_gathered(settings, model, schemas, _keep if as_json else _show))
    healthy = all(finding.status != "fail" for finding in findings)
    if as_json:
        display.print_json({"ok": healthy, "checks": list(map(asdict, findings))})
    raise SystemExit(not healthy)


async def _gathered(
    settings: Settings,
    model: str | None,
    schemas: Sequence[Finding],
    show: Callable[[Finding], Finding],
) -> list[Finding]:
    """Each is shown as it comes: a backend may take minutes to load its model for the call."""
    return [show(each) async for each in _findings(settings, model)] + list(map(show, schemas))


async def _findings(settings: Settings, model: str | None) -> AsyncIterator[Finding]:
    try:
        file = ProfileFile(settings.profiles, settings.upstream)
    except ProfileError as error:
        yield Finding("profiles", "fail", str(error), "Correct that line.")
        return
    yield Finding(
        "profiles", "ok", f"{file.path} is valid" if file.path else "no file; defaults apply"
    )
    for note in file.notes:
        yield Finding("profiles", "warn", note)
    if switch := kill_switch():
        yield Finding("repairs", "warn", f"{switch} is set, so nothing is repaired", "Unset it.")
    for finding in on_the_profile(file.current, model) if model else ():
        yield finding
    backends = Backends(settings)
    try:
        async for finding in _on_the_backends(backends, file.current, model):
            yield finding
    finally:
        await backends.close()


async def _on_the_backends(
    backends: Backends, profiles: Profiles, model: str | None
) -> AsyncIterator[Finding]:
    is_any_up = False
    for profile in [profiles.for_model(model)] if model else profiles.one_for_each_backend:
        async for finding in Visit(backends, profile).findings(model and (profile.model or model)):
            is_any_up |= finding.status == "ok"
            yield finding
    if is_any_up and not model:
        yield Finding("tool call", "warn", "not tried", "Name a model: toolmend doctor MODEL")


def _keep(finding: Finding) -> Finding:
    return finding


def _show(finding: Finding) -> Finding:
    text = f"{finding.status:4} {finding.check}: {finding.detail}"
    display.line(text, _COLOURS[finding.status])
    if finding.fix:
        display.line(finding.fix, indent=5)
    return finding
