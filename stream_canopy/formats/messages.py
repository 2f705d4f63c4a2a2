"""Kafka messages to records."""

import time
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_canopy.config import InputSettings, Settings
from stream_canopy.errors import SettingsError
from stream_canopy.formats.decoded import Decoded
from stream_canopy.formats.keys import key_id, plain_keys, read_key
from stream_canopy.formats.parsing import Parsed
from stream_canopy.formats.payloads import read_payloads
from stream_canopy.formats.records import Arrivals, RecordReader
from stream_canopy.formats.wire import Run
from stream_canopy.spaces.base import Ints
from stream_canopy.spaces.cells import pick
from stream_canopy.spaces.documents import follow

if TYPE_CHECKING:
    from stream_canopy.formats.registry import Registry

_VALUE_SCHEMA, _KEY_SCHEMA = "__value_schema_id", "__key_schema_id"
_DEFAULT_ID = InputSettings().id


class MessageReader:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._records = RecordReader(settings.input)
        self._registry = open_registry(settings.input)

    def decode(self, runs: Sequence[Run]) -> Decoded:
        """Positions count through the runs. Raises Unavailable while the Schema Registry is."""
        values = _joined(run.values for run in runs)
        parse_at = partial(self._parse_framed, self._registry, runs, values) if self._registry else None
        arrivals = read_payloads(values, self._settings, self._settings.input.format, parse_at)
        stamps = (
            np.fromiter(chain.from_iterable(run.timestamps for run in runs), np.int64, len(values)) / 1000
        )
        stamps[stamps < 0] = time.time()
        return self._records.read(arrivals, self._ids(runs, arrivals), stamps[arrivals.rows])

    def _parse_framed(
        self, registry: "Registry", runs: Sequence[Run], values: list[Any], positions: Ints
    ) -> Parsed:
        frames = pick(_header(runs, _VALUE_SCHEMA), positions)
        return registry.parse(pick(values, positions), frames, self._settings.input.format)

    def _ids(self, runs: Sequence[Run], arrivals: Arrivals) -> list[Any]:
        """The id field, else the key, else the position."""
        named = arrivals.documents.column(self._settings.input.id)
        changes = self._settings.input.envelope is not None
        if not changes and None not in named:
            return named
        keys = pick(_joined(run.keys for run in runs), arrivals.rows)
        frames = pick(_header(runs, _KEY_SCHEMA), arrivals.rows) if self._registry else [None] * len(keys)
        if changes:
            ids = list(map(self._change_id, named, map(self._read_key, keys, frames)))
        elif not any(keys):
            ids = named
        elif not self._registry and (texts := plain_keys(keys)):
            ids = [text if name is None else name for name, text in zip(named, texts, strict=True)]
        else:
            path = self._settings.input.id
            ids = [
                key_id(self._read_key(key, frame), path) if name is None else name
                for name, key, frame in zip(named, keys, frames, strict=True)
            ]
        if None not in ids:
            return ids
        places = pick([f"{run.partition}:{offset}" for run in runs for offset in run.offsets], arrivals.rows)
        for position in np.flatnonzero(arrivals.deletions()).tolist():
            places[position] = ValueError(f"a deletion needs {self._settings.input.id} (input.id) in its key")
        return [place if name is None else name for name, place in zip(ids, places, strict=True)]

    def _change_id(self, named: Any, key: Any) -> Any:
        """A deletion may carry only the primary key, so that is the id unless `input.id` picks a column."""
        path = self._settings.input.id
        if not isinstance(key, dict):
            return key_id(key, path) if named is None else named
        if path == _DEFAULT_ID:
            return key_id(key, None)
        return key_id(key, path) if follow(key, path) is not None else named

    def _read_key(self, key: bytes | None, frame: bytes | None) -> Any:
        if not (key and self._registry):
            return read_key(key)
        try:
            held = self._registry.read_key(key, frame)
        except ValueError as error:
            return ValueError(f"the key cannot be read: {error}")
        return read_key(held) if isinstance(held, bytes) else held


def open_registry(settings: InputSettings) -> "Registry | None":
    if settings.schema_registry is None:
        if settings.format == "avro":
            raise SettingsError("input.format is avro, which needs input.schema_registry.url")
        return None
    from stream_canopy.formats.registry import Registry  # its client takes half a second to load

    return Registry(settings.schema_registry)


def _joined(columns: Iterable[Iterable[Any]]) -> list[Any]:
    joined: list[Any] = []
    for column in columns:
        joined += column
    return joined


def _header(runs: Sequence[Run], name: str) -> list[bytes | None]:
    headers = _joined(run.headers or repeat(None, len(run.offsets)) for run in runs)
    return [dict(pairs).get(name) if pairs else None for pairs in headers]
