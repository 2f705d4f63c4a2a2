"""The work that is done beside the loop, on a copy of the model."""

import time
from typing import NamedTuple

import msgspec

from stream_canopy.config import Settings
from stream_canopy.engine import limits
from stream_canopy.engine.model import Model
from stream_canopy.refine.clusters import Report
from stream_canopy.service.partitions import Progress
from stream_canopy.service.pulse import Pulse
from stream_canopy.store import plans
from stream_canopy.store.connection import Store
from stream_canopy.store.ledger import RedisLedger
from stream_canopy.store.mirror import Mirror

_GROUPS_AT_ONCE = 500  # that one refinement of a sample runs the method on, besides those that need it


class Refined(NamedTuple):
    at: float
    seconds: float
    events: int
    distances: int
    unrestricted: int
    notes: list[str]


class Jobs:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings, self._store = settings, store
        self._mirror, self._pulse = Mirror(store, settings), Pulse(settings, store)
        self._planned: str | None = None

    def expired(self, progress: Progress) -> limits.Stale:
        cutoff, model = progress.time - (self._settings.canopy.expire_after or 0), self._model()
        return limits.seen_before(RedisLedger(self._store, model.space), list(model.group_of), cutoff)

    def refine(self, progress: Progress) -> Refined | None:
        """Queues a refinement in Redis, unless the clusters are up to date."""
        self._pulse.tick(started := time.time(), progress.time, progress.lag)
        if plans.is_refined(self._store, self._settings):
            return None
        staging = plans.Staging(self._store)
        # The copy takes its last plans to be in force, unless they were discarded or Redis lost them.
        if self._planned not in (None, staging.follows):
            self._mirror = Mirror(self._store, self._settings)
        self._planned, model = staging.stamp, self._model()
        assert self._mirror.tip
        staging.rest_on(self._mirror.tip)
        ledger, report, events = RedisLedger(self._store, model.space), Report(), 0
        self._pulse.count(model, ledger)
        for plan in model.refine(ledger, progress.time, _GROUPS_AT_ONCE):
            self._pulse.mark(plan.events, ledger)
            staging.add(plan)
            report.add(plan.report)
            events += len(plan.events)
        seconds = round(time.time() - started, 3)
        refined = Refined(started, seconds, events, report.distances, report.unrestricted, report.notes)
        staging.seal(model.shape, msgspec.json.encode(refined._asdict()))
        return refined

    def _model(self) -> Model:
        self._mirror.sync()
        if self._mirror.model is None:
            raise plans.Superseded
        return self._mirror.model
