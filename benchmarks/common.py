"""What the suites share. A suite is a module with `def run(options) -> Iterator[Table]`."""

import os
import resource
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Options:
    data: Path | None = None  # the public data sets; rows that need them are left out without it
    quick: bool = False  # tiny inputs, to check that a suite runs

    def find(self, name: str) -> Path | None:
        return self.data / name if self.data and (self.data / name).exists() else None


@dataclass
class Table:
    key: str  # names its place in docs/benchmarks.md
    columns: Sequence[str]
    rows: list[Sequence[object]] = field(default_factory=list)

    def markdown(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The best of several runs. BENCHMARK_CLOCK=cpu counts this process's CPU time, for a busy machine."""
    clock = time.process_time if os.environ.get("BENCHMARK_CLOCK") == "cpu" else time.perf_counter
    taken = []
    for _ in range(repeats):
        start = clock()
        work()
        taken.append(clock() - start)
    return min(taken)


def peak_bytes() -> int:
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_BYTES


def rate(per_second: float) -> str:
    for unit, size in (("M", 1e6), ("k", 1e3)):
        if per_second >= 0.9995 * size:
            return f"{per_second / size:.3g}{unit}"
    return f"{per_second:.3g}"


def blobs(rows: int, dimensions: int, clusters: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian clusters of radius 1 whose centers span 12 dimensions, and their labels. Use t2 2.2, t1 3."""
    random = np.random.default_rng(seed)
    span = min(12, dimensions)
    basis = np.linalg.qr(random.normal(size=(dimensions, span)))[0]
    centers = (random.uniform(-10, 10, (clusters, span)) @ basis.T).astype(np.float32)
    labels = random.integers(clusters, size=rows)
    noise = random.standard_normal((rows, dimensions), np.float32) / np.float32(dimensions**0.5)
    return centers[labels] + noise, labels
