"""Rows of a SciPy sparse matrix, for the estimator. Each column is a token."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from stream_canopy.config import Settings
from stream_canopy.errors import InputError
from stream_canopy.spaces.base import Floats, KindDefaults, State, Values
from stream_canopy.spaces.documents import Documents
from stream_canopy.spaces.tokens.rows import METRICS, Rows
from stream_canopy.spaces.tokens.space import SKETCH_WIDTH, TokenSpace, objects, sketch

_NOT_FROM_MESSAGES = "sparse rows come from a matrix, not from messages"


class SparseSpace(TokenSpace):
    """Its state is `{"fields": [], "dimensions": columns}`, and a value is one row's packed entries."""

    defaults = KindDefaults(metrics=METRICS, mode="append", method="kmeans", linkage="average")

    @classmethod
    def settle(cls, settings: Settings, documents: Documents) -> State:
        raise InputError(_NOT_FROM_MESSAGES)

    @classmethod
    def fewest_to_settle(cls, settings: Settings) -> int:
        return 1

    def read(self, documents: Documents) -> tuple[Values, dict[int, str]]:
        raise InputError(_NOT_FROM_MESSAGES)

    def from_matrix(self, matrix: Any) -> Values:
        """Takes any sparse or dense matrix of finite numbers."""
        rows = csr_array(matrix, dtype=np.float64, copy=True)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        return objects(Rows.of(rows.indptr.astype(np.int64), rows.indices, rows.data).pack())

    def to_matrix(self, values: Values) -> csr_array:
        rows = Rows.unpack(values.tolist())
        shape = (rows.size, self.state["dimensions"])
        return csr_array((rows.weights.copy(), rows.tokens.copy(), rows.starts), shape)

    def rows(self, values: Values) -> Rows:
        rows = Rows.unpack(values.tolist())
        return rows.as_sets() if self.metric == "jaccard" else rows

    def coordinates(self, values: Values) -> Floats:
        rows = self.rows(values)
        weights = rows.unit_weights() if self.metric in ("cosine", "jaccard") else rows.weights
        if self.state["dimensions"] > SKETCH_WIDTH:
            return sketch(rows, weights)
        dense = np.zeros((rows.size, self.state["dimensions"]))
        dense[rows.owners, rows.tokens] = weights
        return dense

    def plain(self, values: Values) -> list[Any]:
        rows = [Rows.unpack([value]) for value in values]
        return [{"indices": row.tokens.tolist(), "values": row.weights.tolist()} for row in rows]

    def pack(self, values: Values) -> list[bytes]:
        return list(values.tolist())

    def unpack(self, packed: Sequence[bytes]) -> Values:
        return objects(packed)
