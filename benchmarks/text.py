"""Text and logs: accuracy and speed beside Drain3 and scikit-learn, and the inverted index as it grows."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib.metadata import version

import numpy as np
import pandas as pd
from drain3 import TemplateMiner
from drain3.template_miner_config import TemplateMinerConfig
from sklearn.cluster import MiniBatchKMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import normalized_mutual_info_score

from benchmarks.common import Options, Table, rate, seconds
from benchmarks.log_lines import log_lines
from stream_canopy import config
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import settle
from stream_canopy.spaces.documents import Documents
from stream_canopy.spaces.tokens.space import objects

SYSTEMS = ("android", "apache", "bgl", "hdfs", "linux", "openssh", "openstack", "windows")
BATCH = 10_000


def run(options: Options) -> Iterator[Table]:
    logs = {name: read(options, f"log_{name}") for name in SYSTEMS if options.find(f"text/log_{name}.csv.gz")}
    for kind in ("log", "text"):
        clusters(kind, log_lines(500, 20)[0])  # compiles
    yield log_accuracy(logs)
    yield log_speed(logs, options.quick)
    yield topics(options)
    yield index_growth(options.quick)


def read(options: Options, name: str) -> pd.DataFrame:
    rows = 1000 if options.quick else None
    return pd.read_csv(options.find(f"text/{name}.csv.gz"), dtype=str, keep_default_na=False, nrows=rows)


def learn(kind: str, documents: Documents, ids: list[str], warmup: int = 10_000) -> LocalModel:
    """All that the daemon's engine does: settle, read and assign in batches, and refine."""
    model = LocalModel(
        settle(config.build({"input": {"kind": kind}, "canopy": {"warmup": warmup}}), documents)
    )
    for start in range(0, len(documents), BATCH):
        values = model.shape.space.read(documents.take(range(len(documents))[start : start + BATCH]))[0]
        model.learn(Batch(ids[start : start + BATCH], values, np.zeros(len(values))))
    model.refine()
    return model


def messages(texts: Sequence[str]) -> tuple[Documents, list[str]]:
    return Documents([{"text": text} for text in texts]), list(map(str, range(len(texts))))


def clusters(kind: str, texts: Sequence[str], warmup: int = 10_000) -> list[str | None]:
    documents, ids = messages(texts)
    model = learn(kind, documents, ids, warmup)
    return model.model.clusters_of(Batch(ids, model.shape.space.read(documents)[0], np.zeros(len(ids))))


def drain(lines: Sequence[str]) -> list[int]:
    add = TemplateMiner(config=TemplateMinerConfig()).add_log_message
    return [add(line)["cluster_id"] for line in lines]


def grouping_accuracy(labels: Sequence[object], found: Sequence[object]) -> float:
    """The share of lines whose cluster holds exactly the lines of their template."""
    pairs = pd.DataFrame({"label": list(labels), "found": list(map(str, found))})
    whole = pairs.groupby("label")["found"].transform("nunique") == 1
    return float((whole & (pairs.groupby("found")["label"].transform("nunique") == 1)).mean())


def log_accuracy(logs: dict[str, pd.DataFrame]) -> Table:
    ours = partial(clusters, "log")
    ways: dict[str, tuple[Callable[[list[str]], Sequence[object]], str, bool]] = {
        "stream-canopy": (ours, "text", False),
        "shuffled": (ours, "text", True),
        "warm-up of 100 lines": (partial(ours, warmup=100), "text", False),
        f"Drain3 {version('drain3')}": (drain, "text", False),
        "stream-canopy, with headers": (ours, "raw", False),
        "Drain3, with headers": (drain, "raw", False),
    }
    scores: dict[str, list[float]] = {name: [] for name in logs}
    for name, frame in logs.items():
        for group, column, shuffled in ways.values():
            rows = frame.sample(frac=1, random_state=0) if shuffled else frame
            scores[name].append(grouping_accuracy(rows["label"], group(rows[column].tolist())))
    if scores:
        scores["mean"] = np.mean(list(scores.values()), axis=0).tolist()
    rows = [[name, *(f"{score:.3f}" for score in row)] for name, row in scores.items()]
    return Table("log-accuracy", ["system", *ways], rows)


def redrawn(lines: list[str], count: int) -> list[str]:
    """Lines drawn at random, each with new digits in place of every run of three or more."""
    generator, number = random.Random(0), re.compile(r"\d{3,}")

    def digits(old: re.Match[str]) -> str:
        return str(generator.randrange(10 ** len(old[0]))).zfill(len(old[0]))

    return [number.sub(digits, line) for line in generator.choices(lines, k=count)]


def log_speed(logs: dict[str, pd.DataFrame], quick: bool) -> Table:
    count = 5000 if quick else 1_000_000
    inputs = {"1,000 generated templates": lambda: log_lines(count, 1000)[0]}
    if logs:
        public = pd.concat(logs.values())["text"].tolist()
        inputs["the public systems mixed, numbers redrawn"] = lambda: redrawn(public, count)
    table = Table("log-speed", ["lines", "distinct", "stream-canopy, lines/s", "Drain3, lines/s", "ratio"])
    for name, make in inputs.items():
        lines = make()
        ours, theirs = seconds(partial(learn, "log", *messages(lines)), 2), seconds(partial(drain, lines))
        distinct = f"{len(set(lines)) / count:.0%}"
        table.rows.append([name, distinct, rate(count / ours), rate(count / theirs), f"{theirs / ours:.1f}x"])
    return table


def k_means(texts: Sequence[str], k: int) -> Sequence[int]:
    return MiniBatchKMeans(k, random_state=0).fit_predict(TfidfVectorizer().fit_transform(texts))


def topics(options: Options) -> Table:
    peer = "TF-IDF and MiniBatchKMeans given k"
    table = Table("text-topics", ["texts", "order", "NMI", "clusters", "texts/s", f"{peer}: NMI", "texts/s"])
    for name in ("news", "tweets"):
        if not options.find(f"text/{name}.csv.gz"):
            continue
        frame = read(options, name)
        for order, rows in (("published", frame), ("shuffled", frame.sample(frac=1, random_state=0))):
            texts, labels, found = rows["text"].tolist(), rows["label"], []
            groupings = partial(clusters, "text", texts), partial(k_means, texts, labels.nunique())
            speeds = [rate(len(texts) / seconds(lambda: found.append(group()))) for group in groupings]  # noqa: B023
            ours, theirs = (f"{normalized_mutual_info_score(labels, each):.3f}" for each in found)
            table.rows.append([name, order, ours, len(set(found[0])), speeds[0], theirs, speeds[1]])
    return table


def index_growth(quick: bool) -> Table:
    """Texts of 3 words that all share and 9 from a vocabulary of two million, even or by Zipf's law."""
    sizes, queries, vocabulary = (1000, 3000) if quick else (10_000, 100_000, 1_000_000), 1000, 2_000_000
    table = Table("text-index", ["other words", "radius", *(f"µs at {size:,} centers" for size in sizes)])
    for name in ("even", "Zipf"):
        draws = np.random.default_rng(0).random((sizes[-1] + queries, 9))
        words = (draws * vocabulary if name == "even" else vocabulary**draws).astype(np.int64)
        texts = objects([f"in all texts {row.tolist()}" for row in words])
        shape = settle(config.build({"input": {"kind": "text"}}), messages(texts[:10_000])[0])
        index = shape.space.index()
        taken: dict[float, list[str]] = {0.3: [], 0.6: []}
        for size in sizes:
            index.add(texts[len(index) : size])
            for radius, row in taken.items():
                search = partial(index.search, texts[-queries:], radius)
                row.append(f"{seconds(search, 2) / queries * 1e6:.1f}")
        table.rows += [[name, radius, *row] for radius, row in taken.items()]
    return table
