"""`export`, `import`, `rebuild` and `reset`: the commands that handle a model as a whole."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import click

from stream_canopy.cli.common import json_option, print_json, progress, with_settings
from stream_canopy.config import Settings


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True), default="-")
@with_settings
def export_command(settings: Settings, file: str) -> None:
    """Save the model to FILE, as it is at one moment. Workers wait while it is read."""
    from stream_canopy.store import archive
    from stream_canopy.store.connection import Store

    if file == "-" and sys.stdout.isatty():
        raise click.UsageError("name a FILE, or redirect the output")
    with tempfile.TemporaryFile() as spool:
        with progress("Exporting", 1) as advance:
            archive.dump(Store(settings), spool, advance)
        spool.seek(0)
        try:
            with _replacing(file) as target, archive.compress(target) as packed:
                shutil.copyfileobj(spool, packed)
        except OSError as error:
            raise click.ClickException(f"cannot write {file}: {error.strerror}") from None


@contextmanager
def _replacing(file: str) -> Iterator[IO[bytes]]:
    """An earlier export stays until the new one is whole. Only its owner may read it: it holds records."""
    if file == "-" or (Path(file).exists() and not Path(file).is_file()):
        with click.open_file(file, "wb") as stream:
            yield stream
        return
    target = Path(file).resolve()
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        (draft := Path(folder, target.name)).touch(0o600)
        with draft.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--replace", is_flag=True, help="Replace the model of this name, if there is one.")
@with_settings
def import_command(settings: Settings, file: IO[bytes], replace: bool) -> None:
    """Load an exported model under the configured name."""
    from stream_canopy.store import archive
    from stream_canopy.store.connection import Store

    with progress("Importing"):
        archive.load(Store(settings), file, replace)
    click.echo(f"Imported model {settings.name}.", err=True)


@click.command()
@json_option
@with_settings
def rebuild_command(settings: Settings, as_json: bool) -> None:
    """Give the model the configured t1 and t2, from the records it keeps. Cluster ids carry over."""
    from stream_canopy.service.rebuild import rebuild

    with progress("Rebuilding", 1) as advance:
        old, new = rebuild(settings, advance)
    if as_json:
        print_json(
            [{"t1": new.shape.t1, "t2": new.shape.t2, "canopies": len(new), "canopies_before": len(old)}]
        )
        return
    for word, model in (("Before", old), ("Now", new)):
        click.echo(f"{word}: t1 {model.shape.t1:.6g}, t2 {model.shape.t2:.6g}, {len(model):,} canopies.")
    click.echo("A worker whose thresholds are these or auto goes on from here, and publishes the clusters.")


@click.command()
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
@with_settings
def reset_command(settings: Settings, yes: bool) -> None:
    """Delete the model from Redis. Other keys, the topics and the group's offsets stay."""
    from stream_canopy.store import archive, workers
    from stream_canopy.store.connection import Store

    store = Store(settings)
    if running := len(workers.alive(store)):
        click.echo(f"Workers that are running ({running}) will build the model again at once.", err=True)
    if not archive.exists(store):
        click.echo(f"Redis at {store.address} has no model {store.name}.", err=True)
    elif not yes:
        click.confirm(f"Delete model {store.name} from Redis at {store.address}?", abort=True, err=True)
    archive.delete(store)
