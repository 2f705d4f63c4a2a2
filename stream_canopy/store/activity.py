"""Each cluster's recent arrivals, for the dashboard and for `spiking` events."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stream_canopy.store.connection import Store
from stream_canopy.store.paging import get_many, set_many

BUCKETS, BUCKETS_PER_WINDOW = 120, 4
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
    rows["spiking"] &= passed < 2 * BUCKETS_PER_WINDOW  # a silent cluster has calmed down
    return rows


def write(store: Store, clusters: Sequence[str], rows: Activity) -> None:
    set_many(store, store.keys.activity, dict(zip(clusters, map(np.void.tobytes, rows), strict=True)))
