"""The center-based methods: k-means and EM."""

from dataclasses import dataclass

import msgspec
import numpy as np

from stream_canopy.canopy.centers import Centers
from stream_canopy.config import Settings
from stream_canopy.refine.clusters import Labeller, Partition, Report, Sample
from stream_canopy.refine.restriction import Lists
from stream_canopy.spaces.base import Neighbours, Values


@dataclass
class PrototypeLabeller:
    cluster_of: dict[str, str]

    def label(self, centers: Centers, values: Values, joined: Neighbours) -> list[str | None]:
        known = [self.cluster_of.get(centers.ids[slot]) for slot in joined.slots]
        bounds = zip(joined.starts[:-1], joined.starts[1:], strict=True)
        return [next(filter(None, known[start:end]), None) for start, end in bounds]

    def shares(self, centers: Centers, values: Values, joined: Neighbours) -> list[dict[str, float]]:
        return [{cluster: 1.0} if cluster else {} for cluster in self.label(centers, values, joined)]

    def pack(self) -> bytes:
        return msgspec.msgpack.encode({"type": "prototypes", "clusters": self.cluster_of})


def unpack(packed: bytes) -> Labeller:
    return PrototypeLabeller(msgspec.msgpack.decode(packed)["clusters"])


def partition(
    centers: Centers, sample: Sample, joined: Neighbours, previous: Labeller | None, settings: Settings
) -> Partition:
    """One part for each chain of overlapping canopies."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    home = joined.slots[joined.starts[:-1]]
    links = (home[Lists(joined.starts, joined.slots).rows()], joined.slots)
    chain = connected_components(coo_array((np.ones(len(joined.slots)), links), (len(centers.ids),) * 2))[1]
    labels = np.unique(chain[home], return_inverse=True)[1]
    parts = {centers.ids[slot]: part for slot, part in zip(home, labels, strict=True)}
    return Partition(
        labels, lambda ids: PrototypeLabeller({key: ids[part] for key, part in parts.items()}), Report()
    )
