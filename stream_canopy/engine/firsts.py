"""Picks the records that a canopy keeps beside its reservoir, where a rare form would seldom win a place."""

from collections.abc import Iterable

import numpy as np

from stream_canopy.engine import sampling
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.change import Change, Ledger
from stream_canopy.engine.model import Model
from stream_canopy.spaces.base import Seen

_SAME = 1e-9  # a distance that is only rounding


class Spotter:
    """Remembers the forms of the canopies that it has met. What it lacks, it reads from the ledger."""

    def __init__(self) -> None:
        self._seen: Seen = {}
        self._since = 0.0

    def spot(self, model: Model, ledger: Ledger, change: Change, batch: Batch, now: float) -> dict[int, str]:
        """The rows that are firsts, and the canopy of each."""
        if not (model.space.has_forms and change.tally and change.arrivals and change.assignments):
            return {}
        # A form must be kept anew before its first has faded.
        half_life = model.settings.refine.half_life
        lasts = (half_life or np.inf) / 2
        if len(self._seen) > 2 * len(model) or now - self._since > lasts:
            self._seen, self._since = {}, now
        # Most records are just like their canopy's founder, which is a first until it fades.
        rows = np.flatnonzero(~(change.assignments.distance < (0 if half_life else _SAME)))
        canopies, homes = change.tally.canopies, change.arrivals.canopy
        unmet = {canopies[at] for at in np.unique(homes[rows]).tolist()} - self._seen.keys()
        if stored := list(unmet.difference(change.founded.canopies if change.founded else ())):
            firsts = ledger.firsts(stored, sampling.budget(model.shape))
            fresh = now - firsts.times <= lasts
            model.space.firsts(firsts.values[fresh], stored, firsts.owners[fresh], self._seen)
        rows = rows[model.space.firsts(batch.values[rows], canopies, homes[rows], self._seen)]
        return {row: canopies[homes[row]] for row in rows.tolist()}

    def forget(self, canopies: Iterable[str]) -> None:
        """For firsts that may not have been stored."""
        for canopy in canopies:
            self._seen.pop(canopy, None)
