"""What the center-based refinements cost: against batch k-means, by canopy count, and on the hot path."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks import vectors
from benchmarks.common import Options, Table, blobs, rate, seconds
from stream_canopy.refine.entry import unpack_labeller


def run(options: Options) -> Iterator[Table]:
    shrink = 200 if options.quick else 1
    for refine in ({}, {"clusters": 3}, {"method": "em"}):  # compiles the kernels
        vectors.cluster(generated(2000, 16, 20), refine)
    yield equal_k(options, shrink)
    yield saving(shrink)
    yield large(shrink)
    yield labelling(shrink)


def generated(rows: int, width: int, clusters: int) -> np.ndarray:
    return blobs(rows, width, clusters)[0].astype(np.float64)


def squared_error(rows: np.ndarray, labels: np.ndarray) -> float:
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(labels, column) / sizes for column in rows.T])
    return float(np.square(rows - means[labels]).sum())


def equal_k(options: Options, shrink: int) -> Table:
    columns = ("input", "k", "our error / KMeans'", "faiss's / KMeans'", "ours", "KMeans", "faiss")
    many = 1000 // shrink
    inputs = [("blobs 16", generated(200_000 // shrink, 16, many), many)]
    inputs.append(("blobs 128", generated(100_000 // shrink, 128, many), many))
    for name, count in (("sipu_birch1", 100), ("sipu_birch1", 1000), ("letter", 26), ("pendigits", 10)):
        if not options.quick and (data := vectors.labelled(options, name)):
            inputs.append((name, data[0][np.random.default_rng(0).permutation(len(data[0]))], count))
    return Table(
        "refinement-equal-k", columns, [[name, count, *race(rows, count)] for name, rows, count in inputs]
    )


def race(rows: np.ndarray, count: int) -> list[str]:
    """Each goes from the rows to their labels, so our time includes the thresholds and the canopies."""
    import faiss
    from sklearn.cluster import KMeans

    narrow, found = rows.astype(np.float32), []

    def with_faiss() -> np.ndarray:
        model = faiss.Kmeans(rows.shape[1], count, min_points_per_centroid=1)
        model.train(narrow)
        return model.assign(narrow)[1]

    contestants = (
        partial(vectors.cluster, rows, {"clusters": count}),
        partial(KMeans(count, n_init=1, random_state=0).fit_predict, narrow),
        with_faiss,
    )
    times = [seconds(lambda work=work: found.append(work())) for work in contestants]
    ours, batch, theirs = (squared_error(rows, labels) for labels in found)
    return [f"{ours / batch:.3f}", f"{theirs / batch:.3f}", *(f"{taken:.2f} s" for taken in times)]


def saving(shrink: int) -> Table:
    table = Table("refinement-saving", ("canopies c", "overlap f", "f²/c", "distances taken / unrestricted"))
    rows = np.random.default_rng(0).random((60_000 // shrink, 2))
    for t2, ratio in ((0.08, 1.5), (0.04, 1.5), (0.02, 1.5), (0.01, 1.5), (0.02, 1.1), (0.02, 1.8)):
        local = vectors.learn(vectors.new_model(rows, {"clusters": "canopies"}, t1=ratio * t2, t2=t2), rows)
        local.refine()
        count, overlap = len(local.model), len(local.model.groups[""].search(rows).slots) / len(rows)
        share = local.report.distances / local.report.unrestricted
        table.rows.append([f"{count:,}", f"{overlap:.1f}", f"{overlap**2 / count:.2%}", f"{share:.2%}"])
    return table


def large(shrink: int) -> Table:
    table = Table("refinement-large", ("input", "method", "canopies", "groups", "clusters", "first", "next"))
    random = np.random.default_rng(0)
    topics = random.normal(size=(2000 // shrink, 24)) @ random.normal(size=(24, 384)) / 24**0.5
    embeddings = topics[random.integers(len(topics), size=110_000 // shrink)]
    embeddings += 0.8 * random.normal(size=embeddings.shape)
    square = random.random((400_000 // shrink, 2))
    far_apart, truth = blobs(300_000 // shrink, 16, 110_000 // shrink)
    for name, rows, groups, method, canopy in (
        ("uniform 2-d", square, 1, "kmeans", {"t1": 0.0035, "t2": 0.002}),
        ("uniform 2-d", square, 1, "em", {"t1": 0.0035, "t2": 0.002}),
        ("blobs 16", far_apart.astype(np.float64), len(set(truth)), "kmeans", {"t1": 3, "t2": 2.2}),
        (
            "topics 384-d, cosine",
            embeddings,
            len(topics),
            "kmeans",
            {"metric": "cosine", "t1": 0.4, "t2": 0.25},
        ),
    ):
        local, last = vectors.new_model(rows, {"method": method}, **canopy), len(rows) // 50
        times = [seconds(vectors.learn(local, part).refine) for part in (rows[:-last], rows[-last:])]
        counts = (f"{len(local.model):,}", f"{groups:,}", f"{len(local.clusters()):,}")
        table.rows.append([name, method, *counts, *(f"{taken:.1f} s" for taken in times)])
    return table


def labelling(shrink: int) -> Table:
    table = Table(
        "refinement-labels", ("input", "method", "canopy searches/s", "labels/s", "stored", "to load")
    )
    for width, clusters, method in (
        (2, 20, "kmeans"),
        (16, 1000, "kmeans"),
        (16, 20, "em"),
        (384, 100, "kmeans"),
    ):
        rows = generated(40_000 // shrink, width, clusters)
        local = vectors.learn(vectors.new_model(rows, {"method": method}), rows)
        local.refine()
        centers, labeller, batch = local.model.groups[""], local.model.labellers[""], rows[:5000]
        steps = (
            partial(centers.search, batch),
            partial(labeller.label, centers, batch, centers.search(batch)),
        )
        packed = labeller.pack()
        rates = [rate(len(batch) / seconds(step, 5)) for step in steps]
        loading = 1000 * seconds(partial(unpack_labeller, packed), 3)
        table.rows.append(
            [f"blobs {width}/{clusters}", method, *rates, f"{rate(len(packed))}B", f"{loading:.2f} ms"]
        )
    return table
