"""Compares every record with every center in 16-bit integers, for data that boxes cannot separate.

Sketches are pulled into a ball, which stretches no distance, and rounded to a grid, which moves each by at
most half the diagonal of a cell. The rest is integer arithmetic that cannot overflow, so it is exact.
"""

import math

import numpy as np
from numpy.typing import NDArray

from stream_canopy.spaces.base import Floats, Ints
from stream_canopy.spaces.compiled import kernel
from stream_canopy.spaces.dense.arrays import median, round_up, spaced, with_room
from stream_canopy.spaces.dense.lens import Lens, Sketches
from stream_canopy.spaces.dense.sieve import Candidates
from stream_canopy.spaces.lanes import (
    LANES,
    at_most,
    bits_set,
    load,
    load_wide,
    lowest_bit,
    multiply_add,
    pair_products,
    rounded,
    spread,
    store_narrow,
    total,
)

Words = NDArray[np.int32]

_BALL = 32_000.0
_NEVER = np.iinfo(np.int32).min
_CACHE_BYTES = 1 << 17  # of centers, kept close while all the records go by
_MOST_PAIRS = 1 << 24  # in one call
_ADDED_AT_ONCE = 4096


def scan_work(centers: int, width: int) -> float:
    return 40 + width + centers * (0.25 + width / 26)


class Scan:
    def __init__(self, lens: Lens, centers: Floats) -> None:
        self.lens, self.size = lens, 0
        sample = lens.sketch(spaced(centers, 9))[0][:, : lens.width]
        self._middle = median(sample).astype(np.float64)
        # The ball holds several times the usual center, and several radii, which are about the lens's unit.
        extent = math.sqrt(median(np.square(sample - self._middle).sum(axis=1)))
        self._scale = _BALL / max(8 * extent, 8.0)
        self._pairs = round_up(lens.width, 2) // 2
        # A block has a center in each lane, and two of its coordinates in each word.
        self._blocks = np.empty((0, self._pairs, LANES), np.int32)
        self._bias = np.empty(0, np.int32)  # minus half of each center's squared length

    def follow(self, centers: Floats, rows: int) -> None:
        if self.size == len(centers):
            return
        self._blocks = with_room(self._blocks, round_up(len(centers), LANES) // LANES)
        self._bias = with_room(self._bias, len(self._blocks) * LANES)
        for start in range(self.size, len(centers), _ADDED_AT_ONCE):
            words, halves = self._on_grid(*self.lens.sketch(centers[start : start + _ADDED_AT_ONCE]), 0.0)
            end = min(start + _ADDED_AT_ONCE, len(centers))
            _shelve(words, halves, start, end, self._blocks, self._bias)
        self.size = len(centers)
        if used := self.size % LANES:
            self._blocks[self.size // LANES, :, used:] = 0
            self._bias[self.size : self.size - used + LANES] = _NEVER

    def candidates(self, sketches: Sketches, reach: Floats) -> Candidates:
        rows = min(len(reach), max(16, _MOST_PAIRS // self.size))
        words, needed = self._on_grid(sketches[:rows], reach[:rows], 1.0)
        blocks = round_up(self.size, LANES) // LANES
        hits = np.zeros((len(words), round_up(blocks, 4)), np.uint16)
        _compare(words, needed, self._blocks[:blocks], self._bias, hits)
        marks = hits[:rows].view(np.int64)
        starts, firsts = np.zeros(rows + 1, np.int64), np.empty(marks.size, np.int32)
        filled = marks.ravel()  # written behind the reading
        _gather(marks, filled, firsts, starts)
        slots = np.empty(starts[-1], np.int64)
        _list(filled, firsts, slots)
        return Candidates(starts, slots, rows * scan_work(self.size, self.lens.width))

    def _on_grid(self, sketches: Sketches, reach: Floats, share: float) -> tuple[Words, Words]:
        """Grid points, in whole fours, and for each (length² - share * reach²) / 2."""
        grid = np.zeros((round_up(len(sketches), 4), 2 * self._pairs), np.int16)
        halves = np.zeros(len(grid), np.int32)
        _round(sketches, reach, share, self._middle, self._scale, grid, halves)
        return grid.view(np.int32), halves


@kernel(fastmath={"reassoc", "contract", "nsz"})
def _round(
    sketches: Sketches,
    reach: Floats,
    share: float,
    middle: Floats,
    scale: float,
    grid: NDArray[np.int16],
    halves: Words,
) -> None:
    width = len(middle)
    whole = width - width % 8
    for row in range(len(sketches)):
        first, sums = row * sketches.shape[1], spread(0.0)
        for at in range(0, whole, 8):
            gaps = load_wide(sketches, first + at) - load(middle, at)
            sums = multiply_add(gaps, gaps, sums)
        squares = total(sums)
        for at in range(whole, width):
            squares += (sketches[row, at] - middle[at]) ** 2
        # A branch, so that the usual row does not wait for a root and a division.
        factor, sums = scale, spread(0.0)
        if squares * scale**2 > _BALL**2:
            factor = _BALL / math.sqrt(squares)
        for at in range(0, whole, 8):
            points = rounded((load_wide(sketches, first + at) - load(middle, at)) * spread(factor))
            store_narrow(grid, row * grid.shape[1] + at, points)
            sums = multiply_add(points, points, sums)
        squares = total(sums)
        for at in range(whole, width):
            point = np.rint((sketches[row, at] - middle[at]) * factor)
            grid[row, at] = np.int32(point)
            squares += point * point
        # Both ends were rounded. No two grid points are 65,000 apart.
        steps = min(reach[row] * scale + math.sqrt(width) + 0.01, 65_000.0)
        halves[row] = np.floor((squares - share * steps * steps) / 2)


@kernel
def _shelve(words: Words, halves: Words, start: int, end: int, blocks: Words, bias: Words) -> None:
    for slot in range(start, end):
        bias[slot] = -halves[slot - start]
        for pair in range(words.shape[1]):
            blocks[slot // LANES, pair, slot % LANES] = words[slot - start, pair]


@kernel
def _compare(words: Words, needed: Words, blocks: Words, bias: Words, hits: NDArray[np.uint16]) -> None:
    """Sets a bit where |r - c|² <= reach², written as r·c - |c|²/2 >= (|r|² - reach²)/2."""
    pairs = words.shape[1]
    strip = max(1, _CACHE_BYTES // (4 * LANES * pairs))
    for first in range(0, len(blocks), strip):
        for quad in range(len(words) // 4):
            row = np.uint32(4 * quad)
            for block in range(first, min(first + strip, len(blocks))):
                a = b = c = d = load(bias, block * LANES)
                for pair in range(pairs):
                    centers = load(blocks, (block * pairs + pair) * LANES)
                    a = pair_products(spread(words[row, pair]), centers, a)
                    b = pair_products(spread(words[row + 1, pair]), centers, b)
                    c = pair_products(spread(words[row + 2, pair]), centers, c)
                    d = pair_products(spread(words[row + 3, pair]), centers, d)
                column = np.uint32(block)
                hits[row, column] = at_most(spread(needed[row]), a)
                hits[row + 1, column] = at_most(spread(needed[row + 1]), b)
                hits[row + 2, column] = at_most(spread(needed[row + 2]), c)
                hits[row + 3, column] = at_most(spread(needed[row + 3]), d)


@kernel
def _gather(marks: Ints, filled: Ints, firsts: Words, starts: Ints) -> None:
    """Counts each row's bits, and lists the words that have any with their first slots."""
    found = end = 0
    for row in range(len(marks)):
        for word in range(marks.shape[1]):
            bits = marks[row, word]
            filled[np.uint64(end)], firsts[np.uint64(end)] = bits, 64 * word
            found, end = found + bits_set(bits), end + (bits != 0)
        starts[row + 1] = found


@kernel
def _list(filled: Ints, firsts: Words, slots: Ints) -> None:
    """One loop for all words, since where each one ends cannot be guessed."""
    word, left = np.uint64(0), -1
    for at in range(len(slots)):
        bits = filled[word] & left
        slots[at] = firsts[word] + lowest_bit(bits)
        left = bits & (bits - 1)
        word, left = word + np.uint64(left == 0), left - (left == 0)
