"""The engine as a scikit-learn estimator."""

import re
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import chain
from typing import Any, Self, cast

import numpy as np
from msgspec.structs import replace
from scipy import sparse
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, assert_all_finite
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from stream_canopy import config
from stream_canopy.canopy import thresholds
from stream_canopy.canopy.centers import Centers
from stream_canopy.config import Settings
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.limits import Full
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import Shape, settle
from stream_canopy.errors import InputError, SettingsError
from stream_canopy.spaces.base import Floats, Ints, Values
from stream_canopy.spaces.dense import DenseSpace
from stream_canopy.spaces.documents import Columns
from stream_canopy.spaces.sparse import SparseSpace

Matrix = Any  # a NumPy array or a SciPy CSR matrix, with a record in each row

_SETTINGS = {
    "t1": "canopy.t1",
    "t2": "canopy.t2",
    "metric": "canopy.metric",
    "scale": "input.scale",
    "method": "refine.method",
    "n_clusters": "refine.clusters",
    "linkage": "refine.linkage",
    "distance_threshold": "refine.threshold",
    "outside": "refine.outside",
    "sample_size": "refine.sample",
    "warmup": "canopy.warmup",
    "index": "canopy.index",
    "max_canopies": "canopy.max",
}
_FIRST_ROWS, _ROWS_WAITING = 16, 2000
_ROWS_AT_ONCE, _NUMBERS_AT_ONCE = 1 << 16, 1 << 22


class CanopyClustering(ClusterMixin, BaseEstimator):
    """Canopy clustering (McCallum, Nigam and Ungar, 2000), on the engine of the stream-canopy daemon.

    Each row in turn joins every canopy whose center is nearer than `t1`, and founds one if no center is
    nearer than `t2`. A refinement then makes clusters from a bounded sample of each canopy.

    Parameters
    ----------
    t1, t2 : float or "auto"
        The loose and the tight threshold, with `t1 >= t2 > 0`.
    metric : {"euclidean", "cosine", "manhattan", "haversine", "jaccard"}
        Haversine takes latitude and longitude in degrees, and gives metres.
    scale : {"none", "standard", "range"}
        Puts the columns of dense input in like units. Thresholds are in those units.
    method : {"kmeans", "em", "agglomerative"}
    n_clusters : int, "auto" or "canopies"
        A number is met as nearly as the canopies allow, with a warning if it is not.
    linkage : {"average", "single"}
    distance_threshold : float or "auto"
        Where agglomerative merging stops.
    outside : bool
        For EM, lets the centers of other canopies stand in for their records.
    sample_size : int
        The most rows kept of each canopy.
    warmup : int
        `auto` thresholds and the scaling come from this many first rows.
    index : {"exact", "approximate"}
    max_canopies : int
        Learning stops with an error rather than pass this.

    Examples
    --------
    >>> model = CanopyClustering(t1=3, t2=1).partial_fit([[0.0], [2.0], [0.5], [9.0]])
    >>> model.canopy_centers_.tolist()
    [[0.0], [2.0], [9.0]]
    """

    def __init__(
        self,
        t1: float | str = "auto",
        t2: float | str = "auto",
        metric: str = "euclidean",
        *,
        scale: str = "none",
        method: str = "kmeans",
        n_clusters: int | str = "auto",
        linkage: str = "average",
        distance_threshold: float | str = "auto",
        outside: bool = False,
        sample_size: int = 64,
        warmup: int = 10_000,
        index: str = "exact",
        max_canopies: int = 1_000_000,
    ) -> None:
        self.t1 = t1
        self.t2 = t2
        self.metric = metric
        self.scale = scale
        self.method = method
        self.n_clusters = n_clusters
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.outside = outside
        self.sample_size = sample_size
        self.warmup = warmup
        self.index = index
        self.max_canopies = max_canopies

    def fit(self, X: Any, y: object = None) -> Self:
        """Starts over, runs the rule on the rows in order, and refines."""
        self.__dict__.pop("_stream", None)
        self.partial_fit(X)._stream.labels  # noqa: B018 - reading it refines
        return self

    def partial_fit(self, X: Any, y: object = None) -> Self:
        """Runs the rule on more rows. Clusters are refined when next asked for."""
        if self.__sklearn_is_fitted__():
            self._stream.learn(self._matrix(X))
        else:
            settings, matrix = self._settings(), self._matrix(X, first=True)
            stream = _Stream(settings, matrix)
            stream.learn(matrix)
            self._stream: _Stream = stream
        return self

    def predict(self, X: Any) -> Ints:
        """Each row's cluster, or -1 if it lies in no canopy."""
        return self._fitted().predict(self._matrix(X))

    # scikit-learn takes whatever has this method and sparse input for a classifier.
    @available_if(lambda self: not (self.__sklearn_is_fitted__() and self._stream.sparse))
    def predict_proba(self, X: Any) -> Floats:
        """`cluster_memberships` as a dense array, for a model of dense rows."""
        return self.cluster_memberships(X).toarray()

    def cluster_memberships(self, X: Any) -> sparse.csr_array:
        """Soft memberships, a column for each cluster. A row sums to 1, or to 0 if it lies in no canopy."""
        stream, matrix = self._fitted(), self._matrix(X)
        numbers = stream.numbers
        shares = list(chain.from_iterable(map(stream.local.model.shares, stream.pieces(matrix))))
        columns = [numbers[cluster] for own in shares for cluster in own]
        weights = [weight for own in shares for weight in own.values()]
        starts = np.cumsum([0, *map(len, shares)])
        return sparse.csr_array((weights, columns, starts), (len(shares), len(numbers)), np.float64)

    def canopy_memberships(self, X: Any) -> sparse.csr_array:
        """A sparse boolean matrix: which canopies, as in `canopy_centers_`, each row lies in."""
        stream = self._fitted()
        centers, blocks = stream.centers, []
        for starts, slots, _ in map(centers.search, stream.pieces(self._matrix(X))):
            shape = (len(starts) - 1, len(centers))
            blocks.append(sparse.csr_array((np.ones(len(slots), bool), slots, starts), shape))
        return sparse.vstack(blocks, format="csr").sorted_indices()

    @property
    def canopy_centers_(self) -> Matrix:
        """The rows that founded canopies, in that order."""
        stream = self._fitted()
        return stream.rows.matrix(
            stream.local.shape, stream.centers.index.values(stream.centers.live_slots())
        )

    @property
    def canopy_counts_(self) -> Ints:
        """How many rows were nearest to each canopy when they arrived."""
        stream = self._fitted()
        return stream.local.stats(list(stream.centers.slot_of))["count"].astype(np.int64)

    @property
    def t1_(self) -> float:
        return self._fitted().local.t1

    @property
    def t2_(self) -> float:
        return self._fitted().local.shape.t2

    @property
    def labels_(self) -> Ints:
        """The cluster of each row that was given last."""
        return self._fitted().labels

    @property
    def n_clusters_(self) -> int:
        return len(self._fitted().numbers)

    @property
    def cluster_ids_(self) -> list[str]:
        """An id for each label. Labels may shift after `partial_fit`; an id stays with its cluster."""
        return list(self._fitted().numbers)

    @property
    def cluster_centers_(self) -> Matrix:
        """Each cluster's mean, or for sparse input its most typical row."""
        stream = self._fitted()
        ids, events = stream.numbers, stream.local.clusters()
        return stream.rows.from_plain(stream.local.shape, [events[cluster]["center"] for cluster in ids])

    def __sklearn_is_fitted__(self) -> bool:
        return "_stream" in self.__dict__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _fitted(self) -> "_Stream":
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._stream

    def _settings(self) -> Settings:
        given = {key: getattr(self, name) for name, key in _SETTINGS.items()}
        try:
            return config.build({key: np.asarray(value).tolist() for key, value in given.items()})
        except SettingsError as error:
            raise SettingsError(_in_our_names(str(error))) from None

    def _matrix(self, X: Any, first: bool = False) -> Matrix:
        # scikit-learn's checks take longer than learning a row, so the usual case goes around them.
        usual = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f" and len(X)
        if (
            usual
            and not first
            and X.shape[1] == self.n_features_in_
            and not hasattr(self, "feature_names_in_")
        ):
            return X
        return validate_data(self, X, reset=first, accept_sparse="csr")


class _DenseRows:
    """Between matrices and the values of the dense space."""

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


class _SparseRows:
    """The same for the sparse space, which no message can reach and so has no `input.kind`."""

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


class _Learner(LocalModel):
    """A model that gives no assignments, and so learns with less work.

    Founders and each row's nearest canopy follow from t2 alone, so only refinements and queries search out to
    t1. A row's id is its number, and float32 rows stay so until a refinement reads them.
    """

    def __init__(self, shape: Shape) -> None:
        tight = copy(shape)
        tight.t1 = shape.t2
        super().__init__(tight)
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


class _Stream:
    """The rows so far, and what follows from them, which is worked out when first asked for.

    Until the warm-up is over the rows are held, and the model is that of a stream that ends with them. So the
    canopies never depend on how the rows were split between calls.
    """

    def __init__(self, settings: Settings, first: Matrix) -> None:
        self.sparse = sparse.issparse(first) or settings.canopy.metric == "jaccard"
        self.rows = _SparseRows() if self.sparse else _DenseRows()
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
            warnings.warn(_in_our_names(note), ConvergenceWarning, stacklevel=5)
        return {cluster: label for label, cluster in enumerate(self.local.clusters())}

    @cached_property
    def labels(self) -> Ints:
        return self.predict(self._latest)

    def predict(self, matrix: Matrix) -> Ints:
        numbers = {None: -1} | self.numbers
        clusters = chain.from_iterable(
            self.local.model.label("", values, self.centers.search(values)) for values in self.pieces(matrix)
        )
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


def _in_our_names(message: str) -> str:
    for name, key in _SETTINGS.items():
        message = re.sub(rf"{re.escape(key)}\b", name, message)
    return message
