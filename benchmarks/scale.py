"""More workers, long runs and large models, on real Kafka and Redis."""

import json
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.common import Options, Table, blobs, rate, seconds
from benchmarks.servers import BLOBS, fill, pace, records, servers, worker
from benchmarks.watching import children, is_refined, megabytes, redis_seconds
from tests.servers.process import wait_until


def run(options: Options) -> Iterator[Table]:
    shrink = 100 if options.quick else 1
    with servers() as make:
        yield long_run(make, 2_000_000 // shrink)
        yield workers(make, shrink)
        yield large_models(make, 100_000 // shrink)


def long_run(make, step):
    columns = [
        "records",
        "canopies",
        "worker",
        "refiner",
        "Redis",
        "Redis CPU a record",
        "so one Redis carries",
    ]
    table, model = Table("long-run", columns), make(BLOBS | {"refine.every": "10s"})
    vectors, sent = blobs(step, 16, 1000, seed=9)[0], 0
    with worker(model) as process:
        for upto in (step, 10 * step):
            cpu, before = redis_seconds(model), sent
            while sent < upto:
                process.send_signal(signal.SIGSTOP)  # so that it meets a backlog, as a busy worker does
                fill(model, vectors[: step // 2] if sent % step else vectors[step // 2 :], first=sent + 10**8)
                process.send_signal(signal.SIGCONT)
                sent += step // 2
                while records(model) < sent:
                    time.sleep(0.2)
            each = (redis_seconds(model) - cpu) / (sent - before)
            wait_until(lambda: is_refined(model), "the refinement", 300)
            time.sleep(2)
            stored = sum(model.redis.memory_usage(key, 0) for key in model.redis.keys(model.key("*"))) / 1e6
            sizes = (megabytes(process.pid), max(map(megabytes, children(process.pid))), stored)
            row = (f"{sent:,}", f"{len(model.counts()):,}", *(f"{size:.1f} MB" for size in sizes))
            table.rows.append((*row, f"{each * 1e6:.2f} µs", f"{rate(1 / each)} a second"))
    model.kafka.delete_topic(model.topic)
    return table


def workers(make, shrink):
    table, random = Table("workers", ["messages", "1 worker", "2 workers", "ratio"]), np.random.default_rng(0)
    noise = random.normal(size=(8000 // shrink, 128)).astype(np.float32)
    inputs = {
        "16-d, 1,000 blobs": (blobs(2_000_000 // shrink, 16, 1000, seed=10)[0], BLOBS),
        "128-d, 8,000 centers that cannot be pruned": (
            np.concatenate([noise, noise[random.integers(len(noise), size=500_000 // shrink)]]),
            BLOBS | {"canopy.t1": 11, "canopy.t2": 10},
        ),
    }
    for label, (vectors, given) in inputs.items():
        rates = []
        for count in (1, 2):
            model = make(given)
            model.kafka.create_topic(f"{model.name}.assignments", 4)
            with ExitStack() as stack:
                crew = [stack.enter_context(worker(model)) for _ in range(count)]
                fill(model, vectors[: (start := len(vectors) // 10)])

                def ready(model=model, count=count, start=start):
                    shares = [beat["partitions"] for beat in model.hash("workers", json.loads).values()]
                    return records(model) == start and len(list(filter(None, shares))) == count

                wait_until(ready, "the workers", 300)
                for process in crew:
                    process.send_signal(signal.SIGSTOP)
                fill(model, vectors[start:], first=start)
                for process in crew:
                    process.send_signal(signal.SIGCONT)
                rates.append(pace(lambda m=model, s=start: records(m) - s, len(vectors) - start, 15))
            model.kafka.delete_topic(model.topic)
        table.rows.append((label, *map(rate, rates), f"{rates[1] / rates[0]:.2f}x"))
    return table


def large_models(make, canopies):
    columns = ["model", "feed", "longest script", "worker", "restart", "export", "import"]
    table = Table("large-models", [*columns, "refinement", "refiner", "rebuild"])
    with tempfile.TemporaryDirectory() as folder:
        for dimensions in (16, 384):
            model = make(BLOBS | {"refine.every": "10s"})
            vectors = blobs(3 * canopies, dimensions, canopies * 21 // 20)[0]
            table.rows.append(large_model(model, vectors, Path(folder)))
    return table


def large_model(model, vectors, folder):
    def timed(*command):
        return f"{seconds(lambda: model.command(*command)):.1f} s"

    model.redis.config_set("slowlog-log-slower-than", 1000)
    model.redis.config_set("slowlog-max-len", 100_000)
    model.redis.slowlog_reset()
    np.save(folder / "vectors.npy", vectors)
    fed = len(vectors) / seconds(lambda: model.command("feed", folder / "vectors.npy"))
    with worker(model) as process:
        wait_until(lambda: records(model) == len(vectors) and is_refined(model), "it", 900)
        peak, refiner = (
            megabytes(process.pid, "VmHWM"),
            [megabytes(c, "VmHWM") for c in children(process.pid)],
        )
    refinement = json.loads(model.redis.hget(model.key("head"), "report"))["seconds"]
    slow = model.redis.slowlog_get(100_000)
    longest = max((entry["duration"] for entry in slow if entry["command"].startswith(b"EVAL")), default=0)
    fill(model, vectors[:1])
    started = time.perf_counter()
    with worker(model):
        wait_until(lambda: records(model) > len(vectors), "the restart", 300)
        restart = time.perf_counter() - started
    row = [f"{len(model.counts()):,} canopies, {vectors.shape[1]}-d", f"{rate(fed)} a second"]
    row += [f"{longest / 1000:.0f} ms", f"{peak:.0f} MB", f"{restart:.1f} s"]
    row += [timed("export", folder / "model"), timed("import", folder / "model", "--replace")]
    row += [f"{refinement:.1f} s", f"{max(refiner):.0f} MB", timed("rebuild")]
    model.command("reset", "--yes")
    model.kafka.delete_topic(model.topic)
    return row
