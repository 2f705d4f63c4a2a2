"""Expires a canopy before a record joins it too late, so that a replay does not depend on its speed."""

import numpy as np

from stream_canopy.engine.batch import Batch
from stream_canopy.engine.change import Ledger
from stream_canopy.engine.limits import Stale, searched
from stream_canopy.engine.model import Model
from stream_canopy.spaces.base import Floats


def stretch(clocks: Floats, age: float) -> int:
    """How many leading rows to learn together, so that a canopy they join cannot expire among them."""
    return int(np.searchsorted(clocks, clocks[0] + age, side="right"))


def overdue(model: Model, ledger: Ledger, batch: Batch, cutoffs: Floats) -> Stale:
    """The canopies that were last joined before the cutoff of the first row that lies in them."""
    present, near = searched(model, batch)
    born, firsts = np.unique(near.slots, return_index=True)
    canopies = list(map(model.names.__getitem__, born.tolist()))
    due = cutoffs[present[np.searchsorted(near.starts, firsts, side="right") - 1]]
    late = np.flatnonzero(ledger.stats(canopies)["last"] < due)
    return Stale([canopies[at] for at in late], float(cutoffs[-1]))
