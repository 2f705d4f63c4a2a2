"""The commands that read a model from Redis."""

import functools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from stream_canopy.cli import wording
from stream_canopy.cli.common import json_option, print_json, print_table, printable, with_settings
from stream_canopy.cli.files import Faults, file_options, strict_option
from stream_canopy.config import Settings

if TYPE_CHECKING:
    from stream_canopy.client import Client
    from stream_canopy.formats.files import FileOptions

Row = dict[str, Any]

_ROWS_IN_A_TABLE = 30
_ORDERS = ("largest", "newest", "oldest")

_group_option = click.option("--group", help="Only this value of input.group_by.")
_order_option = click.option("--order", type=click.Choice(_ORDERS), default=_ORDERS[0], show_default=True)
_offset_option = click.option("--offset", type=click.IntRange(0), default=0, help="Skip this many rows.")
_limit_option = click.option(
    "--limit",
    type=click.IntRange(1),
    help=f"The most rows to print.  [default: {_ROWS_IN_A_TABLE}; all with --json]",
)


def _with_client(command: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a command `--json` and the settings options, and passes it a Client first."""

    @json_option
    @with_settings
    @functools.wraps(command)
    def connect_and_call(settings: Settings, **arguments: Any) -> Any:
        from stream_canopy.client import Client

        with Client.from_settings(settings) as client:
            return command(client, **arguments)

    return connect_and_call


@click.command("status")
@_with_client
def status_command(client: "Client", as_json: bool) -> None:
    """Show how the model and its workers stand."""
    status = client.status()
    if as_json:
        print_json([status])
    else:
        for label, text in wording.status_lines(status):
            click.echo(f"{click.style(f'{label:<11}', bold=True)} {printable(text)}")


@click.command("canopies")
@_group_option
@_order_option
@_limit_option
@_offset_option
@_with_client
def canopies_command(client: "Client", as_json: bool, limit: int | None, **choice: Any) -> None:
    """List the canopies.

    `count` is the records that a canopy was nearest to, and `members` all that joined it.
    """
    columns = ("canopy", "group", "count", "members", "first_seen", "last_seen", "center")
    if not _list(lambda most: client.iter_canopies(limit=most, **choice), columns, as_json, limit):
        _explain_none(client, "canopies")


@click.command("clusters")
@_group_option
@_order_option
@_limit_option
@_offset_option
@_with_client
def clusters_command(client: "Client", as_json: bool, limit: int | None, **choice: Any) -> None:
    """List the live clusters."""

    def rows(most: int | None) -> Iterator[Row]:
        events = client.iter_clusters(limit=most, **choice)
        return events if as_json else map(wording.cluster_row, events)

    if not _list(rows, ("cluster", "group", "size", "canopies", "version", "center"), as_json, limit):
        _explain_none(client, "clusters")


@click.command("members")
@click.argument("cluster")
@_limit_option
@_offset_option
@_with_client
def members_command(client: "Client", as_json: bool, cluster: str, limit: int | None, offset: int) -> None:
    """List a cluster's records.

    In upsert mode these are all of them. Append mode keeps only a sample.
    """
    _list(lambda most: client.members(cluster, most, offset), ("id", "value"), as_json, limit)
    if client.status()["mode"] == "append" and (event := client.cluster(cluster)):
        _say(f"These are from the sample that append mode keeps; the cluster's size is {event['size']:,}.")


@click.command("lookup")
@click.argument("name", metavar="ID")
@click.option("--record", "is_record", is_flag=True, help="ID is a record's, even if a cluster has it too.")
@_with_client
def lookup_command(client: "Client", as_json: bool, name: str, is_record: bool) -> None:
    """Show the cluster that an id stands for.

    ID is a cluster's, even one that was merged away, or in upsert mode a record's.
    """
    from stream_canopy.client import NotFound

    event = None if is_record else client.cluster(name)
    if event is None:
        try:
            cluster = client.cluster_of(name)
        except NotFound as error:
            raise NotFound(
                error if is_record else f"{name} is no live or merged cluster, and {error}"
            ) from None
        event = {"id": name, "cluster": None} | ((cluster and client.cluster(cluster)) or {})
    if as_json:
        print_json([event])
    else:
        for key, value in event.items():
            click.echo(f"{click.style(f'{key:<11}', bold=True)} {printable(wording.cell(key, value, 400))}")


@click.command("events")
@click.option("--follow", "-f", is_flag=True, help="Keep printing events as they come.")
@click.option("--after", metavar="ID", help="Start after this event, or `now`.  [default: all that are kept]")
@_with_client
def events_command(client: "Client", as_json: bool, follow: bool, after: str | None) -> None:
    """Print the recent events of canopies and clusters."""
    if follow:
        client.status()  # a wrong address is an error, while a later outage is waited out
    with suppress(KeyboardInterrupt):
        for event in client.events(after, follow):
            if as_json:
                print_json([event])
            else:
                click.echo(printable(wording.event_line(event)))


# Unknown options are let through, so that a vector may begin with a minus sign.
@click.command("match", context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, metavar="[RECORD]...")
@click.option("--file", "path", metavar="FILE", help="Match each row of a file, as `feed` reads it.")
@click.option("--group", help="The value of input.group_by, for records that do not hold it.")
@click.option("--soft", is_flag=True, help="Add `memberships`: the record's share in each cluster.")
@strict_option
@_with_client
@file_options
def match_command(
    client: "Client",
    as_json: bool,
    words: Sequence[str],
    path: str | None,
    options: "FileOptions",
    group: str | None,
    soft: bool,
    strict: bool,
) -> None:
    """Find the canopies and cluster of new records, without learning them.

    A RECORD is numbers such as 0.1,0.2, a text, or JSON. With none and no --file, rows are read from
    standard input.
    """
    from stream_canopy.client import typed

    if unknown := [word for word in words if re.fullmatch(r"--[a-z][a-z-]*(=.*)?", word)]:
        raise click.NoSuchOption(unknown[0].partition("=")[0])
    if bool(words) == bool(path) and (words or sys.stdin.isatty()):
        raise click.UsageError("Give records or --file, or pipe rows in.")
    if words and words != ("-",):
        records = typed.records_in(client, words)
        one = len(records) == 1
        answers = [client.match(records[0], group, soft)] if one else client.match_many(records, group, soft)
        return _print_matches(answers, as_json)
    faults, rows = Faults(path or "-"), 0
    for chunk, answers, rejected in typed.match_file(client, path or "-", options, group, soft):
        faults.add(chunk, rejected)
        rows += len(chunk.piece.lines)
        _print_matches(answers, as_json)
    return faults.finish(rows, strict=strict)


def _print_matches(answers: Iterable[Row], as_json: bool) -> None:
    if as_json:
        print_json(answers)
    else:
        for answer in answers:
            click.echo(printable(wording.match_line(answer)))


def _list(
    read: Callable[[int | None], Iterable[Row]], columns: Sequence[str], as_json: bool, limit: int | None
) -> bool:
    """Whether there was any row."""
    rows = iter(read(limit or (None if as_json else _ROWS_IN_A_TABLE + 1)))
    if (first := next(rows, None)) is None:
        return False
    if as_json:
        print_json(chain([first], rows))
        return True
    table, shown = [first, *rows], [column for column in columns if column in first]
    cells = ([wording.cell(key, row[key]) for key in shown] for row in table[: limit or _ROWS_IN_A_TABLE])
    print_table([column.replace("_", " ") for column in shown], cells)
    if not limit and len(table) > _ROWS_IN_A_TABLE:
        _say("There are more: use --limit, --offset or --json.")
    return True


def _explain_none(client: "Client", things: str) -> None:
    status = client.status()
    state = "" if status["state"] == "missing" else f"{status['state']}, "
    _say(f"No {things}." if status["kind"] else f"No {things}: {state}{status['detail']}.")


def _say(text: str) -> None:
    click.echo(printable(text), err=True)
