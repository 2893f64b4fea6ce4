"""The `toolmend` command. Each subcommand is imported only when it is used, for a quick start."""

from importlib import import_module

import click

_COMMANDS = ("serve", "run", "demo", "trial", "check", "report", "stats", "doctor")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"proxy.cli.{cmd_name}"), cmd_name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="toolmend")
def main() -> None:
    """A reverse proxy that repairs the tool calls of open-weight models."""
