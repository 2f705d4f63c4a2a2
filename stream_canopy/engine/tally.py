"""Sums a batch up by canopy, so that the keeper's work does not grow with the records."""

import numpy as np

from stream_canopy.engine.change import Arrivals, Tally
from stream_canopy.spaces.base import Floats, Ints
from stream_canopy.spaces.compiled import kernel


def tally(starts: Ints, born: Ints, times: Floats) -> tuple[Tally, Ints, Arrivals]:
    """Record i joined the canopies numbered `born[starts[i]:starts[i + 1]]`, nearest first.

    Also gives each of those as a position in the tally. The tally's ids are left for the caller to fill in.
    """
    touched, counts, members, first, last, positions, nearest, rank = _sum_up(starts, born, times)
    return Tally([], touched, counts, members, first, last), positions, Arrivals(nearest, rank)


@kernel
def _sum_up(starts: Ints, born: Ints, times: Floats) -> tuple[np.ndarray, ...]:
    # A hash table, so that a small batch costs little in a large model.
    most = min(len(born), born.max() + 1) if len(born) else 0
    mask = 1
    while mask < 2 * most:
        mask = 2 * mask + 1
    table = np.zeros(mask + 1, np.int64)
    touched, counts, members = np.empty(most, np.int64), np.zeros(most, np.int64), np.zeros(most, np.int64)
    first, last = np.empty(most), np.empty(most)
    positions = np.empty(len(born), np.int64)
    nearest, rank = np.empty(len(times), np.int64), np.empty(len(times), np.int64)
    size = 0
    for row in range(len(times)):
        time = times[row]
        for entry in range(starts[row], starts[row + 1]):
            cell = born[entry] * 40503 & mask
            while table[cell] and touched[table[cell] - 1] != born[entry]:
                cell = (cell + 1) & mask
            if not table[cell]:
                touched[size], first[size], last[size] = born[entry], time, time
                size += 1
                table[cell] = size
            at = positions[entry] = table[cell] - 1
            members[at] += 1
            first[at], last[at] = min(first[at], time), max(last[at], time)
        nearest[row] = at = positions[starts[row]]
        counts[at] += 1
        rank[row] = counts[at]
    return touched[:size], counts[:size], members[:size], first[:size], last[:size], positions, nearest, rank
