"""`stream-canopy tune [FILE]`"""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click
from msgspec.structs import replace

from stream_canopy.cli.common import json_option, print_json, print_table, printable, progress, with_settings
from stream_canopy.cli.files import Faults, file_options
from stream_canopy.config import Settings
from stream_canopy.errors import InputError

if TYPE_CHECKING:
    from stream_canopy.engine.batch import Batch
    from stream_canopy.engine.shape import Shape
    from stream_canopy.engine.tuning import Trial
    from stream_canopy.formats.decoded import Decoded
    from stream_canopy.formats.files import FileOptions

_BAR_WIDTH = 40


@click.command("tune")
@click.argument("path", metavar="[FILE]", required=False)
@click.option("--labels", "column", metavar="COLUMN", help="The true clusters, to cross-validate against.")
@click.option("--rows", type=click.IntRange(2), default=20_000, show_default=True, help="The most to read.")
@json_option
@file_options
@with_settings
def tune_command(
    settings: Settings, path: str | None, options: "FileOptions", column: str | None, rows: int, as_json: bool
) -> None:
    """Try a range of thresholds on a file or the input topic.

    For each, shows the canopies, their overlap and the comparisons that they save. It changes nothing.
    """
    from stream_canopy.engine import tuning
    from stream_canopy.formats.files import read_file
    from stream_canopy.spaces import with_defaults

    if column:
        settings = replace(settings, input=replace(settings.input, ignore=[*settings.input.ignore, column]))
    settings = with_defaults(settings)
    parts = _first(read_file(path, settings, options), rows) if path else [_from_topic(settings, rows)]
    shape, batch, labels = _read(settings, parts, rows, column, Faults(path) if path else None)
    trials: list[Trial] = []
    with progress("Trying thresholds", total=len(tuning.FACTORS)) as advance:
        for trial in tuning.trials(shape, batch, labels):
            trials.append(trial)
            advance(len(trials))
    best = tuning.mark_best(trials)
    if as_json:
        print_json(trials)
        return
    click.echo(f"{len(batch):,} records, {settings.canopy.metric} distance\n")
    _print_trials(trials)
    click.echo("\nCanopies by t2, on a log scale:")
    _plot(trials)
    click.echo(f"\nSettings to paste:\n\ncanopy:\n  t1: {best.t1!r}\n  t2: {best.t2!r}")


def _first(chunks: Iterator["Decoded"], limit: int) -> list["Decoded"]:
    taken = []
    for chunk in chunks:
        taken.append(chunk)
        if (limit := limit - len(chunk.documents)) <= 0:
            break
    return taken


def _from_topic(settings: Settings, limit: int) -> "Decoded":
    from stream_canopy.broker import read_topic
    from stream_canopy.formats.messages import MessageReader

    if not (runs := list(read_topic(settings, limit))):
        raise InputError(f"topic {settings.kafka.topics.input} has no records; give a FILE to try instead")
    return MessageReader(settings).decode(runs)


def _read(
    settings: Settings, parts: list["Decoded"], limit: int, column: str | None, faults: Faults | None
) -> tuple["Shape", "Batch", list[str | None] | None]:
    """The shape that a new model would settle on, the first usable records, and their labels."""
    import numpy as np

    from stream_canopy.engine.batch import Batch
    from stream_canopy.engine.shape import settle
    from stream_canopy.formats.decoded import to_batch
    from stream_canopy.formats.files import Chunk
    from stream_canopy.spaces.cells import pick
    from stream_canopy.spaces.documents import Documents

    if not any(part.documents for part in parts):
        reasons = (reason for part in parts for reason in part.rejected.values())
        raise InputError(f"no record is usable: {next(reasons, 'all were filtered out or deleted')}")
    documents = Documents.join([part.documents for part in parts])
    documents = documents.take(range(min(limit, len(documents))))
    groups = [group for part in parts for group in part.document_groups() or ()]
    shape = settle(settings, documents, groups or None)
    for part in parts:
        rejected = to_batch(part, shape.space)[2]
        if faults and isinstance(part, Chunk):
            faults.add(part, rejected)
        elif rejected:
            first = printable(next(iter(rejected.values())))
            click.echo(f"{len(rejected):,} of the messages could not be used. The first: {first}", err=True)
    values, refused = shape.space.read(documents)
    good = [row for row in range(len(documents)) if row not in refused]
    batch = Batch(list(map(str, good)), values, np.zeros(len(good)), pick(groups, good) if groups else None)
    if column is None:
        return shape, batch, None
    labels = [None if label is None else str(label) for label in pick(documents.column(column), good)]
    if labels.count(None) == len(labels):
        raise InputError(f"--labels: no record has a field named {column}")
    return shape, batch, labels


def _print_trials(trials: list["Trial"]) -> None:
    columns = ["t2", "t1", "canopies", "overlap", "still founding", "comparisons saved"]
    rows = [
        [
            f"{t.t2:g}",
            f"{t.t1:g}",
            f"{t.canopies:,}",
            f"{t.overlap:.1f}",
            f"{t.founding:.1%}",
            f"{t.saved:.2%}",
        ]
        for t in trials
    ]
    if trials[0].f1 is not None:
        columns += ["inside one canopy", "F1"]
        for row, trial in zip(rows, trials, strict=True):
            row += [f"{trial.inside:,} of {trial.true_clusters:,}", f"{trial.f1:.3f}"]
    print_table([*columns, ""], ([*row, _remark(trial)] for row, trial in zip(rows, trials, strict=True)))


def _plot(trials: list["Trial"]) -> None:
    most = math.log1p(max(trial.canopies for trial in trials))
    for trial in trials:
        bar = "#" * round(_BAR_WIDTH * math.log1p(trial.canopies) / most)
        click.echo(f"{trial.t2:>10g} | {bar} {trial.canopies:,} {_remark(trial)}".rstrip())


def _remark(trial: "Trial") -> str:
    scored = trial.best and trial.f1 is not None
    return ", ".join(["current"] * trial.current + ["best"] * scored)
