"""Nested boxes around the centers' sketches, sixteen to a node, for data with few effective dimensions.

The tree has no pointers: centers lie in one sequence, each 16 make a leaf, each 16 leaves a node, and so on.
A box holds whatever is under it, so any order gives right answers and a new center is simply appended. Order
only decides speed: stretches of the sequence, *runs*, are sorted as a k-d tree would, and merged in time.
"""

from typing import Any

import numpy as np

from stream_canopy.spaces.base import Floats, Ints
from stream_canopy.spaces.compiled import kernel
from stream_canopy.spaces.dense.arrays import aligned_empty, round_up, with_room
from stream_canopy.spaces.dense.lens import Lens, Sketches
from stream_canopy.spaces.dense.sieve import Candidates
from stream_canopy.spaces.lanes import (
    LANES,
    at_most,
    bits_set,
    clamp,
    least,
    load,
    lowest_bit,
    magnitude,
    multiply_add,
    spread,
    store,
)

_LEVELS = 7  # of nodes, enough for 2**32 centers
_UNSORTED = 64  # centers that may wait at the end
_LONGEST_RUN = 1 << 20  # bounds the pause for a sort
_MERGE_RATIO = 4


def tree_work(lists: float, width: int) -> float:
    """For reading that many lists of sixteen sketches. A node has two: its boxes' low and high corners."""
    return lists * (20 + 2 * width)


class Tree:
    def __init__(self, lens: Lens) -> None:
        self.lens, self.size = lens, 0
        self._slots = np.empty(0, np.int64)  # by position in the sequence
        self._leaves = np.empty((0, lens.width, LANES), np.float32)
        self._nodes = np.empty((0, lens.width, 2, LANES), np.float32)
        self._firsts = np.zeros(_LEVELS + 1, np.int64)  # where each level starts in `_nodes`, lowest first
        self._runs = [0]  # where each starts; the last is the unsorted end
        self._searched = 0  # rows, since the runs were last made one

    def follow(self, centers: Floats, rows: int) -> None:
        self._searched += rows
        start, size = self.size, len(centers)
        # Sorting a center costs about as much as searching for a record, so searches soon pay for one run.
        # A few unsorted ones at the end widen fewer boxes than a whole run does.
        tidy = self._searched > (2 if len(self._runs) > 2 else 8) * size and self._runs != [0, size]
        resort = tidy or size - self._runs[-1] >= _UNSORTED
        if resort:
            start = self._runs.pop()
            while self._runs and size - self._runs[-1] <= _LONGEST_RUN:
                if not tidy and start - self._runs[-1] > _MERGE_RATIO * (size - start):
                    break
                start = self._runs.pop()
            self._runs += [start, size] if start < size else [size]
            if tidy or not start:
                self._searched = 0
        if start == size:
            return
        self._make_room(size)
        self._slots[self.size : size] = np.arange(self.size, size)
        sketches = np.zeros((size - start, round_up(self.lens.width, LANES)), np.float32)
        _lift(self._leaves, start, sketches[: self.size - start])
        sketches[self.size - start :] = self.lens.sketch(centers[self.size :])[0]
        order = np.arange(size - start)
        if resort:
            _sort_by_place(sketches, self.lens.width, start, order, np.empty(len(order), np.float32))
            self._slots[start:size] = self._slots[start + order]
        _place(sketches, order, start, self._leaves, self._nodes, self._firsts)
        self.size = size

    def candidates(self, sketches: Sketches, reach: Floats) -> Candidates:
        starts = np.zeros(len(reach) + 1, np.int64)
        slots = np.empty(self.size + 64 * len(reach), np.int64)
        frontier = np.empty((3, self.size // LANES + 5), np.int64)
        tree = self._leaves, self._nodes, self._firsts, self._slots[: self.size]
        rows, lists = _descend(sketches, reach, self.lens.sums_gaps, *tree, frontier, starts, slots)
        return Candidates(starts[: rows + 1], slots[: starts[rows]], tree_work(lists, self.lens.width))

    def _make_room(self, size: int) -> None:
        if size <= len(self._slots):
            return
        # Unused lanes are read too, and stray bits there could be denormal numbers, which are slow.
        used = len(self._leaves)
        self._leaves = with_room(self._leaves, round_up(size, LANES) // LANES)
        self._leaves[used:] = 0
        self._slots = np.resize(self._slots, len(self._leaves) * LANES)
        counts = -(-len(self._leaves) // LANES ** np.arange(1, _LEVELS + 1))
        old_levels = np.split(self._nodes, self._firsts[1:-1])
        self._firsts = np.append(0, np.cumsum(counts))
        self._nodes = aligned_empty((int(counts.sum()), *self._nodes.shape[1:]), np.float32)
        self._nodes[:] = 0
        for first, level in zip(self._firsts, old_levels, strict=False):
            self._nodes[first : first + len(level)] = level


@kernel
def _lift(leaves: Sketches, start: int, sketches: Sketches) -> None:
    """Reads sketches from position `start` on."""
    for row in range(len(sketches)):
        for at in range(leaves.shape[1]):
            sketches[row, at] = leaves[np.uint64((start + row) // LANES), at, (start + row) & (LANES - 1)]


@kernel
def _sort_by_place(sketches: Sketches, width: int, start: int, order: Ints, keys: Sketches) -> None:
    """Halves `order` again and again along its widest axis, cutting where the tree's nodes will begin."""
    stride, scatter = sketches.shape[1], np.empty(LANES, np.float32)
    pending = np.empty(128, np.int64)
    pending[0], pending[1], waiting = 0, len(order), 2
    while waiting:
        waiting -= 2
        low, high = pending[waiting], pending[waiting + 1]
        cut = start + high - 1
        while cut & (cut - 1) > start + low:
            cut &= cut - 1
        if high - low < 2 or cut % LANES:
            continue
        cut -= start

        widest, axis, step = -1.0, 0, max(1, (high - low) // 64)
        share = spread(np.float32(1 / len(range(low, high, step))))
        for first in range(0, width, LANES):
            means = squares = spread(np.float32(0))
            anchor = load(sketches, order[low] * stride + first)
            for member in range(low, high, step):
                gaps = load(sketches, order[member] * stride + first) - anchor
                means, squares = multiply_add(gaps, share, means), multiply_add(gaps, gaps, squares)
            store(scatter, 0, squares * share - means * means)
            for lane in range(min(LANES, width - first)):
                if scatter[lane] > widest:
                    widest, axis = scatter[lane], first + lane
        for place in range(np.uint64(low), np.uint64(high)):
            keys[place] = sketches[np.uint64(order[place]), np.uint64(axis)]
        _select(keys, order, low, high, cut)
        pending[waiting + 1], pending[waiting + 2], pending[waiting + 3] = cut, cut, high
        waiting += 4


@kernel(forceinline=True)
def _select(keys: Sketches, order: Ints, low: int, high: int, cut: int) -> None:
    """Quickselect: moves the smaller keys before `cut`, and `order` with them."""
    while low < cut < high:
        # The median of three scattered keys, since sorted and periodic streams are common.
        span = high - low
        a, b, c = keys[low + span * 3 // 16], keys[low + span * 17 // 32], keys[low + span * 13 // 16]
        pivot, split = max(min(a, b), min(max(a, b), c)), low
        # If nothing is under the pivot, its equals are split off. Swapping always spares a branch.
        for ties in (False, True):
            for at in range(np.uint64(low), np.uint64(high)):
                key, member, to = keys[at], order[at], np.uint64(split)
                keys[at], order[at] = keys[to], order[to]
                keys[to], order[to] = key, member
                split += (key < pivot) | (ties & (key == pivot))
            if split > low:
                break
        if low < split <= cut:
            low = split
        elif ties:
            return
        else:
            high = split


@kernel
def _place(
    sketches: Sketches, order: Ints, start: int, leaves: Sketches, nodes: Sketches, firsts: Ints
) -> None:
    """Writes sketches from position `start` to the end, and fits the boxes above them."""
    width, end = leaves.shape[1], start + len(order)
    zero = spread(np.float32(0))
    for position in range(start, end):
        for at in range(width):
            leaves[position // LANES, at, position % LANES] = sketches[order[position - start], at]
    for level in range(_LEVELS):
        for child in range(start // LANES, (end - 1) // LANES + 1):
            filled, below = min(LANES, end - child * LANES), firsts[level - 1] + child
            for at in range(width):
                if level:
                    corner = (below * width + at) * 2 * LANES
                    lows, highs = load(nodes, corner), load(nodes, corner + LANES)
                else:
                    lows = highs = load(leaves, (child * width + at) * LANES)
                nodes[firsts[level] + child // LANES, at, 0, child % LANES] = least(lows, filled)
                nodes[firsts[level] + child // LANES, at, 1, child % LANES] = -least(zero - highs, filled)
        start, end = start // LANES, (end - 1) // LANES + 1


@kernel(forceinline=True)
def leaf_sums(leaves: Sketches, leaf: int, sketches: Sketches, row: int, sums_gaps: bool) -> Any:
    """In each lane, the sum of a center's gaps from the row, or of their squares."""
    width = leaves.shape[1]
    evens = odds = spread(np.float32(0))
    # Two sums, so that neither waits for the other.
    for at in range(width):
        gaps = load(leaves, (leaf * width + at) * LANES) - spread(sketches[row, at])
        evens, odds = odds, (evens + magnitude(gaps) if sums_gaps else multiply_add(gaps, gaps, evens))
    return evens + odds


@kernel
def _descend(
    sketches: Sketches,
    reach: Floats,
    sums_gaps: bool,
    leaves: Sketches,
    nodes: Sketches,
    firsts: Ints,
    slot_at: Ints,
    frontier: Ints,
    starts: Ints,
    slots: Ints,
) -> tuple[int, int]:
    """Lists candidates until `slots` might overflow. Returns the rows done and the lists read."""
    width, last, zero = leaves.shape[1], len(slot_at) - 1, spread(np.float32(0))
    top = 0
    while last >> (4 * top + 4):
        top += 1
    end = lists = 0
    for row in range(len(sketches)):
        if end + len(slot_at) > len(slots):
            return row, lists
        limit = spread(np.float32(reach[row] if sums_gaps else reach[row] ** 2))
        frontier[0, 0], count = 0, 1
        # A level at a time, and all its sums before any branch on them, so that memory reads overlap.
        for level in range(top, -1, -1):
            for entry in range(count):
                sums, which = zero, frontier[0, entry]
                if level:
                    place = (firsts[level - 1] + which) * width * 2 * LANES
                    for at in range(width):
                        own, corner = spread(sketches[row, at]), place + at * 2 * LANES
                        gaps = own - clamp(own, load(nodes, corner), load(nodes, corner + LANES))
                        sums = sums + magnitude(gaps) if sums_gaps else multiply_add(gaps, gaps, sums)
                else:
                    sums = leaf_sums(leaves, which, sketches, row, sums_gaps)
                filled = min(LANES, (last >> 4 * level) + 1 - which * LANES)
                frontier[1, entry], frontier[2, entry] = which, at_most(sums, limit) & ((1 << filled) - 1)
            lists += 2 * count if level else count
            entries, count = count, 0
            for entry in range(entries):
                first, bits = frontier[1, entry] * LANES, frontier[2, entry]
                if level:
                    # Writing four whether or not they are there spares the branch that is hardest to guess.
                    place, count = count, count + bits_set(bits)
                    while True:
                        for _ in range(4):
                            frontier[0, place] = first + lowest_bit(bits | 1 << LANES)
                            place, bits = place + 1, bits & (bits - 1)
                        if not bits:
                            break
                while bits:
                    slots[end] = slot_at[first + lowest_bit(bits)]
                    end, bits = end + 1, bits & (bits - 1)
        starts[row + 1] = end
    return len(sketches), lists
