"""From values as sent to the points that distances are taken between, and back."""

import numpy as np

from stream_canopy.spaces.base import Flags, Floats, State
from stream_canopy.spaces.dense.exact import COSINE, EARTH_RADIUS, EUCLIDEAN, HAVERSINE, MANHATTAN

METRICS = {"euclidean": EUCLIDEAN, "cosine": COSINE, "manhattan": MANHATTAN, "haversine": HAVERSINE}
# Squares of these, summed over the most dimensions allowed, stay within float64.
LARGEST, SMALLEST = 1e150, 1e-150


def fit_scaling(values: Floats, scale: str, metric: str | None) -> State:
    """The `offset` and `unit` of each column. A constant column keeps its own unit."""
    if scale == "none":
        return {}
    low, high = values.min(axis=0), values.max(axis=0)
    offset, unit = (low, high - low) if scale == "range" else (values.mean(axis=0), values.std(axis=0))
    # Rounding alone gives a constant column a tiny spread, which must not become its unit.
    constant = unit <= np.maximum(1e-14 * np.abs(offset), SMALLEST)
    if metric == "cosine":
        offset = np.zeros_like(offset)  # moving the origin onto a record would leave it no direction
    return {"offset": offset.tolist(), "unit": np.where(constant | (low == high), 1.0, unit).tolist()}


class Geometry:
    def __init__(self, metric: str, state: State) -> None:
        self.metric = METRICS[metric]
        self.dimensions: int = state["dimensions"]
        self._scaling = (np.array(state["offset"]), np.array(state["unit"])) if "unit" in state else None
        self.keeps_values = self._scaling is None and self.metric != HAVERSINE  # a point is the value itself
        self.width = 3 if self.metric == HAVERSINE else self.dimensions  # of a point

    def points(self, values: Floats, narrow: bool = False) -> Floats:
        """Scaled columns, or for haversine a place in space. Float64, unless float32 may stay `narrow`."""
        if values.shape[1:] != (self.dimensions,):  # kernels check no bounds
            raise ValueError(
                f"expected rows of {self.dimensions} numbers, got an array of shape {values.shape}"
            )
        if self.metric == HAVERSINE:
            latitude, longitude = np.radians(values, dtype=np.float64).T
            ring = np.cos(latitude)
            values = np.column_stack([ring * np.cos(longitude), ring * np.sin(longitude), np.sin(latitude)])
            values *= EARTH_RADIUS
        elif self._scaling:
            values = (values - self._scaling[0]) / self._scaling[1]
        values = np.ascontiguousarray(
            values, np.float32 if narrow and values.dtype == np.float32 else np.float64
        )
        return values if values.flags.writeable else values.copy()

    def coordinates(self, values: Floats) -> Floats:
        return unit_rows(self.points(values)) if self.metric == COSINE else self.points(values)

    def from_coordinates(self, rows: Floats) -> Floats:
        if self.metric == HAVERSINE:
            x, y, z = rows.T
            return np.degrees(np.column_stack([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)]))
        if self.metric == COSINE:
            rows = unit_rows(rows)
        return rows * self._scaling[1] + self._scaling[0] if self._scaling else rows

    def faults(self, values: Floats) -> dict[int, str]:
        """The rows that have no distance to others, and why."""
        with np.errstate(all="ignore"):
            if self.metric == HAVERSINE:
                good = (np.abs(values[:, 0]) <= 90) & (values[:, 1] >= -180) & (values[:, 1] <= 360)
            else:
                points = values if self.keeps_values else self.points(values)
                if self.metric != COSINE and float(np.einsum("ij,ij", points, points)) <= LARGEST**2:
                    return {}
                good = self._of_fair_length(points)
                # In float32 a sum that overflows or vanishes proves nothing, so those rows are judged again.
                good[~good] = self._of_fair_length(points[~good].astype(np.float64))
            return {row: self._fault(values[row]) for row in np.flatnonzero(~good).tolist()}

    def _of_fair_length(self, points: Floats) -> Flags:
        squares = np.einsum("ij,ij->i", points, points).astype(np.float64, copy=False)
        return (squares <= LARGEST**2) & (squares >= (SMALLEST**2 if self.metric == COSINE else 0))

    def _fault(self, value: Floats) -> str:
        if np.isnan(value).any():
            return "the vector holds NaN"
        if np.isinf(value).any():
            return "the vector holds infinity"
        if self.metric == HAVERSINE:
            if abs(value[0]) > 90:
                return "the latitude is not between -90 and 90; the order is latitude, longitude"
            return "the longitude is not between -180 and 360"
        if np.abs(self.points(value[None])).max() < 1:
            return "the vector is zero, so it has no direction for the cosine metric"
        return f"the vector is longer than {LARGEST:g}, so its distances would overflow"


def unit_rows(rows: Floats) -> Floats:
    """Each row at length 1. A zero row stays zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.where(lengths > 0, lengths, 1.0)[:, None]
