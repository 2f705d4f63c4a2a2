"""The canopy rule, for a batch of records in any space."""

from typing import NamedTuple

import numpy as np

from stream_canopy.spaces.base import CenterIndex, Floats, Ints, Neighbours, Space, Values


class Assigned(NamedTuple):
    joined: Neighbours  # nearest first, so a founder's own canopy leads
    founders: Ints  # the rows that founded canopies, in the order of their new slots
    distance: Floats  # to the nearest center that was there before; NaN if none is within t1


def assign(space: Space, index: CenterIndex, values: Values, t1: float, t2: float) -> Assigned:
    """Applies the rule as if one record at a time, and adds the founders to `index`."""
    slots, distances, founders, nearest = [np.empty(0, np.int64)], [np.empty(0)], [], []
    for row in range(len(values)):
        near = index.search(values[row : row + 1], t1)
        nearest.append(near.distances[0] if len(near.slots) else np.nan)
        founds = not nearest[-1] < t2
        slots.append(np.append(np.full(int(founds), len(index)), near.slots))
        distances.append(np.append(np.zeros(int(founds)), near.distances))
        if founds:
            founders.append(row)
            index.add(values[row : row + 1])
    joined = Neighbours(np.cumsum(list(map(len, slots))), np.concatenate(slots), np.concatenate(distances))
    return Assigned(joined, np.array(founders, np.int64), np.array(nearest))
