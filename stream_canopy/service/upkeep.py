"""Expiry and refinement, which fall to the owner of the input's first partition."""

import logging
import time
from collections.abc import Callable, Sequence

import numpy as np

from stream_canopy.config import Settings
from stream_canopy.engine import clock, expiry, limits
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.change import Plan
from stream_canopy.engine.model import Model
from stream_canopy.service.jobs import Refined
from stream_canopy.service.outputs import Outputs
from stream_canopy.service.partitions import Partitions
from stream_canopy.service.reconcile import Reconciler
from stream_canopy.service.refiner import Refiner
from stream_canopy.store import plans
from stream_canopy.store.commit import Commit
from stream_canopy.store.connection import Store
from stream_canopy.store.ledger import RedisLedger
from stream_canopy.store.mirror import Entry, Mirror

log = logging.getLogger(__name__)

_RETIRED_AT_ONCE, _FIELDS_AT_ONCE = 1000, 10_000


class Upkeep:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        mirror: Mirror,
        partitions: Partitions,
        outputs: Outputs,
        refiner: Refiner,
        reconciler: Reconciler,
        now: Callable[[], float],
    ) -> None:
        self._settings, self._store, self._mirror, self._partitions = settings, store, mirror, partitions
        self._outputs, self._refiner, self._reconciler, self._now = outputs, refiner, reconciler, now
        self._due = now() + settings.refine.every
        self._running: str | None = None
        self._next = self._first = "expired" if settings.canopy.expire_after else "refine"
        self._expired = limits.Stale([], 0.0)
        self._full_at: float | None = None  # the event time of the last expiry in a full model
        self.failure: str | None = None  # of the latest job

    def is_busy(self) -> bool:
        waiting = self._partitions.queued or self._expired.canopies
        return (bool(waiting) and self._tended() is not None) or self.is_reconciling()

    def is_reconciling(self) -> bool:
        return (model := self._tended()) is not None and self._reconciler.is_busy(model)

    def _tended(self) -> Model | None:
        """The model, if its upkeep falls to this worker."""
        return self._mirror.model if 0 in self._partitions.cursors else None

    def hurry(self) -> None:
        self._due = min(self._due, self._now())

    def step(self) -> None:
        """Makes at most one commit, so that batches go on in between."""
        if (model := self._tended()) is None:
            if self._partitions.cursors:  # none are owned in the middle of a rebalance
                self.close()
        elif self._reconciler.is_busy(model):
            self._reconciler.step(model)
        elif self._partitions.queued:
            self._commit_page(model)
        elif self._expired.canopies:
            self._expired = self._retire_some(model, self._expired)
        elif self._running:
            self._collect()
        elif self._now() >= self._due:
            self._refiner.start(self._next, self._partitions.progress())
            self._running = self._next
            if self._running == "refine":
                self._due = self._now() + self._settings.refine.every

    def admit(self, model: Model, batch: Batch, partitions: Sequence[int]) -> limits.Admission:
        """The rows that can be learnt now. They come from these partitions."""
        if (rows := self._expire_in_replay(model, batch, partitions)) < len(batch):
            return limits.Admission(rows, {}, [])
        return self._make_room(model, batch)

    def _expire_in_replay(self, model: Model, batch: Batch, partitions: Sequence[int]) -> int:
        """Old records come faster than the refiner expires. Gives how many can be learnt together."""
        age = self._settings.canopy.expire_after
        if not (age and len(batch)) or time.time() - batch.times[0] < self._settings.refine.every:
            return len(batch)
        clocks = clock.readings(self._partitions.cursors[partitions[0]].times, batch.times)
        clocks = np.minimum(clocks, self._partitions.progress(None if partitions[1:] else partitions[0]).time)
        if (rows := expiry.stretch(clocks, age)) == len(batch):
            ledger = RedisLedger(self._store, model.space)
            self._retire_all(model, expiry.overdue(model, ledger, batch, clocks - age))
        return rows

    def _make_room(self, model: Model, batch: Batch) -> limits.Admission:
        """By eviction, or by an expiry that a full model's waiting records would bring on."""
        while True:
            try:
                admission = limits.admit(model, batch)
            except limits.Full:
                age, now = self._settings.canopy.expire_after, clock.reading(batch.times[:5].tolist())
                if not age or len(batch) < 3 or now == self._full_at:
                    raise
                stale = limits.seen_before(
                    RedisLedger(self._store, model.space), list(model.group_of), now - age
                )
                self._retire_all(model, stale)
                self._full_at = now
                continue
            if not admission.crowded:
                return admission
            self._retire_all(
                model, limits.least_recent(RedisLedger(self._store, model.space), admission.crowded)
            )

    def _retire_all(self, model: Model, stale: limits.Stale) -> None:
        while stale.canopies:
            stale = self._retire_some(model, stale)

    def _retire_some(self, model: Model, stale: limits.Stale) -> limits.Stale:
        """Commits the removal of some of these, and gives the rest."""
        first = stale.canopies[:_RETIRED_AT_ONCE]
        stats = RedisLedger(self._store, model.space).stats(first)
        # Each takes its sample with it, or else its records.
        stored = np.cumsum(np.where(stats["held"] > 0, stats["held"], 3 * stats["count"]))
        taken = max(1, int(np.searchsorted(stored, _FIELDS_AT_ONCE)))
        due = np.flatnonzero(stats["last"][:taken] < stale.cutoff)
        if canopies := [first[at] for at in due if first[at] in model.group_of]:
            change, commit = model.retire(canopies), Commit()
            commit.change(model, change)
            commit.unless_joined_since(stale.cutoff)
            self._partitions.commit_aside(commit, self._outputs.of_change(change))
        return stale._replace(canopies=stale.canopies[taken:])

    def close(self) -> None:
        self._refiner.close()
        self._reconciler.close()
        self._running, self._next, self._expired = None, self._first, limits.Stale([], 0.0)
        self.failure = None

    def _commit_page(self, model: Model) -> None:
        self._partitions.queued = int((page := plans.page_at(self._store, 0)) is not None)
        if page:
            change, commit = model.apply(Plan(page.events, page.merged, moves=page.moves)), Commit()
            commit.change(model, change)
            commit.page(page)
            self._partitions.commit_aside(commit, self._outputs.of_change(change))
            self._mirror.doubt(Entry(groups=list(page.labellers)))
            self._mirror.sync()

    def _collect(self) -> None:
        if (outcome := self._refiner.outcome()) is None:
            return
        job, self._running, self.failure = self._running, None, outcome.failure
        self._next = "refine" if job == "expired" else self._first
        if outcome.failure:
            log.error("The refiner failed: %s", outcome.failure)
        elif isinstance(outcome.result, limits.Stale):
            self._expired = outcome.result
        elif isinstance(refined := outcome.result, Refined):
            self._partitions.queued = 1  # the next commit gives the true number
            log.info(
                "Refined in %.2f s: %d cluster events, %s expensive distances of %s unrestricted%s",
                refined.seconds,
                refined.events,
                f"{refined.distances:,}",
                f"{refined.unrestricted:,}",
                "".join(f". {note}" for note in refined.notes),
            )
