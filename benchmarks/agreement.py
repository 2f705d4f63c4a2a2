"""Whether two workers on real Kafka and Redis find clusters as good as those of `cluster FILE`."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_mutual_info_score as agreement

from benchmarks import vectors
from benchmarks.common import Options, Table, blobs
from benchmarks.quality import SCORED, SETS, figure
from benchmarks.scale import is_refined
from benchmarks.servers import fill, records, servers, worker
from stream_canopy import Client
from tests.servers.process import wait_until

PIECES = 4


def run(options: Options) -> Iterator[Table]:
    names = () if options.quick else (*SETS, "sipu_birch1")
    found = {name: data for name in names if (data := vectors.labelled(options, name))}
    table = Table("quality-daemon", ("set", "`cluster FILE`", "2 workers", "difference"))
    with servers() as make:
        for name, (rows, truth, metric) in (
            found or {"generated": (*blobs(2000, 2, 4), "euclidean")}
        ).items():
            order = np.random.default_rng(0).permutation(len(rows))
            rows, truth = rows[order].astype(np.float32), truth[order][:SCORED]
            model = make({"canopy.metric": metric, "input.format": "msgpack", "refine.every": "500ms"})
            file, daemon = (agreement(truth, way(model, rows)[:SCORED]) for way in (as_file, as_stream))
            table.rows.append([name, figure(file), figure(daemon), f"{round(daemon - file, 3) + 0:+.3f}"])
    yield table


def as_file(model, rows):
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder) / "rows.npy", rows)
        return [json.loads(line)["cluster"] for line in model.command("cluster", path)[0].splitlines()]


def as_stream(model, rows):
    """Each piece is refined before the next is sent, so the early clusters have their say."""

    def both_read():
        return sum(bool(beat["partitions"]) for beat in model.hash("workers", json.loads).values()) == 2

    with worker(model), worker(model):
        wait_until(both_read, "the workers", 120)
        for piece in np.array_split(np.arange(len(rows)), PIECES):
            fill(model, rows[piece], first=piece[0])
            wait_until(lambda p=piece: records(model) > p[-1] and is_refined(model), "the refinement", 120)
    answers = Client(model.given["redis.url"], name=model.name).match_many(rows[:SCORED])
    return [answer["cluster"] for answer in answers]
