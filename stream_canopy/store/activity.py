"""Each cluster's recent arrivals, for the dashboard and for `spiking` events."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_canopy.store.connection import Store
from stream_canopy.store.paging import get_many

BUCKETS = 120
# `counts` has the arrivals in buckets of `width` seconds, of which the last is number `bucket` since 1970.
# Those before `since` say nothing of the cluster as it is now.
ACTIVITY = np.dtype(
    [("width", "<f8"), ("bucket", "<i8"), ("since", "<f8"), ("spiking", "?"), ("counts", "<f4", BUCKETS)]
)
Activity = NDArray[np.void]


def read(store: Store, clusters: Sequence[str], now: float) -> Activity:
    """Moved on so that each one's last bucket holds `now`. All zero for a cluster that has none."""
    packed, blank = get_many(store, store.keys.activity, clusters), bytes(ACTIVITY.itemsize)
    rows = np.frombuffer(b"".join(row or blank for row in packed), ACTIVITY).copy()
    known = rows["width"] > 0
    passed = np.zeros(len(rows), np.int64)
    passed[known] = np.maximum(0, now // rows["width"][known] - rows["bucket"][known])
    source = np.arange(BUCKETS) + passed[:, None]
    moved = np.take_along_axis(rows["counts"], np.minimum(source, BUCKETS - 1), axis=1)
    rows["counts"] = np.where(source < BUCKETS, moved, 0)
    rows["bucket"] += passed
    return rows


def write(store: Store, clusters: Sequence[str], rows: Activity) -> None:
    with store.redis() as client:
        for start in range(0, len(clusters), 2000):
            page = zip(clusters[start : start + 2000], rows[start:], strict=False)
            client.hset(store.keys.activity, mapping={cluster: row.tobytes() for cluster, row in page})
