"""Work on lists of neighbours that every index and the rule share."""

from collections.abc import Sequence

import numpy as np

from stream_canopy.spaces.base import Floats, Ints, Neighbours
from stream_canopy.spaces.compiled import kernel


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
    ends = np.empty(longest + 1, np.int64)
    spare_slots, spare_distances = np.empty(longest, np.int64), np.empty(longest)
    for row in range(len(starts) - 1):
        first, count = starts[row], starts[row + 1] - starts[row]
        gap = 1
        if count > 12:
            # Dealing a long row into as many buckets as it has entries leaves little to sort.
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
            while 9 * gap < fullest - 16:
                gap = 3 * gap + 1
        # Shell's sort, which for a gap of 1 is insertion.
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
