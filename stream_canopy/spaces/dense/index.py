"""The centers of one group."""

import numpy as np

from stream_canopy.spaces.base import Ints, Neighbours, Values
from stream_canopy.spaces.dense import exact
from stream_canopy.spaces.dense.geometry import Geometry


class DenseIndex:
    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._values = np.empty((0, geometry.dimensions))
        self._live = np.empty(0, np.bool_)

    def __len__(self) -> int:
        return len(self._values)

    def add(self, values: Values) -> None:
        self._values = np.concatenate([self._values, values])
        self._live = np.append(self._live, np.ones(len(values), np.bool_))

    def remove(self, slots: Ints) -> None:
        self._live[slots] = False

    def values(self, slots: Ints) -> Values:
        return self._values[slots]

    def search(self, values: Values, radius: float) -> Neighbours:
        points = self._geometry.points
        distances = exact.matrix(self._geometry.metric, points(values), points(self._values))
        rows, slots = np.nonzero((distances < radius) & self._live)
        order = np.lexsort((distances[rows, slots], rows))
        starts = np.searchsorted(rows, np.arange(len(values) + 1))
        return Neighbours(starts, slots[order], distances[rows, slots][order])
