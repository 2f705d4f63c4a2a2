"""The canopy rule on vectors, beside faiss's exact range search and scikit-learn's Birch."""

import math
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean, mean
from typing import NamedTuple
from unittest.mock import patch

import faiss
import numpy as np
from sklearn.cluster import Birch

from benchmarks.common import Options, Table, blobs, rate, seconds
from benchmarks.engine_inputs import Input, inputs, tweets
from stream_canopy import CanopyClustering, config
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import Shape, settle
from stream_canopy.spaces.base import CenterIndex, Neighbours
from stream_canopy.spaces.documents import Columns

BATCH = 10_000
CHART = Path(__file__).parent.parent / "docs" / "images" / "engine.png"


class Rates(NamedTuple):
    partial_fit: float
    assigning: float
    faiss: float
    birch: float


def batches(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]


def partial_fit(given: Input) -> CanopyClustering:
    model = CanopyClustering(t1=given.t1, t2=given.t2, metric=given.metric, max_canopies=10**7)
    for batch in batches(given.rows):
        model.partial_fit(batch)
    assert model.t1_ == given.t1  # reading this also learns any short batch that was waiting
    return model


def shape_of(given: Input, index: str = "exact") -> Shape:
    canopy = {"t1": given.t1, "t2": given.t2, "metric": given.metric, "index": index}
    return settle(config.build({"canopy": canopy}), Columns({"vector": given.rows[:2]}, 2))


def assign(given: Input, ids: list[str]) -> LocalModel:
    """What the daemon asks of the engine: every record's canopies out to t1, by name."""
    model = LocalModel(shape_of(given))
    for batch in batches(given.rows):
        model.learn(Batch(ids[: len(batch)], batch.astype(np.float64), np.zeros(len(batch))))
    return model


def race(given: Input) -> tuple[int, Rates]:
    count, dimensions = given.rows.shape
    ids = list(map(str, range(BATCH)))
    centers = partial_fit(given).canopy_centers_.astype(np.float32)
    # Between unit vectors, the squared distance is twice the cosine distance.
    t1, t2 = (math.sqrt(2 * t) if given.metric == "cosine" else t for t in (given.t1, given.t2))
    flat = faiss.IndexFlatL2(dimensions)
    flat.add(centers)
    # faiss takes as long over any row, so about half a second's worth is enough.
    asked = given.rows[:: 1 + count * len(centers) * (dimensions + 50) // (2 * 10**10)].copy()
    # It leaves BLAS unused on small batches, so it gets its rows both ways.
    searching = min(
        seconds(lambda parts=parts: [flat.range_search(rows, t1 * t1) for rows in parts], 2)
        for parts in (batches(asked), [asked])
    )
    first = given.rows[:BATCH]
    return len(centers), Rates(
        count / seconds(lambda: partial_fit(given), 3),
        count / seconds(lambda: assign(given, ids), 2),
        len(asked) / searching,
        len(first)
        / seconds(lambda: Birch(threshold=0.7 * t2, n_clusters=None, compute_labels=False).fit(first)),
    )


def against_peers(options: Options) -> Table:
    columns = ["input", "rows", "canopies", "`partial_fit`", "with assignments", "faiss", "Birch"]
    table, results = Table("engine", [*columns, "× faiss", "× best peer", "× best, with assignments"]), {}
    ratios = []
    for given in inputs(options):
        canopies, rates = race(given)
        best, results[given.name] = max(rates.faiss, rates.birch), rates
        ratios.append((rates.partial_fit / rates.faiss, rates.partial_fit / best, rates.assigning / best))
        sizes = f"{len(given.rows):,}", f"{canopies:,}"
        table.rows.append([given.name, *sizes, *map(rate, rates), *(f"{x:.1f}" for x in ratios[-1])])
    means = (f"**{geometric_mean(column):.1f}**" for column in zip(*ratios, strict=True))
    table.rows.append(["**geometric mean**", *[""] * (len(columns) - 1), *means])
    if options.data and not options.quick:
        draw(results)
    return table


def draw(results: dict[str, Rates]) -> None:
    from matplotlib.figure import Figure

    figure = Figure((8, 0.36 * len(results) + 1.2), layout="constrained")
    axes, names = figure.subplots(), list(results)[::-1]
    marks = (
        ("partial_fit", "o", "#1b6e4b"),
        ("with assignments", "o", "#8fcbaa"),
        ("faiss, look-up only", "s", "#4c72b0"),
        ("Birch", "^", "#c98a2b"),
    )
    for column, (label, marker, color) in enumerate(marks):
        axes.plot([results[name][column] for name in names], names, marker, color=color, label=label)
    axes.set(xscale="log", xlabel="records per second on one core")
    axes.xaxis.set_major_formatter(lambda value, _: rate(value))
    axes.grid(color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    CHART.parent.mkdir(exist_ok=True)
    figure.savefig(CHART, dpi=130)


def two_cores(options: Options) -> Table:
    table = Table("engine-cores", ["input", "one thread", "two threads", "gain"])
    for given in inputs(options):
        if given.name in ("blobs 16/1,000", "tweets_minilm", "uniform noise, 512-d"):
            rates = []
            for threads in ("1", "2"):
                with patch.dict(os.environ, OMP_NUM_THREADS=threads, BENCHMARK_CLOCK="wall"):
                    rates.append(len(given.rows) / seconds(partial(partial_fit, given), 3))
            table.rows.append([given.name, *map(rate, rates), f"{rates[1] / rates[0]:.2f}"])
    return table


def one_row(options: Options) -> Table:
    table = Table("engine-one-row", ["model", "`partial_fit`", "`match`"])
    count = 500 if options.quick else 10_000
    noise = np.random.default_rng(0).random((count + 4010, 128), np.float32)
    for given in (
        Input("blobs 16/1,000", blobs(count + 4010, 16, 1000)[0], 3, 2.2),
        Input(f"{count:,} canopies of 128-d noise", noise, 3.6, 3.3),
    ):
        known, new = given._replace(rows=given.rows[:count]), given.rows[count:, None].astype(np.float64)
        calls = partial_fit(known).partial_fit, assign(known, list(map(str, range(BATCH)))).model.match
        # The mean, over enough rows to include the learning that `partial_fit` saves up.
        times = (mean(seconds(partial(call, row)) for row in new) for call in calls)
        table.rows.append([given.name, *(f"{taken * 1e6:.0f} µs" for taken in times)])
    return table


_HOLDING = """
import sys, numpy as np
from stream_canopy import config
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.model import Model
from stream_canopy.engine.shape import settle
from stream_canopy.spaces.documents import Documents
ids = iter(range(10**9))
shape = settle(config.build({"canopy.t1": 1, "canopy.t2": 1}), Documents([{"vector": [0] * 384}]))
model, random = Model(shape, lambda count: [str(next(ids)) for _ in range(count)]), np.random.default_rng(0)
while len(model) < int(sys.argv[1]):
    rows = random.normal(size=(2000, 384)) / np.arange(2, 386) ** 0.5
    model.learn(Batch([""] * len(rows), rows, np.zeros(len(rows))))
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def memory(options: Options) -> Table:
    centers = 2000 if options.quick else 100_000
    peak = subprocess.check_output([sys.executable, "-c", _HOLDING, str(centers)], cwd=CHART.parents[2])
    row = [f"{centers:,} of 384 dimensions", f"{int(peak) * 1024 / 1e6:.0f} MB"]
    return Table("engine-memory", ["centers", "peak memory of the process"], [row])


def growth(options: Options) -> Table:
    table = Table("engine-growth", ["rows", "canopies", "time per record", "× the first", "longest batch"])
    sizes = [(10**6, 10**3), (10**6, 10**4), (10**6, 10**5), (3 * 10**6, 11 * 10**5)]
    first = 0.0
    partial_fit(Input("loads the kernels", blobs(5 * BATCH, 16, 1000)[0], 3, 2.2))
    for rows, clusters in [(10**4, 100), (10**4, 1000)] if options.quick else sizes:
        model = CanopyClustering(t1=3, t2=2.2, max_canopies=10**7)
        times = [seconds(partial(model.partial_fit, part)) for part in batches(blobs(rows, 16, clusters)[0])]
        each = sum(times) / rows
        first = first or each
        figures = f"{each * 1e6:.2f} µs", f"{each / first:.1f}", f"{max(times):.2f} s"
        table.rows.append([f"{rows:,}", f"{len(model.canopy_counts_):,}", *figures])
    return table


def approximate(embeddings: np.ndarray) -> Table:
    """Sixteen copies of real embeddings, each mirrored at random along the principal axes."""
    random = np.random.default_rng(0)
    given = Input("", embeddings @ np.linalg.eigh(embeddings.T @ embeddings)[1], 0.4, 0.3, "cosine")
    mirrors = random.choice([-1.0, 1.0], (16, embeddings.shape[1]))
    founders = partial_fit(given).canopy_centers_
    known = set(map(bytes, founders.astype(np.float32)))
    others = given.rows[[bytes(row) not in known for row in given.rows]]
    records = random.permutation(others)[:14_000] * mirrors[random.integers(16, size=14_000)]
    settling, asked = records[:-4000], records[-4000:]

    def measure(kind: str) -> tuple[float, np.ndarray, float]:
        index: CenterIndex = shape_of(given, kind).space.index()
        for mirror in mirrors:
            index.add(founders * mirror)
        pause = max(seconds(partial(index.search, part, given.t1)) for part in np.split(settling, 20))
        found: list[Neighbours] = []
        taken = seconds(lambda: found.append(index.search(asked, given.t1)), 2)
        starts, slots, _ = found[-1]
        return len(asked) / taken, np.repeat(np.arange(len(asked)), np.diff(starts)) << 32 | slots, pause

    results = {kind: measure(kind) for kind in ("exact", "approximate")}
    exact_rate, truth, _ = results["exact"]
    columns = ["index", "centers", "records a second", "× exact", "recall", "longest batch of 500"]
    table = Table("engine-approximate", columns)
    for kind, (speed, pairs, pause) in results.items():
        figures = rate(speed), f"{speed / exact_rate:.1f}", f"{np.isin(truth, pairs).mean():.3f}"
        table.rows.append([kind, f"{len(mirrors) * len(founders):,}", *figures, f"{pause:.1f} s"])
    return table


def run(options: Options) -> Iterator[Table]:
    for measure in (against_peers, two_cores, one_row, memory, growth):
        yield measure(options)
    if not options.quick and (embeddings := tweets(options)) is not None:
        yield approximate(embeddings)
