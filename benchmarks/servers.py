"""Real Kafka and Redis for the daemon's benchmarks, and timing from outside the worker."""

import subprocess
import time
import uuid
from contextlib import contextmanager

import msgspec

from tests.servers.kafka import KafkaServer
from tests.servers.process import wait_until
from tests.servers.redis import RedisServer, redis_or_valkey
from tests.service.harness import Rig

BLOBS = {"canopy.t1": 3, "canopy.t2": 2.2, "input.format": "msgpack"}


@contextmanager
def servers():
    """Gives a function that makes a model, with its input topic, from dotted settings."""
    with KafkaServer(jvm=("-Xmx2g",)) as kafka, RedisServer(binary=redis_or_valkey()) as redis:
        yield lambda given, partitions=4: Rig(redis.url, unique(), given, kafka, partitions)


def unique():
    return uuid.uuid4().hex[:8]


def encoded(vectors, format="msgpack", first=0):
    """Keys and values. msgpack carries float32 bytes, and JSON the shortest digits of six decimals."""
    ids = [f"r{number}" for number in range(first, first + len(vectors))]
    if format == "json":
        rows, encode = (row.astype(float).round(6).tolist() for row in vectors), msgspec.json.encode
    else:
        rows, encode = (row.tobytes() for row in vectors.astype("<f4")), msgspec.msgpack.encode
    return ids, [encode({"id": name, "vector": row}) for name, row in zip(ids, rows, strict=True)]


def fill(model, vectors, format="msgpack", first=0):
    for start in range(0, len(vectors), step := 8_000_000 // vectors.shape[1]):
        keys, values = encoded(vectors[start : start + step], format, first + start)
        model.kafka.produce(model.topic, values, keys)


@contextmanager
def running(process):
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        finally:
            process.kill()


def worker(model, more=None):
    return running(model.start("run", more=more, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))


def records(model):
    return int(model.redis.hget(model.key("meta"), "records") or 0)


def pace(done, total, longest):
    """What `done()` gains a second from its first rise, until it reaches `total` or for `longest` seconds."""
    first = wait_until(done, "the first output", timeout=300)
    started = time.perf_counter()
    while (count := done()) < total and time.perf_counter() - started < longest:
        time.sleep(0.05)
    return (count - first) / (time.perf_counter() - started)
