"""The engine as a scikit-learn estimator."""

from itertools import chain
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from stream_canopy.estimator.parameters import settings_from
from stream_canopy.estimator.rows import Matrix
from stream_canopy.estimator.stream import Stream
from stream_canopy.spaces.base import Floats, Ints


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
            settings, matrix = settings_from(self.__dict__), self._matrix(X, first=True)
            stream = Stream(settings, matrix)
            stream.learn(matrix)
            self._stream: Stream = stream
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

    def _fitted(self) -> Stream:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._stream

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
