"""The canopy rule, one record at a time in float64, for every test to compare with."""

import numpy as np


def distances(centers, value, metric="euclidean"):
    """From one value to each row of `centers`."""
    if metric == "cosine":
        lengths = np.sqrt((centers * centers).sum(axis=1) * (value * value).sum())
        return np.clip(1 - (centers * value).sum(axis=1) / lengths, 0, 2)
    if metric == "manhattan":
        return np.abs(centers - value).sum(axis=1)
    if metric == "haversine":
        (lats, lons), (lat, lon) = np.radians(centers).T, np.radians(value)
        half = np.sin((lats - lat) / 2) ** 2 + np.cos(lats) * np.cos(lat) * np.sin((lons - lon) / 2) ** 2
        return 2 * 6_371_008.8 * np.arcsin(np.sqrt(np.minimum(half, 1)))
    return np.sqrt(((centers - value) ** 2).sum(axis=1))


def canopy_rule(values, t1, t2, metric="euclidean"):
    """The founders' rows; each row's canopies (0 is the first founded), nearest first; and each row's
    distance to the nearest earlier center, or None if there is none within t1."""
    values = np.asarray(values, np.float64)
    founders, joined, nearest = [], [], []
    for row, value in enumerate(values):
        apart = distances(values[founders], value, metric)
        near = sorted(np.flatnonzero(apart < t1).tolist(), key=apart.__getitem__)
        nearest.append(float(apart[near[0]]) if near else None)
        if not (apart < t2).any():
            near.insert(0, len(founders))
            founders.append(row)
        joined.append(near)
    return founders, joined, nearest
