"""Labels new records by the prototypes in their canopies."""

from functools import cached_property
from itertools import pairwise

import msgspec
import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.refine.centered.gaussians import responsibilities
from stream_canopy.refine.centered.geometry import Prototypes, cheapest
from stream_canopy.refine.centered.points import coordinates, nearest_canopies
from stream_canopy.refine.centered.standing import Memory
from stream_canopy.refine.restriction import Lists, reach
from stream_canopy.refine.slots import Places
from stream_canopy.spaces.base import Floats, Ints, Neighbours, Values

_LEAST_SHARE = 1e-6


class _Packed(msgspec.Struct, tag="prototypes"):
    """Arrays are little-endian: 4-byte integers, and floats of 8 bytes unless `means_type` says 4."""

    memory: Memory
    clusters: list[str]
    canopies: list[str]
    starts: bytes
    placed: bytes
    owners: bytes
    width: int
    means_type: str
    means: memoryview  # the bulk of a large model, which is then read with no copy
    factors: bytes
    offsets: bytes


class PrototypeLabeller:
    """`placed` holds the prototypes in each of `canopies`, and `clusters` the id of each cluster."""

    def __init__(
        self, prototypes: Prototypes, clusters: list[str], canopies: list[str], placed: Lists, memory: Memory
    ) -> None:
        self.prototypes, self.memory = prototypes, memory
        self._clusters, self._canopies, self._placed = clusters, canopies, placed
        self._names = np.array([*clusters, None], object)[np.append(prototypes.clusters, -1)]
        self._places = Places(canopies)

    @cached_property
    def sole_clusters(self) -> dict[str, str]:
        names, spans = self._names[self._placed.items].tolist(), pairwise(self._placed.starts.tolist())
        return {
            canopy: names[start] if len(set(names[start:end])) == 1 else ""
            for canopy, (start, end) in zip(self._canopies, spans, strict=True)
        }

    def label(self, centers: Centers, values: Values, joined: Neighbours) -> list[str | None]:
        candidates = self.candidates(centers, nearest_canopies(joined))
        lengths = candidates.lengths()
        chosen = np.where(lengths > 0, np.append(candidates.items, -1)[candidates.starts[:-1]], -1)
        if len(contested := np.flatnonzero(lengths > 1)):
            if 2 * len(contested) > len(values):
                chosen = self._choose(coordinates(centers, values), candidates)
            else:
                chosen[contested] = self._choose(
                    coordinates(centers, values[contested]), candidates.take(contested)
                )
        names: list[str | None] = self._names[chosen].tolist()
        return names

    def shares(self, centers: Centers, values: Values, joined: Neighbours) -> list[dict[str, float]]:
        if not self.prototypes.gaussian:
            return [{} if name is None else {name: 1.0} for name in self.label(centers, values, joined)]
        candidates = self.candidates(centers, nearest_canopies(joined))
        covered = candidates.take(np.flatnonzero(candidates.lengths()))
        shares = responsibilities(covered, self.prototypes.costs(coordinates(centers, values), candidates))[0]
        rows = candidates.rows()
        order = np.lexsort((candidates.items, -shares, rows))
        order = order[shares[order] >= _LEAST_SHARE]
        rows, shares = rows[order], shares[order]
        shares /= np.bincount(rows, shares)[rows]
        pairs = list(zip(self._names[candidates.items[order]].tolist(), shares.tolist(), strict=True))
        return [
            dict(pairs[start:end]) for start, end in pairwise(np.searchsorted(rows, range(len(values) + 1)))
        ]

    def candidates(self, centers: Centers, canopies: Lists) -> Lists:
        return reach(canopies.starts, self._places.by_slot(centers)[canopies.items], self._placed)

    def _choose(self, rows: Floats, candidates: Lists) -> Ints:
        return cheapest(candidates, self.prototypes.costs(rows, candidates))[0]

    def pack(self) -> bytes:
        means, owners, factors, offsets = self.prototypes
        means = np.ascontiguousarray(means, means.dtype.newbyteorder("<"))
        return msgspec.msgpack.encode(
            _Packed(
                self.memory,
                self._clusters,
                self._canopies,
                self._placed.starts.astype("<i4").tobytes(),
                self._placed.items.astype("<i4").tobytes(),
                owners.astype("<i4").tobytes(),
                means.shape[1],
                means.dtype.str,
                means.data.cast("B"),
                factors.astype("<f8").tobytes(),
                offsets.astype("<f8").tobytes(),
            )
        )


def unpack(packed: bytes) -> PrototypeLabeller:
    stored = msgspec.msgpack.decode(packed, type=_Packed)
    starts, placed, owners = (
        np.frombuffer(part, "<i4").astype(np.int64) for part in (stored.starts, stored.placed, stored.owners)
    )
    means = np.frombuffer(stored.means, stored.means_type)
    prototypes = Prototypes(
        means.astype(means.dtype.type).reshape(len(owners), stored.width),
        owners,
        np.frombuffer(stored.factors, "<f8").astype(np.float64).reshape(len(owners), -1, stored.width),
        np.frombuffer(stored.offsets, "<f8").astype(np.float64),
    )
    return PrototypeLabeller(
        prototypes, stored.clusters, stored.canopies, Lists(starts, placed), stored.memory
    )
