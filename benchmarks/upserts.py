"""Upsert mode on generated people as the model grows, and agglomerative merging beside scikit-learn."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import msgspec
import numpy as np

from benchmarks.common import Options, Table, blobs, peak_bytes, rate, seconds
from benchmarks.people import people
from benchmarks.servers import records, servers, worker
from benchmarks.watching import clock, is_refined, peaks
from stream_canopy import config
from stream_canopy.engine.batch import Batch
from stream_canopy.engine.change import Change
from stream_canopy.engine.kept import KeptModel
from stream_canopy.engine.local import LocalModel
from stream_canopy.engine.shape import Shape, settle
from stream_canopy.memory import tune_process
from stream_canopy.refine.clusters import ClusterEvent, is_live
from stream_canopy.spaces.documents import Documents
from tests.servers.process import wait_until

BATCH = 5_000


def run(options: Options) -> Iterator[Table]:
    yield _upserts(options)
    yield _through_daemon(options)
    yield _merging(options)


class _Engine:
    """A worker and its refiner in one, with events stored as JSON where Redis would hold them."""

    def __init__(self, shape: Shape) -> None:
        self.model, self.stored, self._ids = KeptModel(shape, self._new_ids), {}, 0

    def learn(self, packed: Sequence[bytes], deleting: bool = False) -> None:
        for rows in map(msgspec.msgpack.decode, packed):
            values = self.model.space.read(Documents(rows))[0] if not deleting else np.empty(0, object)
            deleted = np.ones(len(rows), bool) if deleting else None
            self.model.learn(
                Batch([str(row["id"]) for row in rows], values, np.zeros(len(rows)), None, deleted)
            )

    def refine(self) -> None:
        self.compared = 0
        for plan in self.model.refine(self, 0):
            self.compared += plan.report.distances
            self._store(self.model.apply(plan))

    def take(self, packed: Sequence[bytes], deleting: bool = False) -> float:
        """The seconds to learn these batches and refine."""
        return seconds(lambda: (self.learn(packed, deleting), self.refine()))

    def clusters(self, ids: Sequence[str] | None = None) -> dict[str, ClusterEvent]:
        wanted = self.stored if ids is None else filter(self.stored.__contains__, ids)
        return {cluster: msgspec.json.decode(self.stored[cluster]) for cluster in wanted}

    def _store(self, change: Change) -> None:
        for event in change.events:
            if is_live(event):
                self.stored[event["cluster"]] = msgspec.json.encode(event)
            else:
                del self.stored[event["cluster"]]

    def _new_ids(self, count: int) -> list[str]:
        self._ids += count
        return [f"c{number}" for number in range(self._ids - count, self._ids)]


def _upserts(options: Options) -> Table:
    sizes, more = ((2_000,), 200) if options.quick else ((100_000, 1_000_000), 10_000)
    columns = ["records", "learnt and refined a second", "peak memory", f"{more:,} more", "comparisons"]
    columns += ["the same, alone", "comparisons", "ids kept", f"{more:,} changed", f"{more:,} deleted"]
    table = Table("upserts", columns)
    for size in sizes:
        # A process for each, so that its peak is its own. The people are made in another for the same reason.
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            table.rows.append(pool.submit(_grow, size, *pool.submit(_batches, size, more).result()).result())
    return table


def _batches(size: int, more: int) -> list[list[bytes]]:
    """The first records, those added later, and some of the first with another phone number."""
    rows = people(size + more)[0]
    changed = [
        row | {"phone": f"{number * 7919:010}"} for number, row in enumerate(rows[: size : size // more])
    ]
    return list(map(_packed, (rows[:size], rows[size:], changed)))


def _packed(rows: list[dict[str, Any]]) -> list[bytes]:
    return [msgspec.msgpack.encode(rows[start : start + BATCH]) for start in range(0, len(rows), BATCH)]


def _grow(size: int, first: list[bytes], later: list[bytes], changed: list[bytes]) -> list[str]:
    tune_process()  # as the commands do
    warmup = [row for packed in first[:2] for row in msgspec.msgpack.decode(packed)]
    shape = settle(config.build({"input": {"kind": "record"}}), Documents(warmup))
    _Engine(shape).take(changed)  # loads the kernels
    engine = _Engine(shape)
    alone = [f"{engine.take(later):.2f} s", f"{engine.compared:,}"]
    engine = _Engine(shape)
    whole = engine.take(first)
    held = list(engine.model.kept.by_id.values())
    before = [record.cluster for record in held]
    added = [f"{engine.take(later):.2f} s", f"{engine.compared:,}"]
    kept = np.mean([record.cluster == cluster for record, cluster in zip(held, before, strict=True)])
    times = [f"{taken:.2f} s" for taken in (engine.take(changed), engine.take(later, True))]
    peak = peak_bytes()
    return [f"{size:,}", rate(size / whole), f"{peak / 1e9:.2f} GB", *added, *alone, f"{kept:.2%}", *times]


def _through_daemon(options: Options) -> Table:
    columns = ["records", "learnt a second", "learnt and refined a second", "worker", "refiner", "Redis"]
    table = Table("upserts-daemon", columns)
    with servers() as make:
        for size in (2_000,) if options.quick else (100_000, 1_000_000):
            model = make({"input.kind": "record", "refine.every": "1s" if options.quick else "10s"})
            model.send(people(size)[0])
            with worker(model) as process:
                first = wait_until(lambda model=model: records(model), "the start", 300)
                started, rates = clock(model, process), []
                for done in (lambda model, size=size: records(model) == size, is_refined):
                    wait_until(partial(done, model), "the end", 1800)
                    rates.append(rate(max(1, size - first) / (clock(model, process) - started)))
                table.rows.append(
                    [f"{size:,}", *rates, *(f"{n / 1000:.2f} GB" for n in peaks(model, process))]
                )
            model.command("reset", "--yes")
    return table


def _merging(options: Options) -> Table:
    columns = [
        "records",
        "linkage",
        "canopies",
        "distances",
        "all pairs",
        "ours",
        "scikit-learn",
        "agreement",
    ]
    table = Table("merging", columns)
    for count, groups in ((1_000, 50),) if options.quick else ((20_000, 1_000), (400_000, 100_000)):
        points = blobs(count, 16, groups)[0].astype(np.float64)
        table.rows += [_merge(points, linkage) for linkage in ("single", "average")]
    return table


def _merge(points: np.ndarray, linkage: str) -> list[str]:
    from sklearn.cluster import AgglomerativeClustering
    from sklearn.metrics import adjusted_rand_score

    refine = {"method": "agglomerative", "linkage": linkage, "threshold": 2.5}
    settings = config.build({"canopy": {"t1": 4.7, "t2": 2.2}, "refine": refine})
    shape = settle(settings, Documents([{"vector": point} for point in points[:100].tolist()]))
    batch = Batch(list(map(str, range(len(points)))), points, np.zeros(len(points)))
    warm, local = LocalModel(shape), LocalModel(shape)
    warm.learn(batch.take(np.arange(500)))
    warm.refine()
    ours = seconds(lambda: (local.learn(batch), local.refine()))
    counts = [f"{count:,}" for count in (len(local.model), local.report.distances, local.report.unrestricted)]
    theirs = ["not run", ""]
    if len(points) <= 20_000:
        peer = AgglomerativeClustering(None, linkage=linkage, distance_threshold=2.5)
        taken = seconds(lambda: peer.fit(points))
        theirs = [
            f"{taken:.2f} s",
            f"{adjusted_rand_score(peer.labels_, local.model.clusters_of(batch)):.4f}",
        ]
    return [f"{len(points):,}", linkage, *counts, f"{ours:.2f} s", *theirs]
