"""`canopy.index: approximate`. faiss proposes the candidates, so a few neighbours are missed.

Float64 distances still confirm every candidate, so no canopy is joined wrongly. How widely faiss looks is
tuned on records that the exact sieve answered, and tuned again as the stream goes on.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import faiss
import numpy as np

from stream_canopy.spaces.base import Floats, Ints, Neighbours, Values
from stream_canopy.spaces.dense import choice
from stream_canopy.spaces.dense.arrays import spaced
from stream_canopy.spaces.dense.geometry import Geometry
from stream_canopy.spaces.dense.index import DenseIndex, Hint
from stream_canopy.spaces.dense.lens import Lens, Sketches
from stream_canopy.spaces.dense.sieve import Candidates, Sieve
from stream_canopy.spaces.neighbours import stack

RECALL = 0.993  # on the records tuned on, to leave a margin over 0.99
_FEWEST_CENTERS, _FEWEST_DIMENSIONS = 10_000, 32
_WORTH_APPROXIMATING = 100_000  # processor cycles for each record
_TUNING_PAIRS, _TUNING_ROWS = 4000, 500
_RETUNE_AFTER = 500_000  # records
_ADDED_AT_ONCE = 8192
_TRAINING_ROUNDS = 10


class Tuning(NamedTuple):
    probes: int  # cells read for each record
    limit: float  # on the squared distance between a record's sketch and a center's code


class Cells:
    """An inverted file of 4-bit product codes (faiss's IVF fast scan) over the centers' sketches."""

    def __init__(self, lens: Lens, cells: int) -> None:
        self.lens, self.size, self.tuning = lens, 0, Tuning(1, 0.0)
        self.placing_work = cells * lens.width / 12  # processor cycles to find a point's cells
        # The codes want the variance spread evenly over the axes.
        noise = np.random.default_rng(0).normal(size=(lens.width, lens.width))
        self._mixing = np.linalg.qr(noise)[0].astype(np.float32)
        # The cells' middles are coded too, since finding a record's cells is a third of a search.
        self._middles: Any = faiss.IndexPQFastScan(lens.width, lens.width // 2, 4)
        self._middles.pq.cp.min_points_per_centroid = 1  # or faiss warns of too few
        self._codes = faiss.IndexIVFPQFastScan(self._middles, lens.width, cells, lens.width // 2, 4)

    def train(self, centers: Floats) -> Iterator[float]:
        """Works in steps, and yields the cycles that each took."""
        cells = self._codes.nlist
        sample = self._mixed(self.lens.sketch(spaced(centers, 24 * cells))[0])
        means = faiss.Kmeans(self.lens.width, cells, niter=1, min_points_per_centroid=1)
        for _ in range(_TRAINING_ROUNDS):
            means.train(sample, init_centroids=means.centroids)
            yield len(sample) * self.placing_work
        self._middles.train(means.centroids)
        self._middles.add(means.centroids)
        self._codes.train(sample)

    def follow(self, centers: Floats, rows: int) -> None:
        for start in range(self.size, len(centers), _ADDED_AT_ONCE):
            self._codes.add(self._mixed(self.lens.sketch(centers[start : start + _ADDED_AT_ONCE])[0]))
        self.size = len(centers)

    def candidates(self, sketches: Sketches, reach: Floats) -> Candidates:
        probes, limit = self.tuning
        rows = min(len(sketches), max(16, (1 << 24) * self._codes.nlist // (probes * self.size)))
        self._codes.nprobe = probes
        starts, _, slots = self._codes.range_search(self._mixed(sketches[:rows]), limit)
        reading = probes * (1500 + self.size / self._codes.nlist * self.lens.width / 16)
        return Candidates(starts.astype(np.int64), slots, rows * (self.placing_work + reading))

    def tune(self, points: Floats, truth: Neighbours, centers: Floats, exact_work: float) -> Tuning | None:
        """The least search that finds enough of the true neighbours, if it is well worth it."""
        sketches, reach = self.lens.sketch(points)
        wanted = _pairs(truth.starts, truth.slots)
        some = spaced(wanted, 5 * _TUNING_PAIRS)
        coder: Any = self._codes.pq
        coded = coder.decode(
            coder.compute_codes(self._mixed(self.lens.sketch(centers[some & 0xFFFFFFFF])[0]))
        )
        apart = np.square(coded - self._mixed(sketches)[some >> 32]).sum(axis=1)
        self.tuning = Tuning(4, float(np.quantile(apart, 1 - (1 - RECALL) / 6)))
        while self.tuning.probes <= self._codes.nlist:
            starts, slots, sieving = self.candidates(sketches, reach)
            rows = len(starts) - 1
            if choice.search_work(self.lens, rows, sieving, len(slots)) > rows * exact_work / 2:
                break
            if np.isin(wanted[: truth.starts[rows]], _pairs(starts, slots)).mean() >= RECALL:
                return self.tuning
            self.tuning = Tuning(self.tuning.probes * 5 // 4, self.tuning.limit * 1.004)
        return None

    def _mixed(self, sketches: Sketches) -> Sketches:
        return sketches[:, : self.lens.width] @ self._mixing


class ApproximateIndex(DenseIndex):
    """Exact until that is slow. The cells are then built a step at a time, between searches."""

    def __init__(self, geometry: Geometry, hint: Hint) -> None:
        super().__init__(geometry, hint)
        self._cells: Cells | None = None
        self._building: Iterator[float] | None = None
        self._next_build = _FEWEST_CENTERS
        self._credit = 0.0  # cycles that building may take
        self._tunings: dict[float, Tuning | None] = {}  # by radius
        self._since_tuning = 0
        self._answered: dict[float, list[tuple[Floats, Neighbours]]] = {}  # exactly, by radius
        self._exact_work = 0.0

    def _tended_sieve(self, values: Values, radius: float) -> Sieve:
        centers = self._points[: self._size]
        slow = self._exact_work > _WORTH_APPROXIMATING and centers.shape[1] >= _FEWEST_DIMENSIONS
        if slow and not self._building and self._size >= self._next_build:
            self._building, self._next_build, self._credit = self._build(radius), 4 * self._size, 0.0
        while self._building and self._credit > 0:
            self._credit -= next(self._building)
        if self._cells:
            self._cells.follow(centers, len(values))
            if tuning := self._tuning(self._cells, centers, radius):
                self._cells.tuning = tuning
                return self._cells
        return super()._tended_sieve(values, radius)

    def _build(self, radius: float) -> Iterator[float]:
        centers = self._points[: self._size]
        width = min(max(_FEWEST_DIMENSIONS, centers.shape[1] // 32 * 16), 384)
        lens = Lens.plain(self._geometry.metric, centers, radius).turned(spaced(centers, 16 * width), width)
        cells = Cells(lens, min(4096, int(4.5 * math.sqrt(len(centers)))))
        yield from cells.train(centers)
        for end in range(_ADDED_AT_ONCE, len(centers), _ADDED_AT_ONCE):
            cells.follow(centers[:end], 0)
            yield _ADDED_AT_ONCE * cells.placing_work
        self._cells, self._building, self._tunings = cells, None, {}
        yield 0

    def _tuning(self, cells: Cells, centers: Floats, radius: float) -> Tuning | None:
        if self._since_tuning > _RETUNE_AFTER:
            self._tunings, self._since_tuning = {}, 0
        answered = self._answered.get(radius, [])
        rows, pairs = sum(len(part) for part, _ in answered), sum(len(truth.slots) for _, truth in answered)
        if rows >= _TUNING_ROWS and pairs >= _TUNING_PAIRS:
            points, truths = zip(*self._answered.pop(radius), strict=True)
            self._tunings[radius] = cells.tune(
                np.concatenate(points), stack(truths), centers, self._exact_work
            )
        return self._tunings.get(radius)

    def _note(self, sieve: Sieve, values: Values, radius: float, found: Neighbours, work: float) -> None:
        super()._note(sieve, values, radius, found, work)
        self._credit += 2 * work
        self._since_tuning += len(values)
        if sieve is not self._cells:
            self._exact_work = work / len(values)
            if self._cells and radius not in self._tunings and len(found.slots):
                # Rows with no neighbour say nothing about recall.
                rows = np.flatnonzero(np.diff(found.starts))
                truth = found._replace(starts=np.append(found.starts[rows], len(found.slots)))
                self._answered.setdefault(radius, []).append((self._geometry.points(values[rows]), truth))


def _pairs(starts: Ints, slots: Ints) -> Ints:
    """A number for each pair of a row and a slot."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts)) << 32 | slots
