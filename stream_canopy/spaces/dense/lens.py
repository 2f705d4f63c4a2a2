"""Short float32 sketches of points. Two sketches are never much further apart than their points are.

A sketch is the point less an origin, in a handy unit, clipped to a box and projected onto orthonormal axes.
No step stretches a distance. What rounding can add is bounded, and goes into each record's *reach*: a center
whose sketch lies beyond that is proven to be outside the radius.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from stream_canopy.spaces.base import Floats
from stream_canopy.spaces.compiled import kernel
from stream_canopy.spaces.dense.arrays import aligned_empty, median, round_up, spaced
from stream_canopy.spaces.dense.exact import COSINE, MANHATTAN
from stream_canopy.spaces.dense.geometry import unit_rows
from stream_canopy.spaces.lanes import (
    LANES,
    clamp,
    load,
    load_wide,
    multiply_add,
    spread,
    store,
    store_narrow,
    total,
)

Sketches = NDArray[np.float32]

_ROUNDING = 2.0**-23  # twice the most that one float32 operation is off by, relatively
_BOX = 1e15  # squares of sketches stay within float32
_NO_AXES = np.empty((0, 0, LANES), np.float32)


def straight(metric: int, radius: float) -> float:
    """A bound on the straight line between points, or directions, that are within the radius."""
    # A chord is shorter than its arc. The 1e-10 is for the cancellation in 1 - similarity.
    return math.sqrt(2 * (max(radius, 0.0) + 1e-10)) if metric == COSINE else max(radius, 0.0)


@dataclass(frozen=True)
class Lens:
    metric: int
    origin: Floats
    unit: float
    width: int  # of a sketch; the arrays are padded to whole lanes
    axes: Sketches  # (strip of axes, dimension, axis in the strip); none if the point keeps its own

    @classmethod
    def plain(cls, metric: int, points: Floats, radius: float) -> "Lens":
        """Keeps every dimension."""
        sample = spaced(points, 9)
        middle = median(unit_rows(sample) if metric == COSINE else sample)
        unit = straight(metric, radius)
        return cls(metric, middle, unit if 1e-200 < unit < 1e200 else 1.0, points.shape[1], _NO_AXES)

    def turned(self, sample: Floats, width: int) -> "Lens":
        """Keeps the `width` directions in which the sample varies most, the greatest first."""
        rows = self.sketch(sample)[0][:, : self.width]
        # A few far records must not choose the axes.
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows)) + np.float32(1e-15)
        rows = rows / np.maximum(lengths, 2 * np.sort(lengths)[len(rows) // 2])[:, None]
        rows -= rows.mean(axis=0)
        if width == self.width:
            basis = np.linalg.eigh((rows.T @ rows).astype(np.float64))[1]
        else:
            # A randomised range finder (Halko, Martinsson and Tropp), since all the axes cost too much.
            noise = np.random.default_rng(0).random((len(rows), width), np.float32) - np.float32(0.5)
            span = np.linalg.qr((rows.T @ (rows @ (rows.T @ noise))).astype(np.float64))[0]
            rows = rows @ span.astype(np.float32)
            basis = span @ np.linalg.eigh((rows.T @ rows).astype(np.float64))[1]
        padded = np.zeros((self.width, round_up(width, LANES)))
        padded[:, :width] = basis[:, ::-1]
        axes = aligned_empty((padded.shape[1] // LANES, self.width, LANES), np.float32)
        axes[:] = padded.reshape(self.width, -1, LANES).transpose(1, 0, 2)
        return replace(self, width=width, axes=axes)

    def cut(self, width: int) -> "Lens":
        """Keeps the first axes of a turned lens."""
        return replace(self, width=width, axes=self.axes[: round_up(width, LANES) // LANES])

    @property
    def work(self) -> float:
        """Processor cycles to sketch a point, roughly."""
        return 40 + len(self.origin) * (1.5 + 1.2 * len(self.axes))

    def sketch(self, points: Floats, radius: float = 0.0) -> tuple[Sketches, Floats]:
        """Each point's sketch, and its reach for that radius."""
        rows, dimensions = points.shape
        sketches = np.empty((rows + 3, round_up(self.width, LANES)), np.float32)
        reach = np.empty(rows)
        # A sketch is off by at most this share of the moved point's length, in the L1 norm too if not turned.
        error = _ROUNDING * math.sqrt(self.width) * (dimensions + 4 if len(self.axes) else 1)
        # Summing over a sketch in float32, as the filters may, costs this much more.
        summing = 1 + _ROUNDING * (self.width + 8) + error
        # A center within the radius is at most that much longer than the record, and both are off.
        fixed = (straight(self.metric, radius) / self.unit * (1 + error) + 1e-15) * summing
        moving = self.metric == COSINE, self.origin, 1 / self.unit
        spare = np.empty((4, dimensions), np.float32) if len(self.axes) else sketches
        _sketch(points, *moving, self.axes, fixed, 2 * error * summing, spare, sketches, reach)
        return sketches[:rows], reach

    @property
    def sums_gaps(self) -> bool:
        """Whether sketches are compared in the L1 norm."""
        return self.metric == MANHATTAN and not len(self.axes)


@kernel(fastmath={"reassoc", "contract", "nnan", "nsz"}, forceinline=True)
def _sum_of_squares(rows: Floats, row: int) -> float:
    squares = 0.0
    for at in range(rows.shape[1]):
        squares += np.float64(rows[row, at]) * np.float64(rows[row, at])
    return squares


@kernel(fastmath={"nnan", "nsz"}, forceinline=True)
def _move(
    points: Floats, row: int, shrink: float, origin: Floats, scale: float, out: Sketches, to: int
) -> float:
    """Writes the point less the origin, scaled and clipped, to row `to`. Gives its length."""
    width = points.shape[1]
    whole, sums = width - width % 8, spread(0.0)
    for at in range(0, whole, 8):
        gaps = (load_wide(points, row * width + at) * spread(shrink) - load(origin, at)) * spread(scale)
        gaps = clamp(gaps, spread(-_BOX), spread(_BOX))
        store_narrow(out, to * out.shape[1] + at, gaps)
        sums = multiply_add(gaps, gaps, sums)
    squares = total(sums)
    for at in range(whole, width):
        out[to, at] = gap = min(max((points[row, at] * shrink - origin[at]) * scale, -_BOX), _BOX)
        squares += gap * gap
    return math.sqrt(squares)


@kernel(fastmath={"nnan", "nsz"})
def _sketch(
    points: Floats,
    normalise: bool,
    origin: Floats,
    scale: float,
    axes: Sketches,
    fixed_reach: float,
    reach_per_length: float,
    moved: Sketches,
    sketches: Sketches,
    reach: Floats,
) -> None:
    """Works on four rows at a time, so `sketches` needs three to spare."""
    rows, dimensions = points.shape
    for first in range(0, rows, 4):
        for member in range(4):
            row = min(first + member, rows - 1)
            shrink = 1 / math.sqrt(max(_sum_of_squares(points, row), 1e-305)) if normalise else 1.0
            length = _move(points, row, shrink, origin, scale, moved, member if len(axes) else row)
            reach[row] = fixed_reach + reach_per_length * length
        for strip in range(len(axes)):
            a = b = c = d = spread(np.float32(0))
            for at in range(dimensions):
                axis = load(axes, (strip * dimensions + at) * LANES)
                a = multiply_add(spread(moved[0, at]), axis, a)
                b = multiply_add(spread(moved[1, at]), axis, b)
                c = multiply_add(spread(moved[2, at]), axis, c)
                d = multiply_add(spread(moved[3, at]), axis, d)
            place, stride = first * sketches.shape[1] + strip * LANES, sketches.shape[1]
            store(sketches, place, a)
            store(sketches, place + stride, b)
            store(sketches, place + 2 * stride, c)
            store(sketches, place + 3 * stride, d)
