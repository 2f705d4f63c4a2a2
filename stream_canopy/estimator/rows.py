"""Between matrices and the values of a space."""

from itertools import chain
from typing import Any, cast

import numpy as np
from msgspec.structs import replace
from scipy import sparse
from sklearn.utils import assert_all_finite

from stream_canopy.canopy import thresholds
from stream_canopy.config import Settings
from stream_canopy.engine.shape import Shape, settle
from stream_canopy.errors import SettingsError
from stream_canopy.spaces.base import Values
from stream_canopy.spaces.dense import DenseSpace
from stream_canopy.spaces.documents import Columns
from stream_canopy.spaces.sparse import SparseSpace

Matrix = Any  # a NumPy array or a SciPy CSR matrix, with a record in each row


class DenseRows:
    def settle(self, settings: Settings, warmup: Matrix) -> Shape:
        return settle(settings, Columns({"vector": self._floats(warmup)}, warmup.shape[0]))

    def values(self, shape: Shape, matrix: Matrix) -> tuple[Values, dict[int, str]]:
        values = self._floats(matrix)
        return values, cast(DenseSpace, shape.space).faults(values)

    def matrix(self, shape: Shape, values: Values) -> Matrix:
        return values

    def from_plain(self, shape: Shape, centers: list[Any]) -> Matrix:
        return np.array(centers)

    def _floats(self, matrix: Matrix) -> Values:
        rows = matrix.toarray() if sparse.issparse(matrix) else matrix
        return np.ascontiguousarray(rows, np.float32 if rows.dtype == np.float32 else np.float64)


class SparseRows:
    """No message can reach the sparse space, so it has no `input.kind`."""

    def settle(self, settings: Settings, warmup: Matrix) -> Shape:
        metric = settings.canopy.metric
        if settings.input.scale != "none" or metric not in SparseSpace.defaults.metrics:
            raise SettingsError("scale and the haversine metric need dense input, and jaccard takes no scale")
        settings = replace(settings, input=replace(settings.input, mode=SparseSpace.defaults.mode))
        space = SparseSpace(settings, {"fields": [], "dimensions": warmup.shape[1]})
        shape = Shape(settings, space.state, *thresholds.choose(space, space.from_matrix(warmup), settings))
        shape.space = space
        return shape

    def values(self, shape: Shape, matrix: Matrix) -> tuple[Values, dict[int, str]]:
        matrix = sparse.csr_array(matrix)
        assert_all_finite(matrix, input_name="X")
        cosine = shape.settings.canopy.metric == "cosine"
        empty = np.flatnonzero(cosine & (abs(matrix).sum(axis=1) == 0)).tolist()
        reason = "the vector is zero, so it has no direction for the cosine metric"
        return cast(SparseSpace, shape.space).from_matrix(matrix), dict.fromkeys(empty, reason)

    def matrix(self, shape: Shape, values: Values) -> Matrix:
        return cast(SparseSpace, shape.space).to_matrix(values)

    def from_plain(self, shape: Shape, centers: list[Any]) -> Matrix:
        weights, columns = ([*chain(*(center[key] for center in centers))] for key in ("values", "indices"))
        starts = np.cumsum([0, *(len(center["values"]) for center in centers)])
        return sparse.csr_array((weights, columns, starts), (len(centers), shape.state["dimensions"]))
