"""The commands that read files, as whole processes, beside a pandas and scikit-learn script."""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd

from benchmarks.common import MAXRSS_BYTES, Options, Table, blobs
from benchmarks.people import people

COMMAND = (sys.executable, "-m", "stream_canopy")
# What a user would write instead. It is told k, which `cluster` has to find.
PEER = """
import sys
import numpy as np, pandas as pd
from sklearn.cluster import MiniBatchKMeans

path, k = sys.argv[1], int(sys.argv[2])
if path.endswith(".npy"):
    X = np.load(path)
elif path.endswith(".jsonl"):
    X = np.stack(pd.read_json(path, lines=True)["vector"])
elif path.endswith(".parquet"):
    X = pd.read_parquet(path).to_numpy()
elif path.endswith((".log", ".txt")):
    from sklearn.feature_extraction.text import TfidfVectorizer
    X = TfidfVectorizer(token_pattern=r"\\b[a-z]\\w+").fit_transform(open(path))
else:
    X = pd.read_csv(path).to_numpy()
labels = MiniBatchKMeans(k, random_state=0).fit_predict(X)
frame = pd.DataFrame({"id": np.arange(len(labels)), "cluster": labels})
frame.to_json(sys.stdout, orient="records", lines=True)
"""
# A child's peak memory starts at its parent's, so a small process starts it and reports.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""
VECTOR_FORMATS = ("csv", "csv.gz", "jsonl", "parquet", "npy")


def measure(*command: object) -> tuple[float, float]:
    """Seconds and peak megabytes. A run that had to compile kernels is made again."""
    for _ in range(2):
        start = time.perf_counter()
        done = subprocess.run([sys.executable, "-S", "-c", MEASURE, *map(str, command)], capture_output=True)
        wall = time.perf_counter() - start
        if done.returncode:
            raise RuntimeError(done.stderr.decode())
        if b"Compiling" not in done.stderr:
            break
    cpu, peak = map(float, done.stdout.split())
    return cpu if os.environ.get("BENCHMARK_CLOCK") == "cpu" else wall, peak * MAXRSS_BYTES / 1e6


def write_vectors(path: Path, rows: int, dimensions: int, clusters: int) -> None:
    import pyarrow as pa
    from pyarrow import csv

    matrix = blobs(rows, dimensions, clusters)[0]
    frame = pd.DataFrame(matrix, columns=[f"x{column}" for column in range(dimensions)])
    if path.suffix == ".npy":
        np.save(path, matrix)
    elif path.suffix == ".parquet":
        frame.to_parquet(path)
    elif path.suffix == ".jsonl":
        records = ({"id": row, "vector": vector.tolist()} for row, vector in enumerate(matrix))
        path.write_bytes(msgspec.json.Encoder().encode_lines(records))
    else:
        with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
            csv.write_csv(pa.table(frame), file)


def write_lines(path: Path, rows: int, topics: int) -> None:
    """A log line is its topic's words and two numbers; a text is six words of its topic and four of any."""
    random = np.random.default_rng(0)
    words = np.array(
        ["".join(word) for word in random.choice(list("ghijklmnopqrstuvwxyz"), (20 * topics, 6))]
    )
    firsts = 10 * random.integers(topics, size=(rows, 1))
    if path.suffix == ".log":
        numbers = random.integers(10**6, size=(rows, 2)).astype(str)
        lines = np.hstack([words[firsts + np.arange(8)], numbers])
    else:
        own, filler = random.integers(10, size=(rows, 6)), random.integers(len(words), size=(rows, 4))
        lines = words[np.hstack([firsts + own, filler])]
    path.write_text("".join(" ".join(line) + "\n" for line in lines.tolist()))


def inputs(folder: Path, options: Options) -> Iterator[tuple[str, int, Path, str, int | None]]:
    """Each input's name, rows, file, kind, and the peer's k if there is a peer."""
    for scale in (1,) if options.quick else (1, 500):
        rows, clusters = 1000 * scale, min(200, 10 * scale)
        for suffix in VECTOR_FORMATS if scale > 1 else VECTOR_FORMATS[:1]:
            write_vectors(path := folder / f"vectors.{suffix}", rows, 24, clusters)
            yield f"24-d vectors, .{suffix}", rows, path, "vector", clusters
        if options.quick:
            return
        write_vectors(path := folder / "wide.npy", rows // 10, 256, clusters)
        yield "256-d vectors, .npy", rows // 10, path, "vector", clusters
        write_lines(path := folder / "app.log", rows, clusters)
        yield "log lines", rows, path, "log", clusters
        write_lines(path := folder / "texts.txt", min(rows, 50_000), clusters)
        yield "short texts", min(rows, 50_000), path, "text", clusters
        pd.DataFrame(people(min(rows, 50_000))[0]).to_csv(path := folder / "people.csv", index=False)
        yield "person records, .csv", min(rows, 50_000), path, "record", None


def run(options: Options) -> Iterator[Table]:
    columns = ["input", "rows", "`cluster`, s", "MB", "pandas + MiniBatchKMeans given k, s", "MB", "speed-up"]
    clustering, others = Table("files", columns), Table("commands", ["command", "seconds", "MB"])
    with tempfile.TemporaryDirectory() as name:
        for title, rows, path, kind, k in inputs(Path(name), options):
            ours = measure(*COMMAND, "cluster", path, f"--set=input.kind={kind}")
            peer = measure(sys.executable, "-c", PEER, path, k) if k else None
            ratio = f"{peer[0] / ours[0]:.1f}x" if peer else "-"
            clustering.rows.append([title, f"{rows:,}", *cells(ours), *cells(peer), ratio])
            if path.name == "vectors.csv":
                tuned = measure(*COMMAND, "tune", path)
                others.rows.append([f"`tune`, {rows:,} rows of CSV", *cells(tuned)])
    others.rows.append(["`--help`", *cells(min(measure(*COMMAND, "--help") for _ in range(3)))])
    yield clustering
    yield others


def cells(measured: tuple[float, float] | None) -> Sequence[str]:
    return (f"{measured[0]:.2f}", f"{measured[1]:.0f}") if measured else ("-", "-")
