"""The canopies that a sample lies in, found within a budget."""

import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.refine.centered.geometry import moments
from stream_canopy.refine.restriction import Lists
from stream_canopy.spaces.base import Floats, Ints, Neighbours, Values

# In multiplications. An index prunes well in few dimensions, so only wide vectors can pass it.
_BUDGET = 3e11
_WIDE = 64
_DISTRICTS = 256
_PROBED = 6
_AT_ONCE = 1024
_SEATING_STEPS, _SEATED_FROM = 3, 16_000


def memberships(centers: Centers, values: Values) -> tuple[Neighbours, list[str]]:
    """As `centers.search`, and notes for the report.

    Past the budget the centers are shared out among districts, and a record searches only the nearest few.
    One that finds nothing there is searched in full, so none loses its last canopy.
    """
    width = centers.space.state["dimensions"]
    if width <= _WIDE or len(values) * len(centers) * width <= _BUDGET:
        return centers.search(values), []
    slots = centers.live_slots()
    read = centers.index.values
    seats = _seats(centers, read(slots[:_SEATED_FROM]))
    seated = [
        _nearest(centers, read(some), seats, 1) for some in np.array_split(slots, len(slots) // _AT_ONCE + 1)
    ]
    districts = Lists.of(np.concatenate(seated).ravel(), slots, len(seats))
    probed = _nearest(centers, values, seats, min(_PROBED, len(seats)))
    askers = Lists.of(probed.ravel(), np.repeat(np.arange(len(values)), probed.shape[1]), len(seats))
    found = []
    for own, rows in zip(
        *(np.split(items, starts[1:-1]) for starts, items in (districts, askers)), strict=True
    ):
        index = centers.space.index()
        index.add(read(own))
        near = index.search(values[rows], centers.t1)
        found.append((np.repeat(rows, np.diff(near.starts)), own[near.slots], near.distances))
    missed = np.setdiff1d(np.arange(len(values)), np.concatenate([rows for rows, _, _ in found]))
    near = centers.search(values[missed])
    found.append((np.repeat(missed, np.diff(near.starts)), near.slots, near.distances))
    rows, slots, distances = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((slots, distances, rows))
    joined = Neighbours(
        np.searchsorted(rows[order], np.arange(len(values) + 1)), slots[order], distances[order]
    )
    return joined, ["the model is so large that each sampled record was matched to nearby canopies only"]


def _seats(centers: Centers, oldest: Values) -> Floats:
    """The middles of the districts. Taken from the oldest centers, they last from one refinement to the next.

    A mean is free of one record's noise, so neighbours agree far better on which is nearest.
    """
    rows = centers.space.coordinates(oldest)
    seats = rows[:_DISTRICTS]
    for _ in range(_SEATING_STEPS):
        weights, means = moments(rows, np.ones(len(rows)), _nearest(centers, oldest, seats, 1).ravel())
        seats = means[weights > 0]
    return seats


def _nearest(centers: Centers, values: Values, seats: Floats, count: int) -> Ints:
    """For each value, the positions of the nearest seats, in no order."""
    middle = seats.mean(axis=0)
    targets = seats - middle
    offsets, nearest = np.square(targets).sum(axis=1) / 2 + targets @ middle, []
    for part in np.array_split(values, len(values) // _AT_ONCE + 1):
        scores = offsets - centers.space.coordinates(part) @ targets.T
        best = scores.argmin(axis=1)[:, None] if count == 1 else np.argpartition(scores, count - 1, axis=1)
        nearest.append(best[:, :count].copy())
    return np.concatenate(nearest)
