"""Expiry and refinement, which fall to the owner of the input's first partition."""

import logging
from collections.abc import Callable

from stream_canopy.config import Settings
from stream_canopy.engine import limits
from stream_canopy.engine.change import Plan
from stream_canopy.engine.model import Model
from stream_canopy.service.jobs import Refined
from stream_canopy.service.outputs import Outputs
from stream_canopy.service.partitions import Partitions
from stream_canopy.service.refiner import Refiner
from stream_canopy.store import plans
from stream_canopy.store.commit import Commit
from stream_canopy.store.connection import Store
from stream_canopy.store.ledger import RedisLedger
from stream_canopy.store.mirror import Entry, Mirror

log = logging.getLogger(__name__)

_RETIRED_AT_ONCE = 200  # each takes its whole sample with it


class Upkeep:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        mirror: Mirror,
        partitions: Partitions,
        outputs: Outputs,
        refiner: Refiner,
        clock: Callable[[], float],
    ) -> None:
        self._settings, self._store, self._mirror, self._partitions = settings, store, mirror, partitions
        self._outputs, self._refiner, self._clock = outputs, refiner, clock
        self._due = clock() + settings.refine.every
        self._running: str | None = None
        self._next = self._first = "expired" if settings.canopy.expire_after else "refine"
        self._expired = limits.Stale([], 0.0)
        self.failure: str | None = None  # of the latest job

    def is_busy(self) -> bool:
        return 0 in self._partitions.cursors and bool(self._partitions.queued or self._expired.canopies)

    def hurry(self) -> None:
        self._due = min(self._due, self._clock())

    def step(self) -> None:
        """Makes at most one commit, so that batches go on in between."""
        model = self._mirror.model
        if model is None or 0 not in self._partitions.cursors:
            if self._partitions.cursors:  # none are owned in the middle of a rebalance
                self.close()
        elif self._partitions.queued:
            self._commit_page(model)
        elif self._expired.canopies:
            self._expired = self.retire_some(model, self._expired)
        elif self._running:
            self._collect()
        elif self._clock() >= self._due:
            self._refiner.start(self._next, self._partitions.progress())
            self._running = self._next
            if self._running == "refine":
                self._due = self._clock() + self._settings.refine.every

    def retire_some(self, model: Model, stale: limits.Stale) -> limits.Stale:
        """Commits the removal of some of these, and gives the rest."""
        live = [canopy for canopy in stale.canopies[:_RETIRED_AT_ONCE] if canopy in model.group_of]
        if canopies := limits.seen_before(RedisLedger(self._store, model.space), live, stale.cutoff).canopies:
            change, commit = model.retire(canopies), Commit()
            commit.change(model, change)
            commit.unless_joined_since(stale.cutoff)
            self._partitions.commit_aside(commit, self._outputs.of_change(change))
        return stale._replace(canopies=stale.canopies[_RETIRED_AT_ONCE:])

    def close(self) -> None:
        self._refiner.close()
        self._running, self._next, self._expired = None, self._first, limits.Stale([], 0.0)

    def _commit_page(self, model: Model) -> None:
        self._partitions.queued = len(pages := plans.queued(self._store, 1))
        for page in pages:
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
