"""Labels records between agglomerative refinements, by canopy and then by nearest exemplar."""

from collections.abc import Callable
from functools import cached_property

import msgspec
import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.refine.clusters import Labeller, Report
from stream_canopy.refine.pairs import Meter
from stream_canopy.refine.restriction import Lists, spread
from stream_canopy.refine.slots import Places
from stream_canopy.spaces.base import Ints, Neighbours, Values

ROUNDS = 6  # of adding one exemplar for each cluster of a canopy, before adding every mislabelled record
MOST_TRIED = 256  # a canopy that needs more exemplars than this keeps all its records, untested


class Exemplars(msgspec.Struct, tag="exemplars"):
    """The stored form. Canopy i has the next `counts[i]` of `clusters` and `values`.

    A canopy that lies in one cluster has one entry, whose value is empty.
    """

    canopies: list[str] = []
    counts: list[int] = []
    clusters: list[str] = []
    values: list[bytes] = []


class ExemplarLabeller:
    """A record goes by its nearest canopy with a cluster; if it has several, by the nearest exemplar."""

    def __init__(self, stored: Exemplars) -> None:
        self.stored = stored
        self._places = Places(stored.canopies)
        self._starts = np.cumsum([0, *stored.counts])
        self._clusters = np.array([*stored.clusters, None], object)
        self._unpacked: tuple[Values, Ints] | None = None

    @cached_property
    def sole_clusters(self) -> dict[str, str]:
        canopies = zip(self.stored.canopies, self.stored.counts, self._starts.tolist(), strict=False)
        return {
            canopy: self.stored.clusters[start] if count == 1 else "" for canopy, count, start in canopies
        }

    def label(self, centers: Centers, values: Values, joined: Neighbours) -> list[str | None]:
        places = self._places.by_slot(centers)[joined.slots]
        covered = np.append(np.flatnonzero(places >= 0), len(places))
        first = covered[np.searchsorted(covered, joined.starts[:-1])]
        rows = np.flatnonzero(first < joined.starts[1:])
        places = places[first[rows]]
        entries = np.full(len(values), -1)
        entries[rows] = self._starts[places]
        if (mixed := self._starts[places + 1] - self._starts[places] > 1).any():
            entries[rows[mixed]] = self._nearest(centers, values[rows[mixed]], places[mixed])
        return list(self._clusters[entries].tolist())

    def shares(self, centers: Centers, values: Values, joined: Neighbours) -> list[dict[str, float]]:
        return [{cluster: 1.0} if cluster else {} for cluster in self.label(centers, values, joined)]

    def pack(self) -> bytes:
        return msgspec.msgpack.encode(self.stored)

    def _nearest(self, centers: Centers, values: Values, places: Ints) -> Ints:
        if self._unpacked is None:
            present = np.fromiter(map(bool, self.stored.values), np.bool_)
            self._unpacked = (
                centers.space.unpack(list(filter(None, self.stored.values))),
                present.cumsum() - 1,
            )
        exemplars, row_of = self._unpacked
        canopies, lists = np.unique(places, return_inverse=True)
        starts, entries = spread(self._starts, canopies)
        meter = Meter(centers.space, np.concatenate([exemplars[row_of[entries]], values]), Report())
        rows = len(entries) + np.arange(len(values))
        return entries[meter.nearest(rows, lists, Lists(starts, np.arange(len(entries))))[0]]


def unpack(packed: bytes) -> Labeller:
    return ExemplarLabeller(msgspec.msgpack.decode(packed, type=Exemplars))


def labeller_for(
    centers: Centers, values: Values, joined: Neighbours, labels: Ints
) -> Callable[[list[str]], Labeller]:
    """Makes, once the parts have ids, a labeller that gives each of these distinct records its own part."""

    def named(ids: list[str]) -> Labeller:
        homes = joined.slots[joined.starts[:-1]]
        rows = _condense(Meter(centers.space, values, Report()), homes, labels, len(centers.ids))
        # A canopy that is no record's nearest goes with the record that is nearest to it.
        bare = np.flatnonzero(np.bincount(homes, minlength=len(centers.ids))[joined.slots] == 0)
        bare = bare[np.argsort(joined.distances[bare], kind="stable")]
        bare = bare[np.unique(joined.slots[bare], return_index=True)[1]]
        held = Lists.of(
            np.concatenate([homes[rows], joined.slots[bare]]),
            np.concatenate([rows, np.searchsorted(joined.starts, bare, "right") - 1]),
            0,
        )
        counts = held.lengths()
        mixed = np.repeat(counts > 1, counts)
        packed = np.full(len(mixed), b"", object)
        packed[mixed] = np.array(centers.space.pack(values[held.items[mixed]]), object)
        return ExemplarLabeller(
            Exemplars(
                [centers.ids[slot] for slot in np.flatnonzero(counts).tolist()],
                counts[counts > 0].tolist(),
                [ids[part] for part in labels[held.items].tolist()],
                packed.tolist(),
            )
        )

    return named


def _condense(meter: Meter, homes: Ints, labels: Ints, slots: int) -> Ints:
    """Rows such that each record's nearest, among those of its canopy, has its label (Hart, 1968)."""
    cells = homes * (labels.max() + 1) + labels
    chosen = np.zeros(len(homes), np.bool_)
    wrong = np.arange(len(homes))
    rounds = 0
    while len(wrong):
        added = wrong[np.unique(cells[wrong], return_index=True)[1]] if rounds < ROUNDS else wrong
        chosen[added], rounds = True, rounds + 1
        chosen |= np.bincount(homes[chosen], minlength=slots)[homes] > MOST_TRIED
        held = Lists.of(homes[chosen], np.flatnonzero(chosen), slots)
        unsettled = (np.bincount(homes[added], minlength=slots) > 0) & (held.lengths() > 1)
        rows = np.flatnonzero(unsettled[homes] & ~chosen)
        wrong = rows[labels[meter.nearest(rows, homes[rows], held)[0]] != labels[rows]] if len(rows) else rows
    return np.flatnonzero(chosen)
