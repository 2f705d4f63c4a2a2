"""The canopy rule, for a batch of records in any space.

A batch goes in chunks. Each is searched against the centers there are. The rows that none covers are
*hopefuls*: they go into a scratch index, the chunk is searched against that too, and one pass in row order
then settles which of them found canopies. An index that has a `survey` method does the middle step itself.
"""

from typing import NamedTuple

import numpy as np

from stream_canopy.spaces.base import CenterIndex, Floats, Ints, Neighbours, Space, Values
from stream_canopy.spaces.compiled import kernel
from stream_canopy.spaces.neighbours import stack

# A chunk grows from this many rows while its hopefuls stay under half as many, since each row meets them all.
_SHORTEST = 1024
_CHUNK_NUMBERS = 1 << 17  # long vectors come in shorter chunks
# Hopefuls are thinned out first if, judging by a few of them, they would make more pairs than this.
_MOST_PAIRS, _FEW = 40_000, 32


class Assigned(NamedTuple):
    joined: Neighbours  # nearest first, so a founder's own canopy leads
    founders: Ints  # the rows that founded canopies, in the order of their new slots
    distance: Floats  # to the nearest center that was there before; NaN if none is within t1


def assign(space: Space, index: CenterIndex, values: Values, t1: float, t2: float) -> Assigned:
    """Applies the rule as if one record at a time, and adds the founders to `index`."""
    parts: list[Assigned] = []
    shortest = max(_SHORTEST // 4, min(_SHORTEST, _CHUNK_NUMBERS // max(1, values[:1].size)))
    start, size = 0, 4 * shortest if len(index) else shortest
    while start < len(values) or not parts:
        part = _assign_chunk(space, index, values[start : start + size], t1, t2)
        parts.append(part._replace(founders=part.founders + start))
        start += size
        size = max(shortest, min(16 * shortest, 2 * size, size * shortest // (2 * len(part.founders) + 1)))
    if len(parts) == 1:
        return parts[0]
    joined, founders, distance = zip(*parts, strict=True)
    return Assigned(stack(joined), np.concatenate(founders), np.concatenate(distance))


def _assign_chunk(space: Space, index: CenterIndex, values: Values, t1: float, t2: float) -> Assigned:
    old, meet = index.survey(values, t1) if hasattr(index, "survey") else (index.search(values, t1), None)
    nearest = np.empty(len(values))
    _fill_nearest(old.starts, old.distances, nearest)
    hopefuls = (~(nearest < t2)).nonzero()[0]
    if not len(hopefuls):
        return Assigned(old, hopefuls, nearest)

    # Each row after the first hopeful, against the hopefuls.
    if hopefuls[0] == len(values) - 1:
        new = Neighbours(np.zeros(1, np.int64), old.slots[:0], old.distances[:0])
    elif meet:
        new = meet(hopefuls, t2)
    else:
        if _crowded(space, values, hopefuls, t1):
            hopefuls = hopefuls[_founders(space, values[hopefuls], t2)]
        scratch = space.index()
        scratch.add(values[hopefuls])
        new = scratch.search(values[hopefuls[0] + 1 :], t1)

    room = len(old.slots) + len(new.slots) + len(hopefuls)
    starts, slots, distances = np.zeros(len(values) + 1, np.int64), np.empty(room, np.int64), np.empty(room)
    founded = np.full(len(hopefuls), -1)
    _settle(*old, *new, hopefuls, len(index), float(t2), founded, nearest, starts, slots, distances)
    founders = hopefuls[founded >= 0]
    index.add(values[founders])
    return Assigned(Neighbours(starts, slots[: starts[-1]], distances[: starts[-1]]), founders, nearest)


def _crowded(space: Space, values: Values, hopefuls: Ints, t1: float) -> bool:
    """Whether the pairs among the hopefuls would grow with the square, as in a burst of one new thing."""
    if len(hopefuls) <= 2 * _FEW:
        return False
    few = values[hopefuls[np.arange(_FEW) * len(hopefuls) // _FEW]]
    share = (np.count_nonzero(space.cheap(few, few) < t1) - _FEW) / (_FEW * (_FEW - 1))
    return bool(share * len(hopefuls) ** 2 > _MOST_PAIRS)


def _founders(space: Space, values: Values, t2: float) -> Ints:
    """Which of these uncovered rows found canopies, in blocks too short for their pairs to matter."""
    index, founders = space.index(), []
    start, size = 0, _FEW
    while start < len(values):
        block = _assign_chunk(space, index, values[start : start + size], t2, t2)
        founders.append(block.founders + start)
        start += size
        size *= 4
    return np.concatenate(founders)


@kernel
def _fill_nearest(starts: Ints, distances: Floats, nearest: Floats) -> None:
    for row in range(len(nearest)):
        nearest[row] = distances[starts[row]] if starts[row] < starts[row + 1] else np.nan


@kernel
def _settle(
    old_starts: Ints,
    old_slots: Ints,
    old_distances: Floats,
    new_starts: Ints,
    new_hopefuls: Ints,
    new_distances: Floats,
    hopefuls: Ints,
    next_slot: int,
    t2: float,
    founded: Ints,
    nearest: Floats,
    starts: Ints,
    slots: Ints,
    distances: Floats,
) -> None:
    """The rule itself. Writes each founder's slot in `founded`, and merges each row's two lists."""
    hopeful, end = 0, 0
    for row in range(len(nearest)):
        old, new, new_end = old_starts[row], 0, 0
        if row > hopefuls[0]:
            new, new_end = new_starts[row - hopefuls[0] - 1], new_starts[row - hopefuls[0]]
        while new < new_end and founded[new_hopefuls[new]] < 0:
            new += 1
        if new < new_end and not nearest[row] <= new_distances[new]:
            nearest[row] = new_distances[new]

        founds = not nearest[row] < t2
        if founds:
            slots[end], distances[end] = next_slot, 0.0
            end += 1
        while old < old_starts[row + 1] or new < new_end:
            if new == new_end or (old < old_starts[row + 1] and old_distances[old] <= new_distances[new]):
                slots[end], distances[end] = old_slots[old], old_distances[old]
                old, end = old + 1, end + 1
            else:
                if founded[new_hopefuls[new]] >= 0:
                    slots[end], distances[end] = founded[new_hopefuls[new]], new_distances[new]
                    end += 1
                new += 1
        starts[row + 1] = end

        if hopeful < len(hopefuls) and hopefuls[hopeful] == row:
            if founds:
                founded[hopeful] = next_slot
                next_slot += 1
            hopeful += 1
