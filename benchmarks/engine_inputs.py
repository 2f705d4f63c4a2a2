"""The inputs of the engine suite."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

from benchmarks.common import Options, blobs


class Input(NamedTuple):
    name: str
    rows: np.ndarray  # float32, as faiss takes them
    t1: float
    t2: float
    metric: str = "euclidean"


def inputs(options: Options) -> Iterator[Input]:
    shrink = 50 if options.quick else 1
    sizes = (16, 1000, 500_000), (128, 1000, 200_000), (384, 10_000, 100_000), (32, 30, 500_000)
    for dimensions, clusters, rows in sizes:
        made = blobs(rows // shrink, dimensions, clusters)[0]
        yield Input(f"blobs {dimensions}/{clusters:,}", made, 3, 2.2)
    if not options.quick:
        yield from _public(options)
    for name, rows in _generated(shrink):
        # The same rule for all: one pair of rows in 1,000 is within t2, and four are within t1.
        t2, t1 = np.quantile(pdist(rows[:: max(1, len(rows) // 1500)]), [0.001, 0.004])
        yield Input(name, rows.astype(np.float32), float(t1), float(t2))


def tweets(options: Options) -> np.ndarray | None:
    path = options.find("vectors/tweets_minilm.npz")
    return path and np.load(path)["vectors"].astype(np.float32)


def _public(options: Options) -> Iterator[Input]:
    for name, t1, t2 in (
        ("sipu_birch1", 30_000, 20_000),
        ("kddcup99_10pct", 0.45, 0.3),
        ("letter", 6.5, 5),
        ("mnist_5k", 1800, 1500),
        ("shuttle", 15, 10),
    ):
        if path := options.find(f"vectors/{name}.csv.gz"):
            rows = pd.read_csv(path).drop(columns="label").to_numpy(float)
            if name.startswith("kddcup"):
                rows = (rows - rows.min(axis=0)) / np.maximum(np.ptp(rows, axis=0), 1e-9)
            yield Input(name, np.ascontiguousarray(rows, np.float32), t1, t2)
    if (rows := tweets(options)) is not None:
        yield Input("tweets_minilm", rows, 0.4, 0.3, "cosine")


def _generated(shrink: int) -> Iterator[tuple[str, np.ndarray]]:
    random = np.random.default_rng(7)
    many, some = 200_000 // shrink, 50_000 // shrink
    yield "random walk, 8-d", np.cumsum(random.normal(size=(many, 8)), axis=0)
    yield "curved sheet, 48-d", np.sin(random.random((many, 3)) @ random.normal(0, 4, (3, 48)))
    yield "skewed metrics, 24-d", random.lognormal(0, 1, (some, 24)) * np.geomspace(1, 0.01, 24)
    yield "fading spectrum, 200-d", random.normal(size=(some, 200)) / np.arange(1, 201)
    yield "uniform noise, 32-d", random.random((some, 32))
    yield "uniform noise, 512-d", random.random((some // 2, 512))
