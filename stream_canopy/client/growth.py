"""How many records each cluster has gained lately."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_canopy.store import activity
from stream_canopy.store.connection import Store

# Two spike windows. Arrivals are counted at refinements, which may be a whole window apart.
_RECENT_BUCKETS = 8
_CLUSTERS_AT_ONCE = 5000


def arrivals(store: Store, clusters: Sequence[str]) -> list[dict[str, Any] | None]:
    rows = activity.read(store, clusters, time.time())
    return [
        {
            "cluster": cluster,
            "counts": row["counts"].astype(float).round(1).tolist(),
            "seconds": float(row["width"]),
            "until": float((row["bucket"] + 1) * row["width"]),
            "recent": round(gain),
            "recent_seconds": float(row["width"] * _RECENT_BUCKETS),
            "spiking": bool(row["spiking"] and gain),
        }
        if row["width"]
        else None
        for cluster, row, gain in zip(clusters, rows, _gains(rows), strict=True)
    ]


def fastest(store: Store, clusters: Sequence[str], limit: int) -> list[dict[str, Any]]:
    with store.redis() as client:
        watched = {cluster.decode() for cluster in client.hkeys(store.keys.activity)}
    clusters, gains, now = [cluster for cluster in clusters if cluster in watched], [], time.time()
    for start in range(0, len(clusters), _CLUSTERS_AT_ONCE):
        gains += _gains(activity.read(store, clusters[start : start + _CLUSTERS_AT_ONCE], now))
    ranked = np.argsort(-np.array(gains), kind="stable")[:limit]
    return list(filter(None, arrivals(store, [clusters[at] for at in ranked if gains[at] > 0.5])))


def _gains(rows: activity.Activity) -> list[float]:
    return list(rows["counts"][:, -_RECENT_BUCKETS:].sum(axis=1).tolist())
