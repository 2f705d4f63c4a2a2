"""Shorthands for the format tests."""

import msgspec

from stream_canopy import config
from stream_canopy.formats.messages import MessageReader
from stream_canopy.formats.wire import Run
from stream_canopy.spaces import with_defaults

STAMP = 1_700_000_000


def settings_of(**given):
    return with_defaults(config.build({"input": given}))


def run_of(values, keys=None, partition=0, first=0, headers=None):
    """Values and keys that are neither bytes nor None are sent as JSON."""

    def wire(items):
        return [
            item if item is None or isinstance(item, bytes) else msgspec.json.encode(item) for item in items
        ]

    count = len(values)
    offsets = list(range(first, first + count))
    return Run(
        partition, offsets, wire(keys or [None] * count), wire(values), [STAMP * 1000] * count, headers
    )


def decode(values, keys=None, headers=None, **given):
    return MessageReader(settings_of(**given)).decode([run_of(values, keys, headers=headers)])


def vectors(documents, path="vector"):
    """Each document's numbers, or the reason why it has none."""
    flat, lengths, problems = documents.numbers(path)
    ends = lengths.cumsum()
    return [
        problems.get(row) or flat[ends[row] - lengths[row] : ends[row]].tolist() for row in range(len(ends))
    ]
