"""Results as Kafka messages, none of which is over `limit` bytes with its key and headers."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np

from stream_canopy.engine.batch import Assignments
from stream_canopy.formats.limits import ID_LENGTH, OUTPUT_BYTES
from stream_canopy.formats.wire import Headers, Run
from stream_canopy.refine.clusters import ClusterEvent

Encode = Callable[[Any], bytes]

ENCODERS: dict[str, Encode] = {
    "json": msgspec.json.Encoder().encode,
    "msgpack": msgspec.msgpack.Encoder().encode,
}
_REASON_BYTES = 1000
_ESSENTIAL = ("id", "cluster", "event", "group", "merged_into", "split_from")


def assignment_columns(assignments: Assignments) -> dict[str, Sequence[Any]]:
    """The keys of an assignment message, each with its column."""
    canopies, starts = assignments.canopies, assignments.starts
    joined: Sequence[Sequence[str]]
    if (np.diff(starts) == 1).all():
        joined = list(zip(canopies))
    else:
        bounds = starts.tolist()
        joined = [canopies[start:end] for start, end in pairwise(bounds)]
    distances = assignments.distance.tolist()
    for position in np.flatnonzero(np.isnan(assignments.distance)).tolist():
        distances[position] = None
    columns = {
        "id": assignments.ids,
        "canopies": joined,
        "spawned": assignments.spawned.tolist(),
        "distance": distances,
        "cluster": assignments.clusters,
        "group": assignments.groups,
        "event": assignments.events,
        "version": assignments.versions,
    }
    return {key: column for key, column in columns.items() if column is not None}


def as_messages(columns: Mapping[str, Sequence[Any]]) -> "map[Any]":
    """Objects that encode as maps with these keys, at a third of the cost of dictionaries."""
    return map(_message_type(tuple(columns)), *columns.values())


def encode_assignments(
    assignments: Assignments, format: str, limit: int = OUTPUT_BYTES
) -> tuple[list[bytes], list[bytes], int]:
    """Keys, values, and a size that no message is over."""
    encode, columns = ENCODERS[format], assignment_columns(assignments)
    keys = list(map(str.encode, assignments.ids))
    values = list(map(encode, as_messages(columns)))
    if (longest := max(map(len, values), default=0) + 4 * ID_LENGTH) > limit:
        for row, key in enumerate(keys):
            if len(key) + len(values[row]) > limit:
                message = {name: column[row] for name, column in columns.items()}
                values[row] = _fitted(message, encode, limit - len(key))
    return keys, values, longest


def encode_events(
    events: Sequence[ClusterEvent], format: str, limit: int = OUTPUT_BYTES
) -> tuple[list[bytes], list[bytes]]:
    keys = [event["cluster"].encode() for event in events]
    encode = ENCODERS[format]
    return keys, [_fitted(event, encode, limit - len(key)) for key, event in zip(keys, events, strict=True)]


def encode_rejections(
    runs: Sequence[Run], rejected: Mapping[int, str], topic: str, limit: int = OUTPUT_BYTES
) -> tuple[list[bytes | None], list[bytes | None], list[Headers]]:
    """`rejected` is by position, counting through the runs; `topic` is the one they came from."""
    keys: list[bytes | None] = []
    values: list[bytes | None] = []
    headers: list[Headers] = []
    remaining, first = iter(runs), 0
    run = Run(0, [], [], [], [])
    for position, reason in sorted(rejected.items()):
        while position >= first + len(run.offsets):
            first += len(run.offsets)
            run = next(remaining)
        row = position - first
        key, value = run.keys[row], run.values[row]
        notes = {
            "reason": reason.encode(errors="replace")[:_REASON_BYTES].decode(errors="ignore"),
            "topic": topic,
            "partition": run.partition,
            "offset": run.offsets[row],
        }
        size = len(key or b"") + len(value or b"")
        if size + _header_bytes(notes) > limit:
            notes["truncated"] = size
            room = max(0, limit - _header_bytes(notes))
            key = key and key[: max(room // 2, room - len(value or b""))]
            value = value and value[: room - len(key or b"")]
        keys.append(key)
        values.append(value)
        headers.append([(name, str(note).encode()) for name, note in notes.items()])
    return keys, values, headers


def _header_bytes(notes: Mapping[str, object]) -> int:
    return sum(len(name) + len(str(note).encode()) for name, note in notes.items())


@cache
def _message_type(keys: tuple[str, ...]) -> type:
    return msgspec.defstruct("Message", keys, gc=False)


def _fitted(message: dict[str, Any], encode: Encode, limit: int) -> bytes:
    """Cuts the bulky values down until the message fits. `truncated` lists the keys that lost something."""
    encoded = encode(message)
    if len(encoded) <= limit:
        return encoded
    cut: list[str] = []
    message = {**message, "truncated": cut}
    sizes = {
        key: len(encode(value)) for key, value in message.items() if key not in (*_ESSENTIAL, "truncated")
    }
    while len(encoded := encode(message)) > limit and sizes:
        key = max(sizes, key=sizes.__getitem__)
        value = message[key]
        # Half a vector would pass for a center, so that goes whole.
        halves = isinstance(value, list | tuple | str) and key != "center"
        message[key] = value[: len(value) // 2] if halves else None
        if message[key]:
            sizes[key] = len(encode(message[key]))
        else:
            del sizes[key]
        if key not in cut:
            cut.append(key)
    return encoded
