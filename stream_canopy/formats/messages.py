"""Kafka messages to records."""

import time
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from stream_canopy.config import Settings
from stream_canopy.formats.decoded import Decoded
from stream_canopy.formats.keys import key_id, read_key
from stream_canopy.formats.parsing import parse_each
from stream_canopy.formats.records import Arrivals, RecordReader
from stream_canopy.formats.wire import Run
from stream_canopy.spaces.documents import Documents


class MessageReader:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings.input
        self._records = RecordReader(settings.input)

    def decode(self, runs: Sequence[Run]) -> Decoded:
        values = list(chain.from_iterable(run.values for run in runs))
        keys = list(chain.from_iterable(run.keys for run in runs))
        places = [f"{run.partition}:{offset}" for run in runs for offset in run.offsets]
        stamps = np.array(list(chain.from_iterable(run.timestamps for run in runs)), np.float64) / 1000
        stamps[stamps < 0] = time.time()
        rows, rejected = parse_each([b"{}" if v is None else v for v in values], self._settings.format)
        rejected = {at: reason for at, reason in rejected.items() if values[at] is not None}
        deleted = np.array([value is None for value in values], np.bool_)
        kept = np.array([at for at in range(len(rows)) if at not in rejected], np.int64)

        def complete(ids: list[Any]) -> list[Any]:
            return [
                i if i is not None else key_id(read_key(keys[at]), self._settings.id) or places[at]
                for i, at in zip(ids, kept.tolist(), strict=True)
            ]

        documents = Documents([{} if deleted[at] else rows[at] for at in kept.tolist()])
        return self._records.read(Arrivals(kept, documents, stamps[kept], complete, deleted[kept], rejected))
