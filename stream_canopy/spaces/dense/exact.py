"""The float64 distances, which alone decide an answer.

Sums run in one fixed order with no fused operations, so that every machine gets the same bits. Up to 128
dimensions that order is NumPy's.
"""

import math

import numpy as np

from stream_canopy.spaces.base import Flags, Floats, Ints, Neighbours
from stream_canopy.spaces.compiled import kernel
from stream_canopy.spaces.lanes import load, load_wide, magnitude, spread, total
from stream_canopy.spaces.neighbours import sort_rows
from stream_canopy.spaces.prefetch import prefetch

EUCLIDEAN, COSINE, MANHATTAN, HAVERSINE = range(4)
EARTH_RADIUS = 6_371_008.8  # the mean radius, in metres
# Centers of more numbers than stay in the cache are fetched some candidates early.
_CACHED, _AHEAD = 1 << 16, 8


def distance_work(dimensions: int) -> float:
    """Processor cycles to confirm one candidate, roughly."""
    return 50 + 1.8 * dimensions


@kernel(forceinline=True)
def distance(metric: int, left: Floats, i: int, right: Floats, j: int) -> float:
    """Between `left[i]` and `right[j]`. For haversine, both are points in space, in metres.

    `left` may be float32, which spares a copy: it is widened as it is read.
    """
    width = left.shape[1]
    whole = width - width % 8
    sums = spread(0.0)
    if metric == COSINE:
        lefts = rights = sums
        for at in range(0, whole, 8):
            a, b = load_wide(left, i * width + at), load(right, j * width + at)
            sums, lefts, rights = sums + a * b, lefts + a * a, rights + b * b
        dot, left_square, right_square = total(sums), total(lefts), total(rights)
        for at in range(whole, width):
            dot += left[i, at] * right[j, at]
            left_square += np.float64(left[i, at]) * left[i, at]
            right_square += right[j, at] * right[j, at]
        # One root puts equal vectors at exactly 0; two roots avoid overflow.
        squares = left_square * right_square
        lengths = math.sqrt(squares)
        if not 1e-300 < squares < 1e300:
            lengths = math.sqrt(left_square) * math.sqrt(right_square)
        return min(max(1.0 - dot / lengths, 0.0), 2.0) if lengths > 0 else 1.0
    for at in range(0, whole, 8):
        gaps = load_wide(left, i * width + at) - load(right, j * width + at)
        sums = sums + (magnitude(gaps) if metric == MANHATTAN else gaps * gaps)
    summed = total(sums)
    for at in range(whole, width):
        gap = left[i, at] - right[j, at]
        summed += abs(gap) if metric == MANHATTAN else gap * gap
    if metric == HAVERSINE:
        return 2 * EARTH_RADIUS * math.asin(min(math.sqrt(summed) / (2 * EARTH_RADIUS), 1.0))
    return summed if metric == MANHATTAN else math.sqrt(summed)


@kernel
def _measure(metric: int, left: Floats, right: Floats, rows: Ints, columns: Ints, out: Floats) -> None:
    """Writes the distance between `left[rows[i]]` and `right[columns[i]]`."""
    for pair in range(len(out)):
        out[pair] = distance(metric, left, rows[pair], right, columns[pair])


def paired(metric: int, left: Floats, right: Floats, rows: Ints, columns: Ints) -> Floats:
    out = np.empty(len(rows))
    _measure(
        metric,
        left,
        right,
        np.require(rows, np.int64, ["C", "W"]),
        np.require(columns, np.int64, ["C", "W"]),
        out,
    )
    return out


def matrix(metric: int, left: Floats, right: Floats) -> Floats:
    out = np.empty((len(left), len(right)))
    _measure_all(metric, left, right, out)
    return out


@kernel
def _measure_all(metric: int, left: Floats, right: Floats, out: Floats) -> None:
    # A strip of `right` stays in the cache while every row of `left` goes by.
    strip = max(1, 2048 // left.shape[1])
    for first in range(0, len(right), strip):
        for row in range(len(left)):
            for column in range(first, min(first + strip, len(right))):
                out[row, column] = distance(metric, left, row, right, column)


def confirm(
    metric: int, points: Floats, centers: Floats, removed: Flags, radius: float, starts: Ints, slots: Ints
) -> Neighbours:
    """The candidates that are each row's neighbours. Overwrites `starts` and `slots`."""
    distances = np.empty(len(slots))
    longest = _keep_near(metric, points, centers, removed, radius, starts, slots, distances)
    if longest > 1:
        sort_rows(starts, slots, distances, longest)
    return Neighbours(starts, slots[: starts[-1]], distances[: starts[-1]])


@kernel
def _keep_near(
    metric: int,
    points: Floats,
    centers: Floats,
    removed: Flags,
    radius: float,
    starts: Ints,
    slots: Ints,
    distances: Floats,
) -> int:
    """Returns the most that any row has."""
    end = first = longest = starts[0]
    width, far = centers.shape[1], centers.size > _CACHED
    for row in range(len(points)):
        for candidate in range(first, starts[row + 1]):
            slot = slots[candidate]
            if far:
                ahead = slots[min(candidate + _AHEAD, len(slots) - 1)] * width
                for at in range(0, min(width, 32), 8):
                    prefetch(centers, ahead + at)
            apart = distance(metric, points, row, centers, slot)
            slots[end], distances[end] = slot, apart
            end += (apart < radius) & ~removed[slot]
        first, starts[row + 1] = starts[row + 1], end
        longest = max(longest, end - starts[row])
    return longest
