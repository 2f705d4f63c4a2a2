"""Generated vectors, and the engine run on them with nothing tuned."""

import numpy as np

from stream_canopy import config
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import settle
from stream_canopy.spaces.documents import Documents


def mixture(rows, centers, spread=1.0, seed=0):
    random, centers = np.random.default_rng(seed), np.array(centers, np.float64)
    labels = random.integers(len(centers), size=rows)
    noise = random.normal(size=(rows, centers.shape[1])) * np.broadcast_to(spread, len(centers))[labels, None]
    return centers[labels] + noise, labels


def grid(columns, lines, step):
    return [(step * column, step * line) for column in range(columns) for line in range(lines)]


def batch_of(values):
    return Batch(list(map(str, range(len(values)))), values, np.zeros(len(values)))


def learnt(values, refine=None, **canopy):
    settings = config.build({"canopy": canopy, "refine": refine or {}})
    warmup = values[: settings.canopy.warmup].tolist()
    local = LocalModel(settle(settings, Documents([{"vector": row} for row in warmup])))
    local.learn(batch_of(values))
    local.refine()
    return local


def labels_of(local, values):
    labels = local.model.clusters_of(batch_of(values))
    assert None not in labels
    return np.array(labels)
