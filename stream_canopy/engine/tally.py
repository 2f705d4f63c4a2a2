"""Sums a batch up by canopy, so that the keeper's work does not grow with the records."""

import numpy as np

from stream_canopy.engine.change import Arrivals, Tally
from stream_canopy.spaces.base import Floats, Ints
from stream_canopy.spaces.compiled import kernel


def tally(starts: Ints, born: Ints, times: Floats) -> tuple[Tally, Ints, Arrivals]:
    """Record i joined the canopies numbered `born[starts[i]:starts[i + 1]]`, nearest first.

    Also gives each of those as a position in the tally. The tally's ids are left for the caller to fill in.
    """
    most = min(len(born), int(born.max(initial=-1)) + 1)
    touched, counts, members = np.zeros((3, most), np.int64)
    first, last = np.empty((2, most))
    positions, arrivals = np.empty(len(born), np.int64), Arrivals(*np.empty((2, len(times)), np.int64))
    # A hash table, so that a small batch costs little in a large model.
    table = np.zeros(2 << most.bit_length(), np.int64)
    sums: list[np.ndarray] = [touched, counts, members, first, last]
    size = _sum_up(starts, born, times, table, *sums, positions, *arrivals)
    return Tally([], *(column[:size] for column in sums)), positions, arrivals


@kernel
def _sum_up(
    starts: Ints,
    born: Ints,
    times: Floats,
    table: Ints,
    touched: Ints,
    counts: Ints,
    members: Ints,
    first: Floats,
    last: Floats,
    positions: Ints,
    nearest: Ints,
    rank: Ints,
) -> int:
    """Returns how many canopies were touched."""
    mask, size = len(table) - 1, 0
    for row in range(len(times)):
        time = times[row]
        # Unsigned, which spares each index numba's check for a negative one.
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            canopy = born[entry]
            cell = np.uint64(canopy * 40503 & mask)
            while table[cell] and touched[np.uint64(table[cell] - 1)] != canopy:
                cell = np.uint64((np.int64(cell) + 1) & mask)
            if not table[cell]:
                touched[size], first[size], last[size] = canopy, time, time
                size += 1
                table[cell] = size
            at = positions[entry] = np.uint64(table[cell] - 1)
            members[at] += 1
            first[at], last[at] = min(first[at], time), max(last[at], time)
        at = nearest[row] = np.uint64(positions[np.uint64(starts[row])])
        counts[at] = rank[row] = counts[at] + 1
    return size
