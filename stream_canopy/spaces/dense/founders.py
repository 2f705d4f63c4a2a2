"""Finds, in one pass over a chunk, the rows' neighbours among the canopies that the chunk itself founds.

Only founders are compared with, so a burst of one new thing costs no more than any other rows. The rule still
has the last word on what comes of these neighbours.
"""

import numpy as np

from stream_canopy.spaces.base import Floats, Ints, Neighbours
from stream_canopy.spaces.compiled import kernel
from stream_canopy.spaces.dense.exact import distance
from stream_canopy.spaces.dense.lens import Lens, Sketches
from stream_canopy.spaces.dense.tree import leaf_sums, tree_work
from stream_canopy.spaces.lanes import LANES, at_most, lowest_bit, spread
from stream_canopy.spaces.neighbours import sort_rows


def meet(
    lens: Lens, points: Floats, sketches: Sketches, reach: Floats, hopefuls: Ints, t1: float, t2: float
) -> tuple[Neighbours, float]:
    """For each row after the first hopeful, the earlier founders within t1, as positions in `hopefuls`.

    Also the work that took.
    """
    leaves = np.zeros((len(hopefuls) // LANES + 1, lens.width, LANES), np.float32)
    founding, starts = np.empty(len(hopefuls), np.int64), np.zeros(len(points) - hopefuls[0], np.int64)
    chunk, room = (points, sketches, reach, hopefuls), 8 * len(points)
    while True:
        slots, distances = np.empty(room, np.int64), np.empty(room)
        read = _meet(lens.metric, lens.sums_gaps, *chunk, t1, t2, leaves, founding, starts, slots, distances)
        if read >= 0:
            sort_rows(starts, slots, distances, len(hopefuls))
            found = Neighbours(starts, slots[: starts[-1]], distances[: starts[-1]])
            return found, tree_work(read, lens.width)
        room *= 8


@kernel
def _meet(
    metric: int,
    sums_gaps: bool,
    points: Floats,
    sketches: Sketches,
    reach: Floats,
    hopefuls: Ints,
    t1: float,
    t2: float,
    leaves: Sketches,
    founding: Ints,
    starts: Ints,
    slots: Ints,
    distances: Floats,
) -> int:
    """Returns the leaves read, or -1 if `slots` is too short."""
    hopeful = founded = read = end = starts[0]
    for row in range(hopefuls[0], len(points)):
        if end + founded > len(slots):
            return -1
        limit, covered = spread(np.float32(reach[row] if sums_gaps else reach[row] ** 2)), False
        for leaf in range((founded + LANES - 1) // LANES):
            bits = at_most(leaf_sums(leaves, leaf, sketches, row, sums_gaps), limit)
            read += 1
            bits &= (1 << min(LANES, founded - leaf * LANES)) - 1
            while bits:
                founder = founding[leaf * LANES + lowest_bit(bits)]
                apart = distance(metric, points, row, points, hopefuls[founder])
                slots[end], distances[end] = founder, apart
                end += apart < t1
                covered |= apart < t2
                bits &= bits - 1
        starts[row - hopefuls[0]] = end
        if hopeful < len(hopefuls) and hopefuls[hopeful] == row:
            if not covered:
                for at in range(leaves.shape[1]):
                    leaves[founded // LANES, at, founded % LANES] = sketches[row, at]
                founding[founded] = hopeful
                founded += 1
            hopeful += 1
    return read
