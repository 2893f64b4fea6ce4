"""Terminal output. Text from a model or a backend is never obeyed as markup or escape codes."""

import contextlib
import difflib
import json
import re
from collections.abc import Iterable

import click
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from proxy.model import Json

COLOURS = {"clean": "green", "repaired": "cyan", "reasked": "cyan", "refused": "red"}
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\ud800-\udfff]")


def inert(value: object) -> str:
    """`value` as text, with control characters escaped so that a terminal does not obey them."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(value))


def line(text: str, colour: str | None = None, indent: int = 0) -> None:
    for each in inert(text).split("\n"):
        click.secho(" " * indent + each, fg=colour)


def say(text: str) -> None:
    """Print a line from toolmend on stderr, where it stays apart from a command's result."""
    with contextlib.suppress(OSError):  # the terminal may have closed
        click.echo(f"toolmend: {inert(text)}", err=True)


def print_json(value: Json) -> None:
    click.echo(json.dumps(value, indent=2))


def diff(before: str, after: str) -> list[str]:
    lines = difflib.unified_diff(before.split("\n"), after.split("\n"), lineterm="", n=1)
    return [each for each in list(lines)[2:] if not each.startswith("@@")]


def table(title: str, columns: Iterable[str], rows: list[list[object]]) -> None:
    if not rows:
        return
    grid = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD)
    for name, sample in zip(columns, rows[0], strict=True):
        number = isinstance(sample, int) or str(sample).endswith("%")
        grid.add_column(name, justify="right" if number else "left", overflow="fold")
    for row in rows:
        grid.add_row(*(Text(inert(cell)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(grid)
