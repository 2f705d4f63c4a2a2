"""Lays clusters out as circles that hold their canopies, for records that have no place on a plane."""

import math

import numpy as np

from stream_canopy.spaces.base import Floats, Ints

_GAP = 1.06
_SCREEN = 2.2  # the map is about this many times as wide as it is high
_PACKED_TIGHTLY = 150  # the largest circles; the search for a place is quadratic
_DIRECTIONS = np.exp(2j * np.pi * np.arange(24) / 24)


def nest(counts: Floats, clusters: Ints) -> tuple[np.ndarray, Floats, np.ndarray, Floats]:
    """The canopies' places and radii, then the clusters'. Places are complex numbers.

    `counts` descend, and `clusters` number from 0 with none left out.
    """
    radii = np.maximum(counts, 1) ** 0.35  # less than a square root, so that rare clusters stay legible
    order, sizes = np.argsort(clusters, kind="stable"), np.bincount(clusters)
    starts = np.cumsum(sizes) - sizes
    places, reach = np.zeros(len(counts), complex), radii[order[starts]] * _GAP
    for cluster in np.flatnonzero(sizes > 1).tolist():
        own = order[starts[cluster] : starts[cluster] + sizes[cluster]]
        if len(own) == 2:
            places[own] = -radii[own[1]] * _GAP, radii[own[0]] * _GAP
            reach[cluster] = radii[own].sum() * _GAP
        else:
            places[own], reach[cluster] = _in_rings((radii[own] * _GAP).tolist(), 0.0)
    by_size = np.argsort(-reach, kind="stable")
    first, rest = by_size[:_PACKED_TIGHTLY], by_size[_PACKED_TIGHTLY:]
    middles = np.zeros(len(reach), complex)
    middles[first] = _tightly(reach[first] * _GAP, 1 if len(rest) else _SCREEN)
    inner = float((np.abs(middles[first]) + reach[first] * _GAP).max(initial=0))
    middles[rest], _ = _in_rings((reach[rest] * _GAP).tolist(), inner)
    return places + middles[clusters], radii, middles, reach


def _in_rings(radii: list[float], edge: float) -> tuple[list[complex], float]:
    """Places circles, largest first, in rings outside `edge`. Gives the new edge too."""
    places: list[complex] = []
    turned, middle = math.inf, 0.0
    for radius in radii:
        if not edge:
            places.append(0j)
            edge = radius
            continue
        if not middle or turned + 2 * math.asin(radius / middle) > math.tau:
            turned, middle, edge = 0.0, edge + radius, edge + 2 * radius
        half = math.asin(radius / middle)
        places.append(complex(middle * math.cos(turned + half), middle * math.sin(turned + half)))
        turned += 2 * half
    return places, edge


def _tightly(radii: Floats, aspect: float) -> np.ndarray:
    """Each circle touches an earlier one, as near the middle as there is room."""
    places = np.zeros(len(radii), complex)
    for at in range(1, len(radii)):
        needed = radii[:at] + radii[at]
        spots = (places[:at, None] + needed[:, None] * _DIRECTIONS).ravel()
        spots = spots[np.argsort(np.hypot(spots.real, aspect * spots.imag))]
        for start in range(0, len(spots), 256):
            some = spots[start : start + 256]
            if (free := (np.abs(some[:, None] - places[:at]) > needed * (1 - 1e-9)).all(axis=1)).any():
                places[at] = some[free.argmax()]
                break
    return places
