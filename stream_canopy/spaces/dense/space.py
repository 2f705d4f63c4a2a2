"""Kind `vector`."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from stream_canopy.config import Settings
from stream_canopy.errors import InputError, SettingsError
from stream_canopy.spaces.base import CenterIndex, Floats, Ints, KindDefaults, Space, State, Values
from stream_canopy.spaces.dense import exact, packing
from stream_canopy.spaces.dense.columns import choose_fields, read_columns, usual_widths
from stream_canopy.spaces.dense.geometry import METRICS, Geometry, fit_scaling
from stream_canopy.spaces.dense.index import DenseIndex, Hint
from stream_canopy.spaces.documents import Documents


class DenseSpace(Space):
    """Values are float64 rows as sent. Scaling and normalising happen on the way to a distance."""

    defaults = KindDefaults(
        metrics=tuple(METRICS), mode="append", method="kmeans", linkage="average", numeric=True
    )

    def __init__(self, settings: Settings, state: State) -> None:
        super().__init__(settings, state)
        self._geometry = Geometry(settings.canopy.metric or "euclidean", state)
        self._hint = Hint()
        self._index_type = _approximate_index() if settings.canopy.index == "approximate" else DenseIndex

    @classmethod
    def settle(cls, settings: Settings, documents: Documents) -> State:
        if settings.canopy.metric == "haversine" and settings.input.scale != "none":
            raise SettingsError("input.scale: haversine measures metres, so its columns cannot be scaled")
        fields = choose_fields(settings, documents)
        widths = usual_widths(settings, documents, fields)
        state = {"fields": fields, "widths": widths, "dimensions": sum(widths)}
        values, problems = cls(settings, state).read(documents)
        if not len(values):
            raise InputError(f"no record is usable: {next(iter(problems.values()), 'there are none')}")
        return state | fit_scaling(values, settings.input.scale, settings.canopy.metric)

    @classmethod
    def fewest_to_settle(cls, settings: Settings) -> int:
        if settings.input.scale != "none":
            return 100
        # One record alone may be the odd one.
        return 2 if settings.input.dimensions == "auto" else 1

    def read(self, documents: Documents) -> tuple[Values, dict[int, str]]:
        values, positions, problems = read_columns(documents, self.state["fields"], self.state["widths"])
        if faults := self.faults(values):
            problems |= {int(positions[row]): reason for row, reason in faults.items()}
            values = np.delete(values, list(faults), axis=0)
        return values, dict(sorted(problems.items()))

    def faults(self, values: Values) -> dict[int, str]:
        """The rows that have no distance to others, and why."""
        return self._geometry.faults(values)

    def index(self) -> CenterIndex:
        return self._index_type(self._geometry, self._hint)

    def cheap(self, left: Values, right: Values) -> Floats:
        return exact.matrix(self._geometry.metric, self._geometry.points(left), self._geometry.points(right))

    def cheap_pairs(self, values: Values, left: Ints, right: Ints) -> Floats:
        points = self._geometry.points(values)
        return exact.paired(self._geometry.metric, points, points, left, right)

    def coordinates(self, values: Values) -> Floats:
        return self._geometry.coordinates(values)

    def from_coordinates(self, rows: Floats) -> Values:
        return self._geometry.from_coordinates(rows)

    def typical(self, values: Values, weights: Floats, starts: Ints) -> list[Any]:
        rows, firsts = self.coordinates(values), starts[:-1]
        # Summing gaps from a member keeps the digits of values that lie far from zero.
        gaps = rows - np.repeat(rows[firsts], np.diff(starts), axis=0)
        gaps *= weights[:, None]
        masses = np.maximum(np.add.reduceat(weights, firsts), np.finfo(np.float64).tiny)
        means = rows[firsts] + np.add.reduceat(gaps, firsts) / masses[:, None]
        if self._geometry.metric in (exact.COSINE, exact.HAVERSINE):
            # Opposite directions have no mean, so a member stands in.
            cancelled = np.abs(means).max(axis=1) < 1e-12 * np.abs(rows[firsts]).max(axis=1)
            means[cancelled] = rows[firsts[cancelled]]
        return self.plain(self.from_coordinates(means))

    def pack(self, values: Values) -> list[bytes]:
        return packing.pack(values)

    def unpack(self, packed: Sequence[bytes]) -> Values:
        return packing.unpack(packed, self._geometry.dimensions)


def _approximate_index() -> type[DenseIndex]:
    if not find_spec("faiss"):
        raise SettingsError("canopy.index: approximate needs faiss; install stream-canopy[approximate]")
    from stream_canopy.spaces.dense.approximate import ApproximateIndex

    return ApproximateIndex
