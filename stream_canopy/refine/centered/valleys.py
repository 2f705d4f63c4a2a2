"""Whether two neighbouring parts are two modes: whether density dips on the line from one to the other.

The idea of merging until every pair shows such a dip is that of ISO-SPLIT (Magland and Barnett, 2015).
"""

import math

import numpy as np

from stream_canopy.refine.centered.geometry import ANY_ORDER
from stream_canopy.refine.restriction import Lists
from stream_canopy.spaces.base import Flags, Floats, Ints
from stream_canopy.spaces.compiled import kernel

# Up to this many dimensions the line is Fisher's discriminant, which tells long, slanted parts apart.
MOST_WHITENED = 64
_BINS = 96
# A Gaussian's tail holds next to nothing beyond this many standard deviations.
_TAIL = 4.0
_FEWEST_IN_SHOULDER = 5


def valleys(rows: Floats, masses: Floats, sides: Lists, depth: float) -> tuple[Floats, Flags]:
    """For parts 2i and 2i + 1 of `sides`: how sure the valley between them is, in standard deviations.

    `masses` go with `sides.items`. Only a valley below `depth` times the lower peak counts. Also gives
    whether each item lies beyond the valley's floor as seen from the first part.
    """
    strengths, beyond = np.zeros(len(sides.starts) // 2), np.zeros(len(sides.items), bool)
    _judge(rows, masses, *sides, depth, strengths, beyond)
    return strengths, beyond


@kernel
def _judge(
    rows: Floats, weights: Floats, starts: Ints, items: Ints, depth: float, strengths: Floats, beyond: Flags
) -> None:
    for pair in range(len(strengths)):
        start, middle, end = starts[2 * pair], starts[2 * pair + 1], starts[2 * pair + 2]
        if middle - start < 2 or end - middle < 2:
            continue
        masses, places = weights[start:end], np.empty(end - start)
        if _project(rows, items[start:end], masses, middle - start, places):
            strengths[pair], floor = _deepest(places, masses, middle - start, depth)
            if rows.shape[1] > MOST_WHITENED:
                strength, foot = _shoulder(places, masses, middle - start, depth)
                if strengths[pair] < min(strength, _TAIL):
                    strengths[pair], floor = strength, foot
            for at in range(start, end):
                beyond[at] = places[at - start] > floor


@kernel(fastmath=ANY_ORDER)
def _project(rows: Floats, items: Ints, masses: Floats, split: int, places: Floats) -> bool:
    """Puts each row on the line that has the first part's mean at 0 and the second's at 1.

    Each is placed by the line that the others give. In many dimensions a line fitted to the very rows that it
    places would show a valley between any two parts.
    """
    count, width = len(items), rows.shape[1]
    totals, means, axis = np.zeros(2), np.zeros((2, width)), np.empty(width)
    for at in range(count):
        totals[int(at >= split)] += masses[at]
    # Each part has an equal say in the covariance, so that a small part's shape is not drowned.
    shares, squares = np.empty(count), 0.0
    for at in range(count):
        side = int(at >= split)
        shares[at] = masses[at] / totals[side]
        squares += shares[at] * shares[at] / 4
        for column in range(width):
            means[side, column] += shares[at] * rows[items[at], column]
    # Column by column, so that the loops over rows run in SIMD lanes.
    gaps = np.empty((width, count))
    for first in range(0, count, 64):
        for column in range(width):
            for at in range(first, min(first + 64, count)):
                gaps[column, at] = rows[items[at], column] - means[int(at >= split), column]
    for column in range(width):
        axis[column] = means[1, column] - means[0, column]
    shrinkage = width * squares + 0.01
    whitened = width <= MOST_WHITENED and shrinkage < 2 and _whiten(gaps, axis, shares, shrinkage)
    along, lengths, span = np.zeros(count), np.zeros(count), 0.0
    for column in range(width):
        span += axis[column] * axis[column]
        for at in range(count):
            along[at] += gaps[column, at] * axis[column]
            lengths[at] += gaps[column, at] * gaps[column, at]
    if span == 0:
        return False
    for at in range(count):
        side = int(at >= split)
        place = along[at] + (1 - 2 * side) * lengths[at] * shares[at] / (1 + 1e-9 - shares[at])
        if whitened:
            # Sherman and Morrison's formula takes the row out of the covariance too.
            place /= 1 + 1e-9 - shares[at] / 2 * lengths[at]
        places[at] = side + place / span
    return True


@kernel(fastmath=ANY_ORDER)
def _whiten(gaps: Floats, axis: Floats, shares: Floats, shrinkage: float) -> bool:
    """Divides gaps and axis by the Cholesky factor of the gaps' covariance, shrunk towards a sphere."""
    width, count = gaps.shape
    factor, ridge = np.empty((width, width)), 0.0
    for line in range(width):
        for column in range(line + 1):
            value = 0.0
            for at in range(count):
                value += shares[at] * gaps[line, at] * gaps[column, at]
            factor[line, column] = value / 2
        ridge += factor[line, line] * shrinkage / width
    if ridge == 0:
        return False
    for line in range(width):
        for column in range(line + 1):
            value = factor[line, column]
            for earlier in range(column):
                value -= factor[line, earlier] * factor[column, earlier]
            if column == line:
                factor[line, line] = math.sqrt(value + ridge)
                break
            value /= factor[column, column]
            factor[line, column] = value
            axis[line] -= value * axis[column]
            for at in range(count):
                gaps[line, at] -= value * gaps[column, at]
        scale = 1 / factor[line, line]
        axis[line] *= scale
        for at in range(count):
            gaps[line, at] *= scale
    return True


@kernel
def _deepest(places: Floats, masses: Floats, split: int, depth: float) -> tuple[float, float]:
    """The surest valley between the two parts' peaks, over windows of several widths, and where it lies."""
    totals, middles, spreads = np.zeros(2), np.zeros(2), np.zeros(2)
    for at in range(len(places)):
        side = int(at >= split)
        totals[side] += masses[at]
        gap = places[at] - middles[side]
        middles[side] += gap * masses[at] / totals[side]
        spreads[side] += masses[at] * gap * (places[at] - middles[side])
    if not middles[0] < middles[1]:
        return 0.0, 0.0
    pooled = math.sqrt(abs(spreads[0] + spreads[1]) / (totals[0] + totals[1]))
    for side in range(2):
        spreads[side] = max(math.sqrt(abs(spreads[side]) / totals[side]), pooled / 2)
    low = middles[0] - 1.5 * spreads[0]
    step = (middles[1] + 1.5 * spreads[1] - low) / (_BINS - 1)
    # Running sums by bin, of the weights and of their squares, which give a sum's variance.
    sums = np.zeros((2, _BINS + 1))
    for at in range(len(places)):
        position = (places[at] - low) / step + 0.5
        if 0 <= position < _BINS:
            sums[0, int(position) + 1] += masses[at]
            sums[1, int(position) + 1] += masses[at] * masses[at]
    for edge in range(_BINS):
        sums[0, edge + 1] += sums[0, edge]
        sums[1, edge + 1] += sums[1, edge]
    first, last = int((middles[0] - low) / step + 1.5), int((middles[1] - low) / step + 0.5)
    strongest, floor = 0.0, 0.0
    width = max(1, int(min(spreads[0], spreads[1]) / step))
    while width <= last - first:
        # Of equally empty windows, the one halfway.
        lowest, start, end = np.inf, first, first
        for edge in range(first, last - width + 1):
            mass = sums[0, edge + width] - sums[0, edge]
            if mass < lowest:
                lowest, start, end = mass, edge, edge
            elif mass == lowest and end == edge - 1:
                end = edge
        start = (start + end) // 2
        before = _peak(sums, 0, min(start, 2 * first), spreads[0] / step, start, width, depth)
        after = _peak(
            sums, max(start + width, 2 * last - _BINS), _BINS, spreads[1] / step, start, width, depth
        )
        if min(before, after) > strongest:
            strongest, floor = min(before, after), low + step * (start + (width - 1) / 2)
        width += max(1, width // 2)
    return strongest, floor


@kernel
def _peak(sums: Floats, first: int, last: int, spread: float, start: int, width: int, depth: float) -> float:
    """How surely a window in bins `first` to `last` is denser than the valley's, by Poisson deviance."""
    valley = sums[0, start + width] - sums[0, start]
    strongest = 0.0
    for scale in range(1, 3):
        breadth = max(1, int(scale * spread + 0.5))
        peak, top = 0.0, first
        for edge in range(first, last - breadth + 1):
            if sums[0, edge + breadth] - sums[0, edge] > peak:
                peak, top = sums[0, edge + breadth] - sums[0, edge], edge
        room = breadth / depth
        if peak / room <= valley / width:
            continue
        level = (peak + valley) / (room + width)
        deviance = peak * math.log(peak / room / level)
        if valley > 0:
            deviance += valley * math.log(valley / width / level)
        variance = sums[1, top + breadth] - sums[1, top] + sums[1, start + width] - sums[1, start]
        if deviance > 0 and variance > 0:
            strongest = max(strongest, math.sqrt(2 * deviance * (peak + valley) / variance))
    return strongest


@kernel
def _shoulder(places: Floats, masses: Floats, split: int, depth: float) -> tuple[float, float]:
    """How surely the lighter part lies beyond the reach of the heavier one's tail, and where that tail ends.

    In many dimensions one cluster looks Gaussian along almost any line. So a shoulder is another cluster,
    though records that resemble both may fill the valley.
    """
    totals, middles, spreads = np.zeros(2), np.zeros(2), np.zeros(2)
    for at in range(len(places)):
        side = int(at >= split)
        totals[side] += masses[at]
        middles[side] += (places[at] - middles[side]) * masses[at] / totals[side]
    heavy = int(totals[1] > totals[0])
    fewer, sign = (split, -1) if heavy else (len(places) - split, 1)
    # The heavier part's spread is that of its far half, which the shoulder does not widen.
    counted = np.zeros(2)
    for at in range(len(places)):
        side = int(at >= split)
        gap = places[at] - middles[side]
        if side != heavy or sign * gap <= 0:
            counted[side] += masses[at]
            spreads[side] += masses[at] * gap * gap
    spread = math.sqrt(spreads[heavy] / counted[heavy])
    variance = spreads[1 - heavy] / counted[1 - heavy] / fewer + (_TAIL * spread) ** 2 / (len(places) - fewer)
    beyond = middles[1] - middles[0] - _TAIL * spread / depth
    if fewer < _FEWEST_IN_SHOULDER or not beyond > 0:
        return 0.0, 0.0
    return beyond / math.sqrt(variance), middles[heavy] + sign * max(
        (_TAIL - 1) * spread, (middles[1] - middles[0]) / 2
    )
