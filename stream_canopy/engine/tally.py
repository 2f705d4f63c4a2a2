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
    return size
