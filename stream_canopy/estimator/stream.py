"""What a fitted estimator holds."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
from msgspec.structs import replace
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from stream_canopy.canopy.centers import Centers
from stream_canopy.config import Settings
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.limits import Full
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import Shape
from stream_canopy.errors import InputError
from stream_canopy.estimator.parameters import in_our_names
from stream_canopy.estimator.rows import DenseRows, Matrix, SparseRows
from stream_canopy.spaces.base import Ints, Values

_FIRST_ROWS, _ROWS_WAITING = 16, 2000
_ROWS_AT_ONCE, _NUMBERS_AT_ONCE = 1 << 16, 1 << 22


class _Learner(LocalModel):
    """A model that gives no assignments, and so learns with less work.

    Founders and each row's nearest canopy follow from t2 alone, so only refinements and queries search out to
    t1. A row's id is its number, and float32 rows stay so until a refinement reads them.
    """

    def __init__(self, shape: Shape) -> None:
        tight = copy(shape)
        tight.t1 = shape.t2
        super().__init__(tight)
        self.model.assigns = False
        self.t1, self._taken, self._learnt = shape.t1, 0, 0
        self._waiting: list[Values] = []

    def take(self, pieces: Iterable[Values]) -> None:
        """Short pieces wait for more, or for `catch_up`, unless they might overfill the model."""
        for values in pieces:
            self._waiting.append(values)
            self._taken += len(values)
            if self._taken - self._learnt > min(
                _ROWS_WAITING, self.shape.settings.canopy.max - len(self.model)
            ):
                self.catch_up()

    def catch_up(self) -> Self:
        if waiting := self._waiting:
            ids: Any = np.arange(self._learnt, self._taken)
            self._waiting, self._learnt = [], self._taken
            try:
                self.learn(
                    Batch(ids, np.concatenate(waiting) if waiting[1:] else waiting[0], np.zeros(len(ids)))
                )
            except Full:
                raise InputError("the model has max_canopies canopies; raise that or t2") from None
            finally:
                self.model.groups[""].t1 = self.t1
        return self

    def sample(self, canopies: Sequence[str], places: Ints) -> tuple[Ints, list[str], Values]:
        owners, ids, values = super().sample(canopies, places)
        return owners, list(map(str, ids)), values.astype(np.result_type(values, np.float64), copy=False)


class Stream:
    """The rows so far, and what follows from them, which is worked out when first asked for.

    Until the warm-up is over the rows are held, and the model is that of a stream that ends with them. So the
    canopies never depend on how the rows were split between calls.
    """

    def __init__(self, settings: Settings, first: Matrix) -> None:
        self.sparse = sparse.issparse(first) or settings.canopy.metric == "jaccard"
        self.rows = SparseRows() if self.sparse else DenseRows()
        self._settings, self._seen = settings, 0
        given = "auto" not in (settings.canopy.t1, settings.canopy.t2) and settings.input.scale == "none"
        self._warmup = 0 if given else settings.canopy.warmup
        self._held: list[Matrix] = []
        # This checks the rows of the warm-up, for which any thresholds serve. With no warm-up it is final.
        rough = settings if given else replace(settings, canopy=replace(settings.canopy, t1=1.0, t2=1.0))
        self._first_shape = self.rows.settle(rough, first[:_FIRST_ROWS])
        if given:
            self._learner = _Learner(self._first_shape)

    def learn(self, matrix: Matrix) -> None:
        """Learns every row, or if one is bad, none."""
        warming = self._seen < self._warmup
        matrix = matrix.copy()
        pieces = self._checked(self._first_shape if warming else self._learner.shape, matrix)
        for stale in ("numbers", "labels", *["_learner"] * warming):
            self.__dict__.pop(stale, None)
        self._latest = matrix
        if warming:
            self._held.append(matrix)
        else:
            self._learner.take(pieces)
        self._seen += matrix.shape[0]
        if warming and self._seen >= self._warmup:
            self._learner, self._held = self._learner, []

    @property
    def local(self) -> _Learner:
        return self._learner.catch_up()

    @cached_property
    def _learner(self) -> _Learner:
        if self.sparse or any(map(sparse.issparse, self._held)):
            held = sparse.vstack(list(map(sparse.csr_array, self._held)), format="csr")
        else:
            held = self._held[0] if len(self._held) == 1 else np.vstack(self._held)
        local = _Learner(self.rows.settle(self._settings, held[: self._warmup]))
        local.take(self._pieces(local.shape, held))
        return local

    @property
    def centers(self) -> Centers:
        return self.local.model.groups[""]

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each cluster's label, after refining."""
        self.local.refine()
        for note in self.local.report.notes:
            warnings.warn(in_our_names(note), ConvergenceWarning, stacklevel=5)
        return {cluster: label for label, cluster in enumerate(self.local.clusters())}

    @cached_property
    def labels(self) -> Ints:
        return self.predict(self._latest)

    def predict(self, matrix: Matrix) -> Ints:
        numbers = {None: -1} | self.numbers
        clusters = chain.from_iterable(self.local.model.locate(values)[1] for values in self.pieces(matrix))
        return np.fromiter(map(numbers.__getitem__, clusters), np.int64, matrix.shape[0])

    def pieces(self, matrix: Matrix) -> Iterator[Values]:
        return self._pieces(self.local.shape, matrix)

    def _pieces(self, shape: Shape, matrix: Matrix) -> Iterator[Values]:
        """The rows as values, a bounded number at a time."""
        step = _ROWS_AT_ONCE if self.sparse else min(_ROWS_AT_ONCE, _NUMBERS_AT_ONCE // matrix.shape[1])
        for start in range(0, matrix.shape[0], step):
            values, problems = self.rows.values(shape, matrix[start : start + step])
            for row, reason in problems.items():
                raise InputError(f"row {start + row} of X: {reason}")
            yield values

    def _checked(self, shape: Shape, matrix: Matrix) -> Iterator[Values]:
        """`_pieces`, once all are known to be good. Only the first is kept meanwhile."""
        first = next(pieces := self._pieces(shape, matrix))
        deque(pieces, maxlen=0)
        return chain([first], self._pieces(shape, matrix[len(first) :]))
