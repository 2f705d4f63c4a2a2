"""`stream-canopy feed FILE`"""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

import click

from stream_canopy.cli.common import json_option, print_json, printable, progress, with_settings
from stream_canopy.cli.files import Faults, file_options, strict_option
from stream_canopy.config import Settings
from stream_canopy.errors import InputError
from stream_canopy.formats.wire import Outgoing

if TYPE_CHECKING:
    from stream_canopy.formats.files import FileOptions

_SENDS_A_SECOND = 100


@click.command("feed")
@click.argument("path", metavar="FILE")
@click.option("--rate", type=click.FloatRange(0.001, 1e9), help="Send at most this many records a second.")
@json_option
@strict_option
@file_options
@with_settings
def feed_command(
    settings: Settings, path: str, options: "FileOptions", rate: float | None, as_json: bool, strict: bool
) -> None:
    """Send a file to the input topic.

    Each row becomes one message in `input.format`, keyed by its id. FILE is CSV, TSV, JSON Lines, Parquet,
    .npy, .npz or plain lines, gzipped or not; - is standard input.
    """
    from stream_canopy.broker import open_sender
    from stream_canopy.formats.files import read_file
    from stream_canopy.service.feeding import RowEncoder
    from stream_canopy.spaces import with_defaults

    settings, faults, topic = with_defaults(settings), Faults(path), settings.kafka.topics.input
    chunks = read_file(path, settings, replace(options, live=True))
    first = next(chunks)  # a file that cannot be read fails before Kafka is asked for anything
    encoder, pace = RowEncoder(settings), _Pace(rate)
    rows = sent = 0
    with open_sender(settings) as sender, progress(f"Sending to {topic}", total=1) as advance:
        try:
            for chunk in chain([first], chunks):
                outgoing, rejected = encoder.encode(chunk)
                faults.add(chunk, encoder.doubts(chunk) | rejected)
                for part in pace.parts(outgoing):
                    sender.send(part)
                rows, sent = rows + len(chunk.piece.lines), sent + len(outgoing.keys)
                advance(chunk.done)
        except InputError as error:
            sender.flush()
            raise InputError(f"{error}. The {sent:,} records before that were sent") from None
    if as_json:
        print_json([{"topic": topic, "rows": rows, "sent": sent, "bad": faults.count}])
    else:
        click.echo(printable(f"Sent {sent:,} records to {topic}."))
    faults.finish(rows, strict=strict)


class _Pace:
    def __init__(self, rate: float | None) -> None:
        self._rate, self._due = rate, 0.0

    def parts(self, outgoing: Outgoing) -> Iterator[Outgoing]:
        """Yields each small part when it is due. Time lost to a stall is not made up in a burst."""
        if self._rate is None:
            yield outgoing
            return
        step = max(1, round(self._rate / _SENDS_A_SECOND))
        for start in range(0, len(outgoing.keys), step):
            now = time.monotonic()
            time.sleep(max(0, self._due - now))
            keys, values = outgoing.keys[start : start + step], outgoing.values[start : start + step]
            self._due = max(self._due, now) + len(keys) / self._rate
            yield Outgoing(outgoing.topic, keys, values)
