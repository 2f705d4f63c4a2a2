"""One worker on real Kafka and Redis, with the same messages shared out among more and more groups."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import numpy as np

from benchmarks.common import Options, Table, blobs, rate
from benchmarks.log_lines import log_lines
from benchmarks.people import people
from benchmarks.servers import BLOBS, records, servers, worker
from benchmarks.watching import children, clock, is_refined, peaks
from tests.servers.process import wait_until

GROUPED = {"input.format": "msgpack", "input.group_by": "group", "refine.every": "200ms"}


def run(options: Options) -> Iterator[Table]:
    shrink = 100 if options.quick else 1
    columns = ["messages", "groups", "canopies", "a second", "first refinement", "the next"]
    table = Table("groups", [*columns, "worker", "refiner", "Redis"])
    with servers() as make:
        for label, given, generate, count in (
            ("16-d vectors", BLOBS, _vectors, 300_000),
            ("log lines", {"input.kind": "log"}, _lines, 300_000),
            ("people", {"input.kind": "record"}, people, 60_000),
        )[: 1 if options.quick else None]:
            rows, things = generate(count // shrink)
            for groups in (100,) if options.quick else (1, 100, 10_000):
                messages = [
                    msgspec.msgpack.encode({"id": f"r{number}", "group": f"g{thing % groups}"} | row)
                    for number, (row, thing) in enumerate(zip(rows, things.tolist(), strict=True))
                ]
                measured = _measure(make(given | GROUPED), messages)
                table.rows.append([f"{len(rows):,} {label}", f"{groups:,}", *measured])
    yield table


def _vectors(count):
    vectors, labels = blobs(count, 16, count // 10)
    return [{"vector": vector.tobytes()} for vector in vectors], labels


def _lines(count):
    """Each of 10,000 services writes lines of 3 templates in 50."""
    lines, templates = log_lines(count, 50)
    services = np.random.default_rng(0).integers(600, size=count) + np.array(templates) // 3 * 600
    return [{"text": line} for line in lines], services


def _measure(model, messages):
    """Two thirds of the messages and a refinement, then the rest, now with labels, and another."""
    first, most = len(messages) // 50, 2 * len(messages) // 3
    model.send(messages[:first])
    with worker(model, {"canopy.warmup": first}) as process:

        def until(done):
            started = clock(model, process)
            wait_until(done, "the worker", 900)
            return clock(model, process) - started

        def step(start, end):
            """Messages a second while the refiner rests, and the time until their clusters are out."""
            until(lambda: records(model) == start and is_refined(model))
            with _stopped(children(process.pid)):
                sealed = model.redis.hget(model.key("head"), "sealed")
                with _stopped([process.pid]):
                    model.send(messages[start:end])
                pace = (end - start) / until(lambda: records(model) == end)
            return pace, until(lambda: _has_published(model, sealed))

        cold, (pace, warm) = step(first, most)[1], step(most, len(messages))
        memory = [f"{size:.0f} MB" for size in peaks(model, process)]
    row = [f"{len(model.counts()):,}", rate(pace), f"{cold:.1f} s", f"{warm:.1f} s", *memory]
    model.command("reset", "--yes")
    model.kafka.delete_topic(model.topic)
    return row


def _has_published(model, sealed_before):
    sealed = model.redis.hget(model.key("head"), "sealed")
    return sealed != sealed_before and not model.redis.exists(model.key("queue"))


@contextmanager
def _stopped(processes):
    for pid in processes:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in processes:
            os.kill(pid, signal.SIGCONT)
