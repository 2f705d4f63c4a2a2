"""`stream-canopy cluster FILE`"""

import sys
from collections.abc import Mapping
from contextlib import ExitStack
from typing import IO, TYPE_CHECKING

import click
import msgspec

from stream_canopy.cli.common import progress, with_settings
from stream_canopy.cli.files import Faults, file_options, strict_option
from stream_canopy.config import Settings

if TYPE_CHECKING:
    from stream_canopy.formats.files import Chunk, FileOptions


@click.command("cluster")
@click.argument("path", metavar="FILE")
@click.option(
    "--clusters",
    "clusters_file",
    type=click.File("wb", lazy=True),
    help="Also write the clusters to this file.",
)
@click.option("--soft", is_flag=True, help="Add each row's `memberships`: its share in each cluster.")
@click.option("--json", is_flag=True, hidden=True, expose_value=False)  # the output is always JSON
@strict_option
@file_options
@with_settings
def cluster_command(
    settings: Settings,
    path: str,
    options: "FileOptions",
    clusters_file: IO[bytes] | None,
    soft: bool,
    strict: bool,
) -> None:
    """Cluster a file with no servers.

    Prints one JSON line for each row, in row order, with its final cluster. FILE is CSV, TSV, JSON Lines,
    Parquet, .npy, .npz or plain lines, gzipped or not; - is standard input.
    """
    from stream_canopy.formats.files import read_file
    from stream_canopy.service.offline import FileClustering
    from stream_canopy.spaces import with_defaults

    settings, faults = with_defaults(settings), Faults(path)
    with ExitStack() as cleanup:
        clustering = FileClustering(settings, cleanup)
        with progress("Finding canopies", total=1) as advance:

            def report(chunk: "Chunk", rejected: Mapping[int, str]) -> None:
                faults.add(chunk, rejected)
                advance(chunk.done)

            clustering.learn(read_file(path, settings, options), report)
        with progress("Refining"):
            (clustering.local.refine if clusters_file else clustering.local.conclude)()
        for note in clustering.local.report.notes:
            faults.say(note)
        if clusters_file:
            clusters_file.write(msgspec.json.Encoder().encode_lines(clustering.local.clusters().values()))
        for lines in clustering.lines(soft=soft):
            sys.stdout.buffer.write(lines)
        sys.stdout.buffer.flush()
    faults.finish(clustering.rows, strict=strict)
