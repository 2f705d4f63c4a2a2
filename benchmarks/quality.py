"""How right the clusters are with nothing tuned, beside peers that are given k or tuned on the labels."""

from collections.abc import Callable, Iterator

import numpy as np
from sklearn.cluster import Birch, KMeans, MiniBatchKMeans
from sklearn.metrics import adjusted_mutual_info_score as agreement

from benchmarks import vectors
from benchmarks.common import Options, Table, blobs

# The defaults were developed on these. Of the others, mnist_5k and kddcup99 each led to one later change.
SETS = (
    *("sipu_s1", "sipu_s3", "sipu_a1", "sipu_a3", "sipu_unbalance"),
    *("pendigits", "letter", "outdoor_stream", "news_minilm"),
)
OTHER_SETS = ("sipu_birch1", "mnist_5k", "shuttle", "tweets_minilm", "kddcup99_10pct")
SCORED = 20_000  # rows of a set that count for its score
# "best peer" is the best of the three streaming peers before it.
COLUMNS = (
    "set",
    "true k",
    "our k",
    "ours",
    "MiniBatchKMeans",
    "Birch",
    "DBSTREAM",
    "best peer",
    "batch k-means",
)

Peer = Callable[[np.ndarray, float], np.ndarray]  # rows and a threshold -> labels


def run(options: Options) -> Iterator[Table]:
    yield compare("quality", options, SETS, shuffles=3)
    yield compare("quality-other", options, OTHER_SETS, shuffles=1)
    yield order_and_time(options)


def compare(key: str, options: Options, names: tuple[str, ...], shuffles: int) -> Table:
    found = {name: data for name in names if not options.quick and (data := vectors.labelled(options, name))}
    if not found:
        rows, truth = blobs(300, 2, 4)
        found = {"generated": (rows.astype(np.float64), truth, "euclidean")}
    table, scores = Table(key, COLUMNS), []
    for name, (rows, truth, metric) in found.items():
        counts, score = contest(rows, truth, metric, shuffles)
        score = np.insert(score, 4, np.nanmax(score[1:4]))
        scores.append(score)
        ours = f"{min(counts)} to {max(counts)}" if len(set(counts)) > 1 else counts[0]
        table.rows.append([name, len(set(truth)), ours, *map(figure, score)])
    table.rows.append(["mean", "", "", *map(figure, np.mean(scores, axis=0))])
    return table


def contest(rows: np.ndarray, truth: np.ndarray, metric: str, shuffles: int) -> tuple[list[int], np.ndarray]:
    """Our numbers of clusters, and each contestant's mean score. Peers are tuned on the first shuffle."""
    count, counts, scores = len(set(truth)), [], []
    radius = np.sqrt(np.median([rows[truth == label].var(axis=0).sum() for label in set(truth)]))
    grids: dict[Peer, list[float]] = {birch: [radius * factor for factor in (0.6, 0.8, 1, 1.25)]}
    if rows.shape[1] == 2 and len(rows) <= SCORED:
        grids[dbstream] = [radius * factor for factor in (0.7, 1, 1.4)]
    for seed in range(shuffles):
        order = np.random.default_rng(seed).permutation(len(rows))
        shuffled, expected = rows[order], truth[order][:SCORED]
        ours = vectors.cluster(shuffled, metric=metric)
        counts.append(len(set(ours)))
        tuned = {birch: np.nan, dbstream: np.nan}
        for peer, grid in grids.items():
            tuned[peer], best = max((agreement(expected, peer(shuffled[:SCORED], t)), t) for t in grid)
            grids[peer] = [best]
        mini, batch = (
            agreement(expected, kind(count, n_init=1, random_state=seed).fit_predict(shuffled)[:SCORED])
            for kind in (MiniBatchKMeans, KMeans)
        )
        scores.append([agreement(expected, ours[:SCORED]), mini, *tuned.values(), batch])
    return counts, np.mean(scores, axis=0)


def birch(rows: np.ndarray, threshold: float) -> np.ndarray:
    return Birch(threshold=threshold, n_clusters=None).fit_predict(rows)


def dbstream(rows: np.ndarray, threshold: float) -> np.ndarray:
    from river.cluster import DBSTREAM

    model = DBSTREAM(clustering_threshold=threshold, fading_factor=1e-4, cleanup_interval=500)
    records = [dict(enumerate(row)) for row in rows.tolist()]
    for record in records:
        model.learn_one(record)
    return np.array([model.predict_one(record) for record in records])


def order_and_time(options: Options) -> Table:
    columns = ("stream", "shuffled", "sorted by label", "refined 10 times on the way", "kept their cluster")
    table, streams = Table("quality-streams", (*columns, "at worst", "steps under 99%")), {}
    for width in (2, 16):
        rows, truth = blobs(600 if options.quick else 120_000, width, 10, seed=1)
        streams[f"blobs {width}/10"] = rows.astype(np.float64), truth, "euclidean"
    for name in () if options.quick else ("sipu_birch1", "letter", "kddcup99_10pct", "shuttle"):
        if data := vectors.labelled(options, name):
            streams[name] = data
    if "letter" in streams:
        streams["letter, from 2,000 records"] = streams["letter"]
    for name, (rows, truth, _) in streams.items():
        order = np.random.default_rng(0).permutation(len(rows))
        rows, truth = rows[order], truth[order]
        by_label = np.argsort(truth, kind="stable")
        local, scored, kept = vectors.new_model(rows), rows[:SCORED], []
        # As in the daemon, only a slow stream is refined before the end of the warm-up.
        warmup = 2000 if "2,000" in name else local.shape.settings.canopy.warmup
        first = max(len(rows) // 10, min(len(rows) // 2, warmup))
        vectors.learn(local, rows[:first]).refine()
        for piece in np.array_split(rows[first:], 9):
            before = vectors.labels(vectors.learn(local, piece), scored)
            local.refine()
            kept.append((vectors.labels(local, scored) == before).mean())
        outcomes = (
            vectors.cluster(rows),
            vectors.cluster(rows[by_label])[np.argsort(by_label)],
            vectors.labels(local, scored),
        )
        scores = [figure(agreement(truth[:SCORED], found[:SCORED])) for found in outcomes]
        under = f"{sum(share < 0.99 for share in kept)} of {len(kept)}"
        table.rows.append([name, *scores, f"{np.median(kept):.1%}", f"{min(kept):.1%}", under])
    return table


def figure(score: float) -> str:
    return "" if np.isnan(score) else f"{score:.3f}"
