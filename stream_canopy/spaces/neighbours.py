"""Work on lists of neighbours that every index and the rule share."""

from collections.abc import Sequence

import numpy as np

from stream_canopy.spaces.base import Floats, Ints, Neighbours
from stream_canopy.spaces.compiled import kernel
from stream_canopy.spaces.lanes import at_most, bits_set, load, spread, store

_RANKED = 48  # the longest row that is sorted by counting; each entry takes a bit of a word


def stack(parts: Sequence[Neighbours]) -> Neighbours:
    """The rows of the parts, one part after another."""
    if len(parts) == 1:
        return parts[0]
    starts, total = [parts[0].starts[:1]], 0
    for part in parts:
        starts.append(part.starts[1:] + total)
        total += len(part.slots)
    _, slots, distances = zip(*parts, strict=True)
    return Neighbours(np.concatenate(starts), np.concatenate(slots), np.concatenate(distances))


@kernel
def sort_rows(starts: Ints, slots: Ints, distances: Floats, longest: int) -> None:
    """Orders each row by distance and then slot. No row has more than `longest` entries."""
    spare_slots, spare_distances = np.empty(longest + 8, np.int64), np.empty(longest + 8)
    ends = np.empty(longest + 1, np.int64)
    for row in range(len(starts) - 1):
        first, count = starts[row], starts[row + 1] - starts[row]
        if count < 2:
            continue
        # Ranking reads eight at a time, and so past the row's end.
        if count <= _RANKED and first + count + 8 <= len(slots):
            _rank(slots, distances, first, count, spare_slots, spare_distances)
        else:
            _deal(slots, distances, first, count, spare_slots, spare_distances, ends)


@kernel(forceinline=True)
def _rank(
    slots: Ints, distances: Floats, first: int, count: int, spare_slots: Ints, spare_distances: Floats
) -> None:
    """Counts the entries that belong before each one. That takes more steps, but no branch to guess wrong."""
    for at in range(0, count, 8):
        store(spare_slots, at, load(slots, first + at))
        store(spare_distances, at, load(distances, first + at))
    for entry in range(count):
        slot, apart, before = spare_slots[entry], spare_distances[entry], 0
        for at in range(0, count, 8):
            others = load(spare_distances, at)
            nearer, older = ~at_most(spread(apart), others), ~at_most(spread(slot), load(spare_slots, at))
            before |= (at_most(others, spread(apart)) & (nearer | older)) << at
        to = np.uint64(first + bits_set(before & ((1 << count) - 1)))
        slots[to], distances[to] = slot, apart


@kernel(forceinline=True)
def _deal(
    slots: Ints,
    distances: Floats,
    first: int,
    count: int,
    spare_slots: Ints,
    spare_distances: Floats,
    ends: Ints,
) -> None:
    """Dealing a long row into as many buckets as it has entries leaves little to sort."""
    low = high = distances[first]
    for at in range(count):
        spare_slots[at], spare_distances[at] = slots[first + at], distances[first + at]
        low, high, ends[at + 1] = min(low, spare_distances[at]), max(high, spare_distances[at]), 0
    scale, fullest, ends[0] = (count - 1) / max(high - low, 1e-290), 0, first
    for at in range(count):
        ends[int((spare_distances[at] - low) * scale) + 1] += 1
    for at in range(count):
        fullest = max(fullest, ends[at + 1])
        ends[at + 1] += ends[at]
    for at in range(count):
        bucket = int((spare_distances[at] - low) * scale)
        slots[ends[bucket]], distances[ends[bucket]] = spare_slots[at], spare_distances[at]
        ends[bucket] += 1
    # Shell's sort, which for a gap of 1 is insertion.
    gap = 1
    while 9 * gap < fullest - 16:
        gap = 3 * gap + 1
    while gap:
        for at in range(first + gap, first + count):
            slot, apart, to = slots[at], distances[at], at
            while to >= first + gap and (
                distances[to - gap] > apart or (distances[to - gap] == apart and slots[to - gap] > slot)
            ):
                slots[to], distances[to] = slots[to - gap], distances[to - gap]
                to -= gap
            slots[to], distances[to] = slot, apart
        gap //= 3
