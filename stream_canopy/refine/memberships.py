"""The canopies that a sample lies in, found within a budget."""

import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.refine.restriction import Lists
from stream_canopy.spaces.base import Ints, Neighbours, Values

# In multiplications. An index prunes well in few dimensions, so only wide vectors can pass it.
_BUDGET = 1e12
_WIDE = 64
_DISTRICTS = 256
_PROBED = 16


def memberships(centers: Centers, values: Values) -> tuple[Neighbours, list[str]]:
    """As `centers.search`, and notes for the report.

    Past the budget the centers are shared out among districts, and a record searches only the nearest few.
    One that finds nothing there is searched in full, so none loses its last canopy.
    """
    width = centers.space.state["dimensions"]
    if width <= _WIDE or len(values) * len(centers) * width <= _BUDGET:
        return centers.search(values), []
    slots = centers.live_slots()
    # The oldest centers lie where records are common, and stay the same from one refinement to the next.
    seats, points = centers.index.values(slots[:_DISTRICTS]), centers.index.values(slots)
    districts = Lists.of(_nearest(centers, points, seats, 1).ravel(), np.arange(len(slots)), len(seats))
    probed = _nearest(centers, values, seats, min(_PROBED, len(seats)))
    askers = Lists.of(probed.ravel(), np.repeat(np.arange(len(values)), probed.shape[1]), len(seats))
    found = []
    for own, rows in zip(
        *(np.split(items, starts[1:-1]) for starts, items in (districts, askers)), strict=True
    ):
        index = centers.space.index()
        index.add(points[own])
        near = index.search(values[rows], centers.t1)
        found.append((np.repeat(rows, np.diff(near.starts)), slots[own[near.slots]], near.distances))
    missed = np.setdiff1d(np.arange(len(values)), np.concatenate([rows for rows, _, _ in found]))
    near = centers.search(values[missed])
    found.append((np.repeat(missed, np.diff(near.starts)), near.slots, near.distances))
    rows, slots, distances = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((slots, distances, rows))
    joined = Neighbours(
        np.searchsorted(rows[order], np.arange(len(values) + 1)), slots[order], distances[order]
    )
    return joined, ["the model is so large that each sampled record was matched to nearby canopies only"]


def _nearest(centers: Centers, values: Values, seats: Values, count: int) -> Ints:
    """For each value, the positions of the nearest seats, in no order."""
    targets = centers.space.coordinates(seats)
    middle = targets.mean(axis=0)
    targets = targets - middle
    offsets, nearest = np.square(targets).sum(axis=1) / 2 + targets @ middle, []
    for part in np.array_split(values, len(values) // 4096 + 1):
        scores = offsets - centers.space.coordinates(part) @ targets.T
        nearest.append(np.argpartition(scores, count - 1, axis=1)[:, :count].copy())
    return np.concatenate(nearest)
