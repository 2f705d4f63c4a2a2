"""What the commands that read a file share."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import click

from stream_canopy.cli.common import printable

if TYPE_CHECKING:
    from stream_canopy.formats.files import Chunk

_FORMATS = ("csv", "tsv", "jsonl", "parquet", "npy", "npz", "lines")
_MARKS = {"point": ".", "comma": ","}
_ROWS_SHOWN = 20


def file_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command the options that describe a file, and passes them on as `options`."""

    @click.option(
        "--format", type=click.Choice(_FORMATS), help="The file's format, if its name does not tell."
    )
    @click.option("--encoding", default="utf-8", show_default=True, help="The encoding of a text file.")
    @click.option(
        "--decimal", type=click.Choice(list(_MARKS)), help="The decimal mark, if no number shows it."
    )
    @functools.wraps(command)
    def gather_and_call(*settings: Any, format: str | None, encoding: str, decimal: str, **rest: Any) -> Any:
        from stream_canopy.formats.files import FileOptions

        return command(*settings, options=FileOptions(format, encoding, _MARKS.get(decimal)), **rest)

    return gather_and_call


strict_option = click.option("--strict", is_flag=True, help="Exit with status 1 if any row is bad.")


class Faults:
    """Tells of a file's bad rows on standard error: the first few by line, and the rest by reason."""

    def __init__(self, path: str) -> None:
        from stream_canopy.formats.files import file_name

        self._name = file_name(path)
        self._unshown: Counter[str] = Counter()
        self.count = 0

    def add(self, chunk: "Chunk", rejected: Mapping[int, str]) -> None:
        for note in chunk.notes:
            self.say(note)
        for position, reason in sorted(rejected.items()):
            if self.count < _ROWS_SHOWN:
                self.say(f"{chunk.unit} {chunk.piece.lines[position]}: {reason}")
            else:
                self._unshown[reason] += 1
            self.count += 1

    def finish(self, rows: int, *, strict: bool = False) -> None:
        for reason, count in self._unshown.most_common(_ROWS_SHOWN):
            self.say(f"{count:,} more: {reason}")
        summary = f"{self.count:,} of {rows:,} rows could not be used"
        if self.count and (strict or self.count == rows):
            raise click.ClickException(printable(f"{self._name}: {summary}"))
        if self.count:
            self.say(summary)

    def say(self, text: str) -> None:
        click.echo(printable(f"{self._name}: {text}"), err=True)
