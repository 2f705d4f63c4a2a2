"""Notices when the thresholds have stopped fitting the stream, and suggests others."""

import logging

import numpy as np

from stream_canopy.canopy import thresholds
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.change import Change
from stream_canopy.engine.model import Model
from stream_canopy.spaces.base import Values
from stream_canopy.store.connection import Store

log = logging.getLogger(__name__)

_RECENT = 2000  # records to suggest from


class FitWatch:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._recent: list[Values] = []
        self._kept = self._records = self._founded = self._joins = 0
        self._problem: str | None = ""  # as last reported; "" before the first check

    def observe(self, batch: Batch, change: Change) -> None:
        if change.tally and len(batch.values):
            self._records += len(batch.values)
            self._founded += len(change.founded.canopies) if change.founded else 0
            self._joins += int(change.tally.members.sum())
            if self._kept < _RECENT:
                self._recent.append(batch.values[: _RECENT - self._kept].copy())
                self._kept += len(self._recent[-1])

    def check(self, model: Model) -> None:
        """Judges the records since the last verdict, once there are enough."""
        if self._records < thresholds.FEWEST_RECORDS:
            return
        keys = self._store.keys
        with self._store.redis() as client:
            records = int(client.hget(keys.meta, "records") or 0)
            largest = sum(int(count) for _, count in client.zrange(keys.counts, -1, -1, withscores=True))
            founding, overlap = self._founded / self._records, self._joins / self._records
            # Many small groups are young for a long time, and found canopies at any threshold.
            grown = records >= thresholds.FEWEST_RECORDS * len(model.groups)
            problem = thresholds.misfit(records, len(model), largest, founding, overlap) if grown else None
            if problem != self._problem:
                advice = problem and self._advise(model, problem)
                client.hset(keys.head, "misfit", advice or "")
                if advice:
                    log.warning("The thresholds do not fit: %s", advice)
        self._problem, self._recent = problem, []
        self._kept = self._records = self._founded = self._joins = 0

    def _advise(self, model: Model, problem: str) -> str | None:
        t1, t2 = thresholds.suggest(model.space, np.concatenate(self._recent))
        if np.allclose((t1, t2), (model.shape.t1, model.shape.t2), rtol=0.2, atol=0):
            return None  # the data are like that: new people, say, or one message over and over
        return f"{problem}. Try `stream-canopy rebuild --set canopy.t1={t1:.3g} --set canopy.t2={t2:.3g}`"
