"""What the commands share: settings options and printing."""

import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import msgspec

from stream_canopy import config

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON lines, for programs.")


def settings_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command `-c` and `--set`, as `config_file` and `overrides`."""
    file = click.option(
        "-c", "--config", "config_file", type=click.Path(path_type=Path), help="A YAML settings file."
    )
    typed = click.option(
        "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override one setting."
    )
    return file(typed(command))


def with_settings(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command `-c` and `--set`, and passes it the loaded settings as its first argument."""

    @settings_options
    @functools.wraps(command)
    def load_and_call(config_file: Path | None, overrides: tuple[str, ...], **arguments: Any) -> Any:
        file, typed = given_settings(config_file, overrides)
        return command(config.load(file, os.environ, typed), **arguments)

    return load_and_call


def given_settings(file: Path | None, overrides: tuple[str, ...]) -> tuple[Path | None, tuple[str, ...]]:
    """`-c` and `--set` may also stand before the command's name."""
    outer = click.get_current_context().find_root().params
    return file or outer.get("config_file"), (*outer.get("overrides", ()), *overrides)


def print_json(rows: Iterable[Any]) -> None:
    for row in rows:
        sys.stdout.buffer.write(msgspec.json.encode(row) + b"\n")
    sys.stdout.buffer.flush()


def printable(value: Any) -> str:
    """Users' text with control characters spelt out, so that it cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*columns, box=None, header_style="bold", pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else 200).print(table)


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """A bar on a terminal's standard error. Yields a function that takes the amount done so far."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)
