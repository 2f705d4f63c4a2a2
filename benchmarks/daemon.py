"""One worker on real Kafka and Redis: throughput beside plain consumer loops, and latency."""

import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing

import numpy as np
from confluent_kafka import OFFSET_END, Consumer, Producer, TopicPartition

from benchmarks.common import Options, Table, blobs, rate
from benchmarks.servers import BLOBS, encoded, fill, pace, records, running, servers, unique, worker
from tests.servers.process import wait_until

PEERS = {"copy": "copies", "decode": "decodes and copies", "birch": "runs Birch", "dbstream": "runs DBSTREAM"}
# dimensions, format, client, messages, peers
WORKLOADS = [
    (16, "msgpack", "librdkafka", 4_000_000, ("copy", "birch", "dbstream")),
    (16, "json", "librdkafka", 2_000_000, ("decode",)),
    (384, "msgpack", "librdkafka", 1_500_000, ("decode",)),
    (384, "json", "librdkafka", 250_000, ("decode",)),
    (16, "msgpack", "kafka-python", 400_000, ("decode",)),
]


def run(options: Options) -> Iterator[Table]:
    with servers() as make:
        warm = make(BLOBS | {"refine.every": "1s"})  # the broker's compiler and the kernels' cache
        fill(warm, blobs(5000 if options.quick else 1_000_000, 16, 1000)[0])
        warm.command("run", "--until-idle")
        if not options.quick:
            latency(make, options)  # the broker's compiler takes a core for its first thousand transactions
        yield latency(make, options)
        yield throughput(make, options)


def throughput(make, options):
    table = Table("daemon", ["messages", "client", "stream-canopy", "a loop that", "its rate", "ratio"])
    for dimensions, format, client, count, peers in WORKLOADS[: 1 if options.quick else None]:
        count, longest = (100_000, 1) if options.quick else (count, 15)
        model = make(BLOBS | {"input.format": format, "kafka.client": client, "refine.every": "5s"})
        fill(model, blobs(count, dimensions, 1000, seed=7)[0], format)
        kafka = model.kafka

        def output_rate(topic, process, longest, kafka=kafka, count=count):
            kafka.create_topic(topic, 4)
            with process():
                found = pace(lambda: sum(kafka.end_offsets(topic).values()), count, longest)
            kafka.delete_topic(topic)
            return found

        ours = output_rate(f"{model.name}.assignments", lambda model=model: worker(model), longest)
        for work in peers:
            line = ["-m", "benchmarks.loops", client, work, format, kafka.address, model.topic, unique()]
            loop = output_rate(
                line[-1], lambda line=line: running(subprocess.Popen([sys.executable, *line])), longest / 2
            )
            row = (
                f"{dimensions}-d {format}",
                client,
                rate(ours),
                PEERS[work],
                rate(loop),
                f"{ours / loop:.2f}x",
            )
            table.rows.append(row)
        kafka.delete_topic(model.topic)
    return table


def latency(make, options):
    table = Table("latency", ["records a second", "refinements", "p50", "p99", "longest"])
    for per_second in (1000, 20_000):
        seconds = 1 if options.quick else 15
        model = make(BLOBS | {"refine.every": "1s"})
        model.kafka.create_topic(f"{model.name}.assignments", 4)
        vectors = blobs(50_000 + per_second * seconds, 16, 1000, seed=8)[0]
        fill(model, vectors[:50_000], first=len(vectors))
        with worker(model):
            wait_until(lambda model=model: records(model) == 50_000 and model.clusters(), "the start", 300)
            before = latest_version(model)
            delays = measure_delays(model, vectors[50_000:], per_second)
            refinements = latest_version(model) - before
        shown = (f"{1000 * delay:.0f} ms" for delay in np.percentile(delays, [50, 99, 100]))
        table.rows.append((f"{per_second:,}", refinements, *shown))
    return table


def latest_version(model):
    """Some cluster changes in every refinement, so this counts them."""
    return max(event["version"] for event in model.clusters().values())


def measure_delays(model, vectors, per_second):
    """From the moment that a record is due to be sent until a read_committed consumer has its assignment."""
    keys, values = encoded(vectors)
    due, arrived = np.arange(len(keys)) / per_second, np.full(len(keys), np.nan)
    producer = Producer(model.kafka.config(linger_ms=1))
    producer.list_topics(model.topic)
    reading = model.kafka.config(group_id=unique(), fetch_wait_max_ms=5, fetch_queue_backoff_ms=5)

    def send():
        sent = 0
        while sent < len(keys):
            upto = int(np.searchsorted(due, time.perf_counter() - started))
            for key, value in zip(keys[sent:upto], values[sent:upto], strict=True):
                producer.produce(model.topic, value, key)
            sent = upto
            producer.poll(0)
            time.sleep(0.001)
        producer.flush()

    with closing(Consumer(reading)) as consumer:
        consumer.assign([TopicPartition(f"{model.name}.assignments", p, OFFSET_END) for p in range(4)])
        consumer.consume(100_000, 1)
        started, missing = time.perf_counter(), len(keys)
        (sender := threading.Thread(target=send)).start()
        while missing:
            rows = [int(message.key()[1:]) for message in consumer.consume(20_000, 0.002)]
            rows = [row for row in rows if row < len(keys)]
            arrived[rows] = time.perf_counter() - started
            missing -= len(rows)
        sender.join()
    return arrived - due
